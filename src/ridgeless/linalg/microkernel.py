"""A float32 tile times a few columns, compiled for this processor by LLVM.

BLAS libraries repack a transposed operand before they multiply. With few columns that costs more
than the product, and half of a pass over a stored triangle is transposed. This loop reads the tile
in place, in memory order, either way round.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding, ir

# Rows of the result that stay in registers, and rows of a transposed tile that are read side by side.
# Both sides of a tile must be a multiple of the larger.
HELD, STRIP = 4, 8

_INDEX, _FLOAT = ir.IntType(64), ir.FloatType()


@cache
def compile_product(size: int, width: int, transposed: bool) -> Callable[[int, int, int], None]:
    """Return f(a, v, out), which adds A @ V or Aᵀ @ V to `out`, and releases the GIL.

    It takes the addresses of row-major arrays: A is size × size, and the others size × width. It is

        for each strip of k:  for each HELD rows i:  for k in the strip:  out[i] += A[i, k]·V[k]
    """
    row = ir.VectorType(_FLOAT, width)
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [_FLOAT.as_pointer(), row.as_pointer(), row.as_pointer()])
    function = ir.Function(module, signature, "product")
    a, v, out = function.args
    code = ir.IRBuilder(function.append_basic_block())
    sums = [code.alloca(row) for _ in range(HELD)]
    strip, i_stride, k_stride = (STRIP, 1, size) if transposed else (size, size, 1)

    with _loop(code, size, strip) as first, _loop(code, size, HELD) as i:
        targets = [code.gep(out, [code.add(i, _INDEX(held))]) for held in range(HELD)]
        for total in sums:
            code.store(row(None), total)
        consumed = code.add(code.mul(first, _INDEX(size)), code.mul(i, _INDEX(strip)))
        ahead = code.gep(a, [code.add(consumed, _INDEX(STRIP * size))])
        with _loop(code, strip, 1) as offset:
            _prefetch(code, code.gep(ahead, [code.mul(offset, _INDEX(HELD))]))
            k = code.add(first, offset)
            v_row = code.load(code.gep(v, [k]), align=4)
            corner = code.gep(a, [code.add(code.mul(i, _INDEX(i_stride)), code.mul(k, _INDEX(k_stride)))])
            for held, total in enumerate(sums):
                entry = _broadcast(code, code.load(code.gep(corner, [_INDEX(held * i_stride)])), row)
                term = code.fmul(entry, v_row, flags=["contract"])
                code.store(code.fadd(code.load(total), term, flags=["contract"]), total)
        for total, target in zip(sums, targets, strict=True):
            code.store(code.fadd(code.load(target, align=4), code.load(total)), target, align=4)
    code.ret_void()
    return _load(module)


@contextmanager
def _loop(code: Any, stop: int, step: int) -> Iterator[Any]:
    """for index in range(0, stop, step), where `step` divides `stop`."""
    before, body = code.block, code.append_basic_block()
    code.branch(body)
    code.position_at_end(body)
    index = code.phi(_INDEX)
    index.add_incoming(_INDEX(0), before)
    yield index
    following, after = code.add(index, _INDEX(step)), code.append_basic_block()
    index.add_incoming(following, code.block)
    code.cbranch(code.icmp_unsigned("<", following, _INDEX(stop)), body, after)
    code.position_at_end(after)


def _broadcast(code: Any, value: Any, row: Any) -> Any:
    first_lane = code.insert_element(row(None), value, _INDEX(0))
    return code.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), row.count)(None))


def _prefetch(code: Any, address: Any) -> None:
    """Ask for a line of data to read soon. An address past the end is harmless."""
    flag = ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
    intrinsic = code.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
    code.call(intrinsic, [address, flag(0), flag(2), flag(1)])


def _load(module: Any) -> Callable[[int, int, int], None]:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=3, jit=True
    )
    parsed = binding.parse_assembly(str(module))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(parsed, passes)
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(engine.get_function_address("product"))
    function.engine = engine  # type: ignore[attr-defined]  # it owns the machine code
    return function
