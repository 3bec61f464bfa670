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

intrinsic: Any = extending.intrinsic
Row = Any  # it exists only in compiled code
Mask = np.uint32

ALL_LANES = 2**LANES - 1
# The slack of someone who has adopted. No sum of weights brings it down to half of this.
ADOPTED = 2**31 - 1

_CACHE_LINE_BYTES = 64
_NUMBER_BYTES = 4

_LLVM_WORD = ir.IntType(32)
_LLVM_BITS = ir.VectorType(ir.IntType(1), LANES)
_LLVM_INTEGERS = ir.VectorType(_LLVM_WORD, LANES)
_LLVM_FLOATS = ir.VectorType(ir.FloatType(), LANES)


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
    return builder.shuffle_vector(in_first_lane, in_first_lane, _LLVM_INTEGERS([0] * LANES))


# Rows of float32, for `closed_loop`.


class _RowType(types.Type):
    """Numba's type for a row."""


@extending.register_model(_RowType)
class _RowModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, row_type: _RowType) -> None:
        super().__init__(manager, row_type, _LLVM_FLOATS)


_ROW = _RowType("Row")


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """A row of an array. The index counts over all its axes but the last."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _row_pointer(context, builder, signature, arguments, _LLVM_FLOATS)
        return builder.load(pointer, align=_NUMBER_BYTES)

    return _ROW(array, types.int64), emit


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


# Rows of int32 slack, for `events`.


@intrinsic
def subtract_in_lanes(_: Any, slack: Any, who: Any, mask: Any, weight: Any) -> Any:
    """Take a weight off `slack[who]`, in the lanes of the mask."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        mask, weight = arguments[2:]
        pointer = _row_pointer(context, builder, signature, arguments, _LLVM_INTEGERS)
        weights = _broadcast(builder, weight, _LLVM_INTEGERS)
        zeros = _LLVM_INTEGERS([0] * LANES)
        taken = builder.select(builder.bitcast(mask, _LLVM_BITS), weights, zeros)
        left = builder.sub(builder.load(pointer, align=_NUMBER_BYTES), taken)
        builder.store(left, pointer, align=_NUMBER_BYTES)

    return types.void(slack, types.int64, types.uint32, types.int32), emit


@intrinsic
def adopt_where_negative(_: Any, slack: Any, who: Any) -> Any:
    """Set `slack[who]` to `ADOPTED` where it is negative, and return the mask of those lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _row_pointer(context, builder, signature, arguments, _LLVM_INTEGERS)
        before = builder.load(pointer, align=_NUMBER_BYTES)
        adopts = builder.icmp_signed("<", before, _LLVM_INTEGERS([0] * LANES))
        after = builder.select(adopts, _LLVM_INTEGERS([ADOPTED] * LANES), before)
        builder.store(after, pointer, align=_NUMBER_BYTES)
        return builder.bitcast(adopts, _LLVM_WORD)

    return types.uint32(slack, types.int64), emit
