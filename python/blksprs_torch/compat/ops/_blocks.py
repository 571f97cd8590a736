"""Converting, and moving blocks. An op that changes the layout returns the new one as well."""

from collections.abc import Sequence

from torch import Tensor

import blksprs_torch as bs

from .. import _checks
from .._bridge import (
    BlksprsTensor,
    LayoutCache,
    blocks_of,
    derived,
    layout_of,
    op,
    pair_of,
    sparse_of,
    widened,
)

Pair = tuple[BlksprsTensor, Tensor]


@op
def to_sparse(
    x: Tensor, sparsity_layout: Tensor, sparsity_block_size: int, layout_cache: LayoutCache = None
) -> BlksprsTensor:
    """Keeps the blocks of a dense tensor [batch, rows, cols] that the layout has."""
    layout = layout_of(sparsity_layout, sparsity_block_size, beside=x)
    _checks.validate_covers(x, sparsity_layout, sparsity_block_size)
    return blocks_of(bs.to_sparse(widened(x), layout), x.dtype)


@op
def to_dense(
    x: Tensor,
    sparsity_layout: Tensor,
    sparsity_block_size: int,
    fill_value: float = 0,
    layout_cache: LayoutCache = None,
) -> Tensor:
    """Makes the dense tensor, with `fill_value` in the absent blocks."""
    sparse = sparse_of(x, sparsity_layout, sparsity_block_size)
    if sparse.shape == x.shape:  # each matrix is one block, and is present
        return x.view_as(x)
    return bs.to_dense(sparse, fill_value).to(x.dtype)


to_blksprs = to_sparse_shaped = to_sparse
from_blksprs = to_dense_shaped = to_dense


@op
def is_row_striped_layout(sparsity_layout: Tensor, layout_cache: LayoutCache = None) -> bool:
    """Whether every block row is either full or empty."""
    _checks.validate_sparsity_layout(sparsity_layout)
    return bool((sparsity_layout == sparsity_layout[..., :1]).all())


def _check_row_striped(grid: Tensor, size: int) -> None:
    if not layout_of(grid, size).is_row_striped():
        raise ValueError("expected a row-striped layout, in which each block row is full or empty")


@op
def to_sparse_row_striped(
    x: Tensor, sparsity_layout: Tensor, sparsity_block_size: int, layout_cache: LayoutCache = None
) -> BlksprsTensor:
    """Works like `to_sparse`, for a layout whose block rows are full or empty."""
    _check_row_striped(sparsity_layout, sparsity_block_size)
    return to_sparse(x, sparsity_layout, sparsity_block_size)


@op
def to_dense_row_striped(
    x: Tensor,
    sparsity_layout: Tensor,
    sparsity_block_size: int,
    fill_value: float = 0,
    layout_cache: LayoutCache = None,
) -> Tensor:
    """Works like `to_dense`, for a layout whose block rows are full or empty."""
    _check_row_striped(sparsity_layout, sparsity_block_size)
    return to_dense(x, sparsity_layout, sparsity_block_size, fill_value)


@op
def adapt_layout(
    x: Tensor,
    sparsity_layout_from: Tensor,
    sparsity_block_size_from: int,
    sparsity_block_size_to: int,
    sparsity_layout_to: Tensor | None = None,
) -> Pair:
    """Stores the same elements in blocks of another size: by default, those that are not zero."""
    sparse = sparse_of(x, sparsity_layout_from, sparsity_block_size_from)
    size = sparsity_block_size_to
    _checks.validate_sparsity_block_size(size)
    if sparsity_layout_to is None:
        return pair_of(bs.adapt_layout(sparse, bs.Layout.nonzero(sparse, size)), x.dtype)
    batch, rows, cols = sparse.shape
    _checks.validate_shape(
        sparsity_layout_to, (batch, -(-rows // size), -(-cols // size)), "Target sparsity layout"
    )
    target = layout_of(sparsity_layout_to, size, beside=x)
    if target.shape != sparse.shape:
        target = bs.Layout.from_grid(sparsity_layout_to.bool(), size, sparse.shape)
    return pair_of(bs.adapt_layout(sparse, target), x.dtype)


@op
def transpose(
    x: Tensor, sparsity_layout: Tensor, sparsity_block_size: int, layout_cache: LayoutCache = None
) -> Pair:
    """Swaps the last two axes."""
    return pair_of(bs.transpose(sparse_of(x, sparsity_layout, sparsity_block_size)), x.dtype)


def _kept(repeated: bs.Layout, wanted: Tensor, x: Tensor) -> bs.Layout:
    size = repeated.block_size
    batch, rows, cols = repeated.shape
    _checks.validate_shape(wanted, (batch, rows // size, cols // size), "Output sparsity layout")
    return repeated & layout_of(wanted, size, beside=x)


@op
def repeat(
    x: Tensor,
    sparsity_layout_x: Tensor,
    repeats: Sequence[int],
    sparsity_block_size: int,
    sparsity_layout_output: Tensor | None = None,
    layout_cache: LayoutCache = None,
) -> Pair:
    """Repeats the whole of x along each axis, and keeps the copies that the output layout has."""
    _checks.validate_non_negative_integer_tuple(repeats, 3, "repeats")
    sparse = sparse_of(x, sparsity_layout_x, sparsity_block_size)
    target = None
    if sparsity_layout_output is not None:
        target = _kept(derived(sparse, Tensor.repeat, *repeats), sparsity_layout_output, x)
    return pair_of(bs.repeat(sparse, tuple(repeats), target), x.dtype)


@op
def repeat_interleave(
    x: Tensor,
    sparsity_layout_x: Tensor,
    repeats: int,
    sparsity_block_size: int,
    sparsity_layout_output: Tensor | None = None,
    layout_cache: LayoutCache = None,
) -> Pair:
    """Repeats each batch entry in a row, and keeps the copies that the output layout has."""
    _checks.validate_non_negative_integer(repeats, "repeats")
    sparse = sparse_of(x, sparsity_layout_x, sparsity_block_size)
    target = None
    if sparsity_layout_output is not None:
        target = _kept(
            derived(sparse, Tensor.repeat_interleave, repeats, 0), sparsity_layout_output, x
        )
    return pair_of(bs.repeat_interleave(sparse, repeats, target), x.dtype)


def _check_parts(partitions: int, dim: int, extent: int) -> None:
    if _checks.validate_dimension(dim) != 2:
        raise NotImplementedError(f"only the last dimension can be split or merged, got {dim}")
    _checks.validate_positive_integer(partitions, "partitions")
    _checks.validate_divisible(extent, partitions, "the layout's extent", "partitions")


@op
def split(
    x: Tensor,
    sparsity_layout: Tensor,
    partitions: int,
    dim: int,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> Pair:
    """Cuts the columns into equal parts. Part p of entry n becomes entry n × partitions + p."""
    sparse = sparse_of(x, sparsity_layout, sparsity_block_size)
    _check_parts(partitions, dim, sparsity_layout.shape[2])
    return pair_of(bs.split(sparse, partitions), x.dtype)


@op
def merge(
    x: Tensor,
    sparsity_layout: Tensor,
    partitions: int,
    dim: int,
    sparsity_block_size: int,
    layout_cache: LayoutCache = None,
) -> Pair:
    """Undoes `split`."""
    sparse = sparse_of(x, sparsity_layout, sparsity_block_size)
    _check_parts(partitions, dim, len(sparsity_layout))
    return pair_of(bs.merge(sparse, partitions), x.dtype)
