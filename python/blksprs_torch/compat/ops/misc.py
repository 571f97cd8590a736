"""Reductions of rows, and broadcasting."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

import blksprs_torch as bs

from ..._runtime import autocast
from ..._sparse_tensor import on
from .. import _checks
from .._bridge import (
    BlksprsTensor,
    Sparse,
    blocks_of,
    derived,
    grid_of,
    layout_of,
    op,
    sparse_of,
    widened,
)

__all__ = [
    "broadcast_add",
    "broadcast_sub",
    "row_wise_add",
    "row_wise_max",
    "row_wise_sub",
    "row_wise_sum",
]


def _first_column(x: Sparse) -> bs.Layout:
    """Has one block for each of x's block rows that has any."""
    return derived(x, Tensor.any, 2, True)


def _reduced(
    x: Tensor,
    grid: Tensor,
    size: int,
    is_slice: bool,
    reduce: Callable[[Sparse], Tensor],
    filling: float,
) -> tuple[Tensor, Tensor]:
    _checks.validate_dtype_float(x)
    sparse = sparse_of(x, grid, size)
    layout = _first_column(sparse)
    answers = bs.to_sparse(reduce(sparse).expand(layout.shape), layout).values()[..., :1]
    if is_slice:
        return answers.contiguous(), grid_of(layout, x.device)
    blocks = torch.nn.functional.pad(answers, (0, size - 1), value=filling)
    return BlksprsTensor.wrap(blocks), grid_of(layout, x.device)


@op
def row_wise_sum(
    x: Tensor, sparsity_layout: Tensor, sparsity_block_size: int, flag_slice_only: bool = False
) -> tuple[Tensor, Tensor]:
    """Each row's sum, in column 0 of a sparse tensor that is one block wide, and its layout.

    With `flag_slice_only`, the blocks have that column alone.
    """
    return _reduced(x, sparsity_layout, sparsity_block_size, flag_slice_only, bs.row_wise_sum, 0)


@op
def row_wise_max(
    x: Tensor, sparsity_layout: Tensor, sparsity_block_size: int, flag_slice_only: bool = False
) -> tuple[Tensor, Tensor]:
    """Each row's largest stored entry, in the form of `row_wise_sum`. Other columns hold -∞."""
    return _reduced(
        x, sparsity_layout, sparsity_block_size, flag_slice_only, bs.row_wise_max, -math.inf
    )


@op
def row_wise_add(
    x: Tensor, sparsity_layout_x: Tensor, y: Tensor, sparsity_block_size: int
) -> BlksprsTensor:
    """Adds each row's number in y, which has a form of `row_wise_sum`, to its stored entries."""
    _checks.validate_dtype_float(x, y)
    _checks.validate_dimensions(y)
    sparse = sparse_of(x, sparsity_layout_x, sparsity_block_size)
    rows = on(_first_column(sparse), y[..., :1].expand(-1, -1, sparsity_block_size))
    return blocks_of(bs.row_wise_add(sparse, bs.to_dense(rows)[..., :1]))


def row_wise_sub(
    x: Tensor, sparsity_layout_x: Tensor, y: Tensor, sparsity_block_size: int
) -> BlksprsTensor:
    """Works like `row_wise_add`, but subtracts."""
    return row_wise_add(x, sparsity_layout_x, -y, sparsity_block_size)


def _outer(
    x: Tensor,
    y: Tensor,
    grid: Tensor,
    size: int,
    combine: Callable[[Tensor, Tensor, bs.Layout], Sparse],
) -> BlksprsTensor:
    x, y = autocast(x), autocast(y)
    _checks.validate_dimensions(x, y, dims=2)
    _checks.validate_same_dtype(x, y)
    _checks.validate_shape(y, (len(x), y.shape[1]), "The second operand's")
    _checks.validate_covers(x.unsqueeze(2).expand(-1, -1, y.shape[1]), grid, size)
    return blocks_of(combine(widened(x), widened(y), layout_of(grid, size, beside=x)), x.dtype)


@op
def broadcast_add(
    x: Tensor, y: Tensor, sparsity_layout_output: Tensor, sparsity_block_size: int
) -> BlksprsTensor:
    """Fills the layout's blocks with x[n, i] + y[n, j]."""
    return _outer(x, y, sparsity_layout_output, sparsity_block_size, bs.broadcast_add)


@op
def broadcast_sub(
    x: Tensor, y: Tensor, sparsity_layout_output: Tensor, sparsity_block_size: int
) -> BlksprsTensor:
    """Fills the layout's blocks with x[n, i] - y[n, j]."""
    if torch.bool in (x.dtype, y.dtype):
        raise ValueError("broadcast_sub does not support booleans")
    return _outer(x, y, sparsity_layout_output, sparsity_block_size, bs.broadcast_sub)
