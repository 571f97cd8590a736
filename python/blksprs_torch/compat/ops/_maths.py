"""Products, softmax, gather and scatter."""

import torch
from torch import Tensor

import blksprs_torch as bs

from ..._runtime import autocast
from .. import _checks
from .._bridge import NARROW_TYPES, BlksprsTensor, LayoutCache, blocks_of, layout_of, op, sparse_of
from ..layouting import checked_axis, validate_product

LONGEST_FUSED_ROW = 131072


@op
def matmul(
    x: Tensor,
    sparsity_layout_x: Tensor,
    y: Tensor,
    sparsity_layout_y: Tensor,
    sparsity_layout_output: Tensor,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """Multiplies each batch entry's matrices, and computes only the output layout's blocks."""
    x, y = autocast(x), autocast(y)
    _checks.validate_dtype_float(x, y)
    left = sparse_of(x, sparsity_layout_x, sparsity_block_size)
    right = sparse_of(y, sparsity_layout_y, sparsity_block_size)
    validate_product(sparsity_layout_x, sparsity_layout_y)
    shape = (*sparsity_layout_x.shape[:2], sparsity_layout_y.shape[2])
    _checks.validate_shape(sparsity_layout_output, shape, "Output sparsity layout")
    return blocks_of(
        bs.matmul(left, right, layout_of(sparsity_layout_output, sparsity_block_size, beside=x))
    )


@op
def softmax(
    x: Tensor,
    sparsity_layout: Tensor,
    sparsity_block_size: int,
    flag_fused: bool = True,
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """The softmax of each row over its stored entries. One kernel serves either `flag_fused`."""
    _checks.validate_dtype_float_32(x)
    return blocks_of(bs.softmax(sparse_of(x, sparsity_layout, sparsity_block_size)))


@op
def softmax_fused(
    x: Tensor, sparsity_layout: Tensor, sparsity_block_size: int, layout_cache: LayoutCache = None
) -> BlksprsTensor:
    """Works like `softmax`, for rows of up to 131,072 stored entries."""
    result = softmax(x, sparsity_layout, sparsity_block_size)
    most = LONGEST_FUSED_ROW // sparsity_block_size
    if sparsity_layout.shape[2] > most and (sparsity_layout.count_nonzero(2) > most).any():
        raise ValueError(
            f"softmax_fused takes rows of up to {LONGEST_FUSED_ROW} entries; use softmax"
        )
    return result


@op
def gather(
    src: Tensor,
    sparsity_layout_src: Tensor,
    dim: int,
    idx: Tensor,
    sparsity_layout_idx: Tensor,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """Reads `src` at each stored position of `idx`, with that index along `dim`."""
    _checks.validate_dtype_int(idx)
    source = sparse_of(src, sparsity_layout_src, sparsity_block_size)
    index = sparse_of(idx, sparsity_layout_idx, sparsity_block_size)
    with bs.NoValidation():
        return blocks_of(
            bs.gather(source, checked_axis(index, dim, source.shape), index), src.dtype
        )


@op
def scatter_reduce(
    src: Tensor,
    sparsity_layout_src: Tensor,
    dim: int,
    idx: Tensor,
    sparsity_layout_tgt: Tensor,
    sparsity_block_size: int,
    reduce_op: str = "sum",
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """Adds each element at the place that its index addresses, or with "none" assigns it."""
    if reduce_op not in ("sum", "none"):
        raise ValueError(f'expected the reduce_op "sum" or "none", got {reduce_op!r}')
    if reduce_op == "sum" and src.dtype in (torch.bool, *NARROW_TYPES):
        raise ValueError(f"scatter_reduce does not support sums in {src.dtype}")
    _checks.validate_dtype_int(idx)
    source = sparse_of(src, sparsity_layout_src, sparsity_block_size)
    index = sparse_of(idx, sparsity_layout_src, sparsity_block_size)
    target = layout_of(sparsity_layout_tgt, sparsity_block_size, beside=src)
    write = bs.scatter_reduce if reduce_op == "sum" else bs.scatter
    with bs.NoValidation():
        return blocks_of(
            write(source, checked_axis(index, dim, target.shape), index, target), src.dtype
        )


def scatter(
    src: Tensor,
    sparsity_layout_src: Tensor,
    dim: int,
    idx: Tensor,
    sparsity_layout_tgt: Tensor,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> BlksprsTensor:
    """Writes each element to the place that its index addresses. The last one wins."""
    return scatter_reduce(
        src, sparsity_layout_src, dim, idx, sparsity_layout_tgt, sparsity_block_size, "none"
    )
