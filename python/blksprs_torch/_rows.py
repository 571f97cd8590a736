"""Sparse ops that compute along rows, and those that build masks."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _native, _ops, _shapes
from ._blocks import to_dense, to_sparse
from ._layout import Layout, measured
from ._pattern import Pattern
from ._program import CallDevice, Step
from ._runtime import device_named
from ._sparse_tensor import BlksprsTensor, cast, computed, computed_like, on


def linear(
    x: BlksprsTensor | Tensor, weight: BlksprsTensor | Tensor, bias: Tensor | None = None
) -> Any:
    """Computes x weightᵀ + bias, where either x or `weight`, [out, in], is sparse.

    For a sparse x, block rows that have a block become full. With a bias, all of them do.
    """
    x, weight, bias = cast(x), cast(weight), cast(bias)
    shape = (*x.shape[:-1], *weight.shape[:1])
    if isinstance(x, BlksprsTensor):
        return computed(Step("linear", x, weight, bias), shape, x.layout.block_size, x.dtype)
    if isinstance(weight, Tensor):
        return torch.nn.functional.linear(x, weight, bias)
    y = _ops.dense(Step("linear", x, weight), shape, x.dtype)
    return y if bias is None else y + bias


def row_wise_sum(x: BlksprsTensor) -> Tensor:
    """Sums each row's stored entries into a dense [batch..., rows, 1]."""
    return _ops.dense(Step("row_wise_sum", x), (*x.shape[:-1], 1), x.dtype)


def row_wise_max(x: BlksprsTensor) -> Tensor:
    """Each row's largest stored entry, as a dense [batch..., rows, 1]. An empty row gives -∞."""
    return _ops.dense(Step("row_wise_max", x), (*x.shape[:-1], 1), x.dtype)


def _checked_column(op: str, x: BlksprsTensor, column: Tensor) -> Tensor:
    if column.shape[-2:] != (x.shape[-2], 1):
        raise _native.Error(
            f"{op}: expected a column [..., {x.shape[-2]}, 1], got {list(column.shape)}"
        )
    return column


def row_wise_add(x: BlksprsTensor, column: Tensor) -> BlksprsTensor:
    """Adds each row's number in `column`, [batch..., rows, 1], to the row's stored entries."""
    return x.__add__(_checked_column("row_wise_add", x, column))


def row_wise_sub(x: BlksprsTensor, column: Tensor) -> BlksprsTensor:
    """Subtracts each row's number in `column`, [batch..., rows, 1], from its stored entries."""
    return x.__sub__(_checked_column("row_wise_sub", x, column))


def _outer(
    per_row: Tensor, per_col: Tensor, layout: Layout, combine: Callable[[Any, Any], BlksprsTensor]
) -> BlksprsTensor:
    rows, cols = per_row.unsqueeze(-1), per_col.unsqueeze(-2)
    return combine(to_sparse(rows.expand(_shapes.broadcast(rows.shape, cols.shape)), layout), cols)


def broadcast_add(per_row: Tensor, per_col: Tensor, layout: Layout) -> BlksprsTensor:
    """Fills the layout's blocks with `per_row[batch..., i] + per_col[batch..., j]`."""
    return _outer(per_row, per_col, layout, BlksprsTensor.__add__)


def broadcast_sub(per_row: Tensor, per_col: Tensor, layout: Layout) -> BlksprsTensor:
    """Fills the layout's blocks with `per_row[batch..., i] - per_col[batch..., j]`."""
    return _outer(per_row, per_col, layout, BlksprsTensor.__sub__)


def softmax(x: BlksprsTensor, pattern: Pattern | Layout | None = None) -> BlksprsTensor:
    """The softmax of each row over its stored entries, or over those that `pattern` shows."""
    return computed_like(x, Step("softmax", x) if pattern is None else Step("softmax", x, pattern))


def _normalised(
    name: str, x: BlksprsTensor, parameters: list[Tensor | None], eps: float
) -> BlksprsTensor:
    x = cast(x, to_float32=True)
    return computed_like(x, Step(name, x, *[cast(own, to_float32=True) for own in parameters], eps))


def layer_norm(
    x: BlksprsTensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> BlksprsTensor:
    """The dense layer norm, in x's blocks. Its statistics count absent blocks as zeros."""
    return _normalised("layer_norm", x, [weight, bias], eps)


def rms_norm(x: BlksprsTensor, weight: Tensor | None = None, eps: float = 1e-5) -> BlksprsTensor:
    """The dense RMS norm, in x's blocks. Its statistics count absent blocks as zeros."""
    return _normalised("rms_norm", x, [weight], eps)


def apply_row_wise(x: BlksprsTensor, f: Callable[[Tensor], Tensor]) -> BlksprsTensor:
    """Applies a dense function, such as a module, to the rows of x.

    The rows of the non-empty block rows are stacked into a dense [1, rows, cols]. `f` must return
    that shape, and x's blocks are taken from its result.
    """
    stacked = measured(_ops.handle(Step("stacked_rows", x.layout)))
    padded = to_dense(on(stacked, x.values()))

    def checked(rows: Tensor) -> Tensor:
        result = f(rows)
        if result.shape != rows.shape:
            raise _native.Error(
                f"apply_row_wise: expected f to give {list(rows.shape)}, got {list(result.shape)}"
            )
        return result

    size = stacked.block_size
    if x.shape[-2] % size == 0:
        return on(x.layout, to_sparse(checked(padded), stacked).values())
    block_rows = x.layout.grid().any(-1).nonzero()[:, -1:]
    is_real = block_rows * size + torch.arange(size, device="cpu") < x.shape[-2]
    real = is_real.flatten().nonzero()[:, 0].to(x.device)
    rows = checked(padded[:, real])
    return on(
        x.layout,
        to_sparse(rows.new_zeros(padded.shape).index_copy(1, real, rows), stacked).values(),
    )


def _mask(step: Step, device: torch.device) -> BlksprsTensor:
    values, handle = _ops.read(step, device)
    return on(measured(handle), values)


def hidden_mask(
    pattern: Pattern, layout: Layout | int, device: torch.types.Device = "cpu"
) -> BlksprsTensor:
    """Marks the pairs that `pattern` hides within a layout's blocks, for `masked_out`.

    Given a block size, it takes the blocks that the pattern shows only in part.
    """
    return _mask(Step("hidden_mask", pattern, layout, CallDevice()), device_named(device))


def causal_mask(lengths: Tensor, block_size: int) -> BlksprsTensor:
    """Marks the hidden pairs within the blocks of `Layout.causal`."""
    return _mask(Step("causal_mask", lengths, block_size), lengths.device)


def window_mask(lengths: Tensor, width: int, block_size: int) -> BlksprsTensor:
    """Marks the hidden pairs within the blocks of `Layout.window`."""
    return _mask(Step("window_mask", lengths, width, block_size), lengths.device)
