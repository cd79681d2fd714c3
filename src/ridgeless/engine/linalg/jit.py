"""Loops compiled for this processor by LLVM, and run on torch's own threads.

A loop is written with `Code`, and takes whole numbers and addresses. A job is its address followed by those.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import binding, ir
from numpy.typing import NDArray

INDEX = ir.IntType(64)
INT32 = ir.IntType(32)
INT16 = ir.IntType(16)
FLOATS = {torch.float32: ir.FloatType(), torch.float64: ir.DoubleType()}
# AVX-512 has four times the room in its registers, so a loop can hold a larger block of results.
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_SIGNATURE = ir.FunctionType(ir.VoidType(), [INDEX.as_pointer()])
# These ask for a read, with moderate locality, of data and not of instructions.
_PREFETCH_FLAGS = (0, 2, 1)
# Each kind of loop keeps this many compiled variants. Older ones are freed.
KEPT_LOOPS = 32
# A loop over tiles takes a tenth of a second to compile, which a matrix of fewer rows does not win back.
FEWEST_ROWS = 6000


class Processor(NamedTuple):
    """What code is compiled for, in LLVM's words."""

    triple: str
    name: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")


@cache
def host() -> Processor:
    features = binding.get_host_cpu_features()
    if torch.cpu.get_capabilities().get("dot"):  # LLVM does not detect all that an ARM processor has.
        features["dotprod"] = True
    return Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features.flatten())


class Loop(NamedTuple):
    """A compiled function. Its address is valid for as long as the engine, which owns the code, is alive."""

    address: int
    engine: Any


@dataclass(frozen=True)
class Register:
    """A virtual register of LLVM, which holds a number, a vector or an address. Products and sums may fuse."""

    code: "Code"
    raw: Any

    @property
    def type(self) -> Any:
        return self.raw.type

    def _apply(self, name: str, other: "Register | float") -> "Register":
        right = other.raw if isinstance(other, Register) else self.type(other)
        element = getattr(self.type, "element", self.type)
        if isinstance(element, ir.IntType):
            return self.code.emit(name, self.raw, right)
        return self.code.emit(f"f{name}", self.raw, right, flags=["contract"])

    def __add__(self, other: "Register | float") -> "Register":
        if isinstance(self.type, ir.PointerType):
            offset = other.raw if isinstance(other, Register) else INDEX(other)
            return self.code.emit("gep", self.raw, [offset])
        return self._apply("add", other)

    def __sub__(self, other: "Register | float") -> "Register":
        return self._apply("sub", other)

    def __mul__(self, other: "Register | float") -> "Register":
        return self._apply("mul", other)

    def __truediv__(self, other: "Register | float") -> "Register":
        return self._apply("div", other)

    def constant(self, number: float) -> "Register":
        """Make a constant of this register's type."""
        return Register(self.code, self.type(number))

    def to(self, conversion: str, element: Any) -> "Register":
        """Convert each lane."""
        return self.code.emit(conversion, self.raw, ir.VectorType(element, self.type.count))

    def viewed_as(self, element: Any) -> "Register":
        """Read the same bits as whole numbers of any width."""
        bits = self.type.count * getattr(self.type.element, "width", 32)
        return self.code.emit("bitcast", self.raw, ir.VectorType(element, bits // element.width))

    def at_most(self, other: "Register") -> "Register":
        return self.code.select("<", other, self, other, self)

    def at_least(self, other: "Register") -> "Register":
        return self.code.select(">", other, self, other, self)

    def pick(self, lanes: Sequence[int]) -> "Register":
        mask = ir.VectorType(INT32, len(lanes))(list(lanes))
        return self.code.emit("shuffle_vector", self.raw, self.raw, mask)

    def broadcast(self, lanes: int) -> "Register":
        """Put a number into every lane."""
        zeros = ir.VectorType(self.type, lanes)(None)
        in_first_lane = self.code.emit("insert_element", zeros, self.raw, INDEX(0))
        return in_first_lane.pick([0] * lanes)

    def sum(self) -> "Register":
        """Add up the lanes, in any order."""
        element = self.type.element
        name = f"llvm.vector.reduce.fadd.v{self.type.count}{element.intrinsic_name}"
        return self.code.intrinsic(name, element, Register(self.code, element(-0.0)), self, fastmath=["reassoc"])

    def fold(self, combine: Callable[["Register", "Register"], "Register"]) -> "Register":
        """Combine the lanes into one number, by halves."""
        half = self.type.count // 2
        if half == 0:
            return self.code.emit("extract_element", self.raw, INDEX(0))
        low = self.pick(range(half))
        high = self.pick(range(half, 2 * half))
        return combine(low, high).fold(combine)

    def sqrt(self) -> "Register":
        name = f"llvm.sqrt.v{self.type.count}{self.type.element.intrinsic_name}"
        return self.code.intrinsic(name, self.type, self)

    def load(self, lanes: int = 0) -> "Register":
        """Load the number at this address, or a vector if `lanes` is given."""
        return self.code.emit("load", self._pointer(lanes), align=2)

    def load_index(self) -> "Register":
        return self.code.emit("zext", self.load().raw, INDEX)

    def store(self, value: "Register") -> None:
        lanes = getattr(value.type, "count", 0)
        self.code.builder.store(value.raw, self._pointer(lanes), align=2)

    def _pointer(self, lanes: int) -> Any:
        element = self.type.pointee
        pointee = ir.VectorType(element, lanes) if lanes else element
        return self.code.builder.bitcast(self.raw, pointee.as_pointer())


class Code:
    """One function under construction."""

    def __init__(self) -> None:
        self.function = ir.Function(ir.Module(), _SIGNATURE, "loop")
        self.builder = ir.IRBuilder(self.function.append_basic_block())

    def emit(self, instruction: str, *operands: Any, **options: Any) -> Register:
        return Register(self, getattr(self.builder, instruction)(*operands, **options))

    def select(self, comparison: str, left: Register, right: Register, then: Register, otherwise: Register) -> Register:
        condition = self.builder.fcmp_ordered(comparison, left.raw, right.raw)
        return self.emit("select", condition, then.raw, otherwise.raw)

    def arguments(self, *elements: Any) -> list[Register]:
        """Unpack a job: the address of an array for each type, and a whole number for each None."""
        job = Register(self, self.function.args[0])
        arguments = []
        for position, element in enumerate(elements):
            argument = (job + position).load()
            if element is not None:
                argument = self.emit("inttoptr", argument.raw, element.as_pointer())
            arguments.append(argument)
        return arguments

    def variable(self, element: Any, lanes: int) -> "Variable":
        """Declare a vector that starts at zero each time that this point is reached."""
        address = self.array(element, lanes)
        address.store(Register(self, ir.VectorType(element, lanes)(None)))
        return Variable(address, lanes)

    def array(self, element: Any, count: int) -> Register:
        """Return the address of room on the stack."""
        with self.builder.goto_entry_block():
            address = self.emit("alloca", ir.ArrayType(element, count))
            address.raw.align = 64
            return self.emit("bitcast", address.raw, element.as_pointer())

    @contextmanager
    def loop(self, stop: Register | int, step: int = 1) -> Iterator[Register]:
        """Emit `for index in range(0, stop, step)`. The range must not be empty."""
        builder = self.builder
        before = builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(INDEX)
        index.add_incoming(INDEX(0), before)
        yield Register(self, index)
        following = builder.add(index, INDEX(step))
        after = builder.append_basic_block()
        index.add_incoming(following, builder.block)
        limit = stop.raw if isinstance(stop, Register) else INDEX(stop)
        builder.cbranch(builder.icmp_unsigned("<", following, limit), body, after)
        builder.position_at_end(after)

    def intrinsic(self, name: str, result: Any, *operands: Register, **options: Any) -> Register:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        module = self.function.module
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.emit("call", function, [operand.raw for operand in operands], **options)

    def prefetch(self, address: Register) -> None:
        """Ask for a line of data to read soon. An address past the end is harmless."""
        flags = [Register(self, INT32(flag)) for flag in _PREFETCH_FLAGS]
        self.intrinsic("llvm.prefetch.p0", ir.VoidType(), address, *flags)

    def compile(self) -> Loop:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        engine = binding.create_mcjit_compiler(*self.optimised(host()))
        engine.finalize_object()
        return Loop(engine.get_function_address("loop"), engine)

    def optimised(self, processor: Processor) -> tuple[Any, Any]:
        """End the function, and return its module together with the machine that can emit it."""
        self.builder.ret_void()
        target = binding.Target.from_triple(processor.triple)
        machine = target.create_target_machine(cpu=processor.name, features=processor.features, opt=3, jit=True)
        parsed = binding.parse_assembly(str(self.function.module))
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        passes = binding.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(parsed, passes)
        return parsed, machine


@dataclass(frozen=True)
class Variable:
    address: Register
    lanes: int

    def get(self) -> Register:
        return self.address.load(self.lanes)

    def set(self, value: Register) -> None:
        self.address.store(value)

    def add(self, value: Register) -> None:
        self.set(self.get() + value)


def row_addresses(array: torch.Tensor, rows: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """Return the addresses of these rows, or of all."""
    if rows is None:
        rows = np.arange(len(array))
    return array.data_ptr() + array.stride(0) * array.itemsize * rows


def run_each(*fields: int | NDArray[np.int64]) -> None:
    """Run a job for each entry of the arrays. A plain number is the same in all."""
    jobs = np.empty((np.broadcast(*fields).size, len(fields)), np.int64)
    for position, field in enumerate(fields):
        jobs[:, position] = field
    run(jobs)


def run(jobs: Sequence[Sequence[int]] | NDArray[np.int64]) -> None:
    """Run jobs of equal length, each on whichever thread is free. No two may write to the same place."""
    if not len(jobs):
        return
    header = [0, len(jobs), len(jobs[0])]
    table = np.concatenate([header, np.ravel(jobs)], dtype=np.int64)
    launch = _launcher()
    launch(_worker().address, table.ctypes.data, torch.get_num_threads(), 0)


@cache
def _worker() -> Loop:
    """Take jobs until none is left. The table begins with the next job's number, their count and their length."""
    code = Code()
    builder = code.builder
    table = Register(code, code.function.args[0])
    take = builder.append_basic_block()
    work = builder.append_basic_block()
    done = builder.append_basic_block()
    builder.branch(take)

    builder.position_at_end(take)
    number = code.emit("atomic_rmw", "add", table.raw, INDEX(1), "monotonic")
    count = (table + 1).load()
    builder.cbranch(builder.icmp_unsigned("<", number.raw, count.raw), work, done)

    builder.position_at_end(work)
    job_length = (table + 2).load()
    job = table + 3 + number * job_length
    function = builder.inttoptr(job.load().raw, _SIGNATURE.as_pointer())
    builder.call(function, [(job + 1).raw])
    builder.branch(take)

    builder.position_at_end(done)
    return code.compile()


@cache
def _launcher() -> Callable[[int, int, int, int], None]:
    """Use torch's OpenMP threads if it has them. They spin between its operations, and would slow any others."""
    library = ctypes.CDLL(torch._C.__file__)  # noqa: SLF001 (the library has no other name)
    launch = getattr(library, "GOMP_parallel", None)
    if launch is None:
        return _launch_own_threads
    launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    launch.restype = None
    return launch


def _launch_own_threads(function: int, argument: int, threads: int, _: int) -> None:
    worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function)
    with ThreadPoolExecutor(threads) as pool:
        pool.map(worker, [argument] * threads)
