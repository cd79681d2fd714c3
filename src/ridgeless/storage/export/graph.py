"""Build an ONNX graph by ordinary arithmetic. Numbers are float64 throughout."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ridgeless.engine.sizes import format_bytes
from ridgeless.errors import InputError

# These are the first versions with regular expressions, and with a look-up of float64 keys.
_OPSETS = {"": 20, "ai.onnx.ml": 4}
_MOST_BYTES = onnx.checker.MAXIMUM_PROTOBUF

Shape = tuple[int | str | None, ...]


def check_size(size: int) -> None:
    if size > _MOST_BYTES:
        raise InputError(
            f"The model needs at least {format_bytes(size)} in ONNX, whose files end at 2 GB. "
            "Give it fewer centres with `compress`, and export that."
        )


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that the graph computes."""

    graph: "Graph"
    name: str

    def then(self, operator: str, *others: Any, **attributes: Any) -> "Value":
        """Apply an ONNX operator, with this value as its first input."""
        return self.graph.apply(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Value":
        return self.then("Add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self._scaled("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self._scaled("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self.then("Gemm", other)

    def cast(self, dtype: Any) -> "Value":
        return self.then("Cast", to=_element_type(dtype))

    def where(self, yes: Any, no: Any) -> "Value":
        return self.then("Where", yes, no)

    def look_up(self, table: Any) -> "Value":
        """Return the table's rows at these places."""
        return self.graph.apply("Gather", table, self)

    def clip(self, low: Any, high: Any) -> "Value":
        return self.then("Max", low).then("Min", high)

    def hypot(self, other: Any) -> "Value":
        return (self * self + other * other).then("Sqrt")

    def least(self, count: int) -> "Value":
        """Return the places of each row's least entries."""
        return self.graph.apply("TopK", self, [count], n_results=2, largest=0)

    def asinh(self) -> "Value":
        """onnxruntime's own Asinh is for float32 alone."""
        sign = self.then("Sign")
        magnitude = self.then("Abs")
        root = (self * self + 1.0).then("Sqrt")
        return sign * (magnitude + root).then("Log")

    def _scaled(self, operator: str, factor: Any) -> "Value":
        # onnxruntime drops a lone factor that float32 cannot tell from 1, so such a one is applied in two steps.
        if not isinstance(factor, Value) and np.size(factor) == 1 and 0 < np.abs(factor - 1) < 1e-6:
            return self.then(operator, 2.0).then(operator, factor / 2)
        return self.then(operator, factor)


class Graph:
    """Inputs, operators and outputs, in the order in which they are added."""

    def __init__(self, input_names: Iterable[str]) -> None:
        self._taken = set(input_names)
        self._numbers = count()
        self._bytes = 0
        self._nodes: list[onnx.NodeProto] = []
        self._model = helper.make_model_gen_version(
            helper.make_graph([], "ridgeless", [], []),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            producer_name="ridgeless",
        )

    def input(self, name: str, dtype: Any, shape: Shape, meaning: str) -> Value:
        self._model.graph.input.append(helper.make_tensor_value_info(name, _element_type(dtype), shape, meaning))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: Any, shape: Shape, meaning: str) -> None:
        while name in self._taken:
            name += "_"
        self._add_node("Identity", [value.name], [name])
        self._model.graph.output.append(helper.make_tensor_value_info(name, _element_type(dtype), shape, meaning))

    def constant(self, data: Any) -> Value:
        array = np.asarray(data)
        value = self._new()
        self._bytes += array.nbytes
        check_size(self._bytes)
        self._model.graph.initializer.append(numpy_helper.from_array(array, value.name))
        return value

    def apply(self, operator: str, *inputs: Any, n_results: int = 1, **attributes: Any) -> Value:
        """Add an operator, and return its last result. An input that is no `Value` becomes a constant."""
        values = [x if isinstance(x, Value) else self.constant(x) for x in inputs]
        names = [value.name for value in values]
        results = [self._new() for _ in range(n_results)]
        self._add_node(operator, names, [result.name for result in results], **attributes)
        return results[-1]

    def scan(self, function: Callable[[Value], Value], matrices: Value) -> Value:
        """Apply a function to one matrix of a stack after another, and stack the matrices that it returns."""
        outer = self._nodes
        self._nodes = []
        matrix = self._new()
        result = function(matrix)
        body_input = helper.make_tensor_value_info(matrix.name, _element_type(float), (None, None))
        body_output = helper.make_tensor_value_info(result.name, _element_type(float), (None, None))
        body = helper.make_graph(self._nodes, "batch", [body_input], [body_output])
        self._nodes = outer
        return self.apply("Scan", matrices, body=body, num_scan_inputs=1)

    def finish(self, metadata: dict[str, str]) -> onnx.ModelProto:
        check_size(self._bytes + sum(node.ByteSize() for node in self._nodes))
        self._model.graph.node.extend(self._nodes)
        helper.set_model_props(self._model, metadata)
        return self._model

    def _add_node(self, operator: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        # onnxruntime 1.19 and 1.20 name fused nodes after their parts, so those of unnamed nodes collide.
        self._nodes.append(helper.make_node(operator, inputs, outputs, f"{operator}_{outputs[0]}", **attributes))

    def _new(self) -> Value:
        while True:
            name = f"_{next(self._numbers)}"
            if name not in self._taken:
                return Value(self, name)


def side_by_side(matrices: list[Value]) -> Value:
    return matrices[0].then("Concat", *matrices[1:], axis=1)


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
