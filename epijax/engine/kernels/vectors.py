"""Vector instructions for 32 scenarios at once, which LLVM fits to any processor.

Numba leaves a short loop over scenarios scalar, at a tenth of the speed, so these intrinsics write
the instructions themselves. They work only inside kernels, on two kinds of value:

- A *row* holds a float32 for each of the `LANES` scenarios. `+`, `-`, `*` and `/` act lane by lane.
- A *mask* is a uint32 with a bit for each lane. `>` and `>=` between rows give one.

With `share` and `need` as rows, `store(paid, who, where(need > share, need - share, repeat(0)))`
thus pays one person's shortfall in all scenarios. Arrays must be contiguous, with `LANES` last.

An intrinsic is a function of its arguments' types, which returns a signature and a function that
emits the LLVM code. Callers leave out its first argument, which is Numba's typing context.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from epijax.engine.kernels.lane_layout import LANES
from epijax.engine.kernels.ties import SPARE_TIES

intrinsic: Any = extending.intrinsic
Row = Any  # it exists only in compiled code
Mask = np.uint32

ALL_LANES = 2**LANES - 1

_CACHE_LINE_BYTES = 64
_NUMBER_BYTES = 4

_LLVM_WORD = ir.IntType(32)
_LLVM_BITS = ir.VectorType(ir.IntType(1), LANES)
_LLVM_INTEGERS = ir.VectorType(_LLVM_WORD, LANES)
_LLVM_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_LLVM_ZEROS = _LLVM_INTEGERS([0] * LANES)
_LLVM_STRETCH = ir.VectorType(_LLVM_WORD, SPARE_TIES)


def aligned(rows: int, dtype: type[np.float32 | np.int32]) -> np.ndarray:
    """An empty (rows, LANES) array whose rows start on cache lines."""
    padded = np.empty(rows * LANES + _CACHE_LINE_BYTES // _NUMBER_BYTES, dtype)
    start = -padded.ctypes.data % _CACHE_LINE_BYTES // _NUMBER_BYTES
    return padded[start : start + rows * LANES].reshape(rows, LANES)


def _row_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, vector: ir.VectorType
) -> Any:
    """Emit the address of a row, for an intrinsic whose first arguments are an array and index."""
    array, index = arguments[:2]
    data = context.make_array(signature.args[0])(context, builder, array).data
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [index])


def _broadcast(builder: Any, value: Any, vector: ir.VectorType) -> Any:
    """Emit a vector with one value in every lane."""
    in_first_lane = builder.insert_element(vector(None), value, _LLVM_WORD(0))
    from_first_lane = ir.VectorType(_LLVM_WORD, vector.count)([0] * vector.count)
    return builder.shuffle_vector(in_first_lane, in_first_lane, from_first_lane)


class _RowType(types.Type):
    """Numba's type for a row."""

    def __init__(self, name: str, vector: ir.VectorType) -> None:
        super().__init__(name)
        self.vector = vector


@extending.register_model(_RowType)
class _RowModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, row_type: _RowType) -> None:
        super().__init__(manager, row_type, row_type.vector)


_ROW = _RowType("Row", _LLVM_FLOATS)
_WHOLE_ROW = _RowType("WholeRow", _LLVM_INTEGERS)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """A row of an array of float32 or int32. The index counts over all its axes but the last."""
    row_type = _WHOLE_ROW if array.dtype == types.int32 else _ROW

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _row_pointer(context, builder, signature, arguments, row_type.vector)
        return builder.load(pointer, align=_NUMBER_BYTES)

    return row_type(array, types.int64), emit


# Rows of float32, for `closed_loop`.


@intrinsic
def store(_: Any, array: Any, index: Any, row: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _row_pointer(context, builder, signature, arguments, _LLVM_FLOATS)
        builder.store(arguments[2], pointer, align=_NUMBER_BYTES)

    return types.void(array, types.int64, _ROW), emit


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    """A row with one number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[0], _LLVM_FLOATS)

    return _ROW(types.float32), emit


@intrinsic
def where(_: Any, mask: Any, inside: Any, outside: Any) -> Any:
    """The first row in the lanes of the mask, and the second in the others."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask, inside, outside = arguments
        return builder.select(builder.bitcast(mask, _LLVM_BITS), inside, outside)

    return _ROW(types.uint32, _ROW, _ROW), emit


def _define_operator(python_operator: Callable, result: Any, emit: Callable[..., Any]) -> None:
    """Teach Numba an operator between two rows. `emit` takes a builder and the two operands."""

    @extending.type_callable(python_operator)
    def infer_result(context: Any) -> Callable[[Any, Any], Any]:
        return lambda left, right: result if left == right == _ROW else None

    @extending.lower_builtin(python_operator, _RowType, _RowType)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)


def _comparison(sign: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(sign, left, right), _LLVM_WORD)

    return emit


_define_operator(operator.add, _ROW, ir.IRBuilder.fadd)
_define_operator(operator.sub, _ROW, ir.IRBuilder.fsub)
_define_operator(operator.mul, _ROW, ir.IRBuilder.fmul)
_define_operator(operator.truediv, _ROW, ir.IRBuilder.fdiv)
_define_operator(operator.gt, types.uint32, _comparison(">"))
_define_operator(operator.ge, types.uint32, _comparison(">="))


# Rows of int32 slack, and stretches of ties, for `events`.


@intrinsic
def subtract_where(_: Any, mask: Any, row: Any, weight: Any) -> Any:
    """A row of int32, less one number in the lanes of the mask."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask, row, weight = arguments
        # For a mask that comes from memory, this is faster than the cast in `where`.
        own_bits = _LLVM_INTEGERS([1 << lane for lane in range(LANES)])
        kept_bits = builder.and_(_broadcast(builder, mask, _LLVM_INTEGERS), own_bits)
        is_inside = builder.icmp_unsigned("!=", kept_bits, _LLVM_ZEROS)
        weights = _broadcast(builder, weight, _LLVM_INTEGERS)
        return builder.sub(row, builder.select(is_inside, weights, _LLVM_ZEROS))

    return _WHOLE_ROW(types.uint32, _WHOLE_ROW, types.int32), emit


@intrinsic
def negative(_: Any, row: Any) -> Any:
    """The mask of the lanes in which a row of int32 is below 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.icmp_signed("<", arguments[0], _LLVM_ZEROS), _LLVM_WORD)

    return types.uint32(_WHOLE_ROW), emit


def _stretch_pointer(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    """Emit the address of `SPARE_TIES` words of an array, from any position."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), _LLVM_STRETCH.as_pointer())


@intrinsic
def copy_stretch(_: Any, source: Any, first: Any, target: Any, start: Any) -> Any:
    """`target[start:] = source[first:]`, for `SPARE_TIES` numbers of 32 bits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        origin = _stretch_pointer(context, builder, source, *arguments[:2])
        destination = _stretch_pointer(context, builder, target, *arguments[2:])
        builder.store(builder.load(origin, align=_NUMBER_BYTES), destination, align=_NUMBER_BYTES)

    return types.void(source, types.int64, target, types.int64), emit
