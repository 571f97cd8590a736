"""Building layouts, and the masks of causal attention."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import blksprs_torch as bs

from . import _checks
from ._bridge import BlksprsTensor, grid_of, layout_of, op, pair_of, sparse_of, widened

__all__ = [
    "build_causal_self_attention_layout",
    "build_causal_self_attention_mask",
    "build_causal_window_self_attention_layout",
    "build_causal_window_self_attention_mask",
    "build_distribution_layout",
    "build_sparsity_layout",
    "build_sparsity_layout_adaption",
    "build_sparsity_layout_full",
    "build_sparsity_layout_matmul",
    "build_sparsity_layout_matmul_fast",
    "build_sparsity_layout_matmul_outer",
]

Lengths = Tensor | Sequence[int]


def _grid_shape(x: Tensor, size: int) -> tuple[int, int, int]:
    _checks.validate_dimensions(x)
    _checks.validate_sparsity_block_size(size, x)
    return len(x), x.shape[1] // size, x.shape[2] // size


@op
def build_sparsity_layout(x: Tensor, sparsity_block_size: int) -> Tensor:
    """The blocks of a dense tensor that hold an element other than zero. A NaN counts as one."""
    _grid_shape(x, sparsity_block_size)
    return grid_of(bs.Layout.nonzero(widened(x), sparsity_block_size), x.device)


@op
def build_sparsity_layout_full(x: Tensor, sparsity_block_size: int) -> Tensor:
    """All the blocks of a dense tensor."""
    return torch.ones(_grid_shape(x, sparsity_block_size), dtype=torch.bool, device=x.device)


@op
def build_sparsity_layout_adaption(
    x: Tensor,
    sparsity_layout_from: Tensor,
    sparsity_block_size_from: int,
    sparsity_block_size_to: int,
) -> Tensor:
    """The blocks of another size that hold a stored element other than zero."""
    _checks.validate_sparsity_block_size(sparsity_block_size_to)
    sparse = sparse_of(x, sparsity_layout_from, sparsity_block_size_from)
    return grid_of(bs.Layout.nonzero(sparse, sparsity_block_size_to), x.device)


def _factors(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    _checks.validate_sparsity_layout(x, y)
    _checks.validate_device(x, y)
    validate_product(x, y)
    return x != 0, y != 0


def validate_product(x: Tensor, y: Tensor) -> None:
    """Checks the layouts of two factors."""
    for axes, matches in (("Batch", len(x) == len(y)), ("Inner", x.shape[2] == y.shape[1])):
        if not matches:
            raise ValueError(
                f"{axes} dimensions differ in the layouts {tuple(x.shape)} and {tuple(y.shape)}"
            )


def _of_lines(x: Tensor, y: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    x, y = _factors(x, y)
    return combine(x.any(2, keepdim=True), y.any(1, keepdim=True))


@op
def build_sparsity_layout_matmul(sparsity_layout_x: Tensor, sparsity_layout_y: Tensor) -> Tensor:
    """The blocks of a product that can be other than zero."""
    x, y = _factors(sparsity_layout_x, sparsity_layout_y)
    return x.float() @ y.float() > 0


@op
def build_sparsity_layout_matmul_fast(
    sparsity_layout_x: Tensor, sparsity_layout_y: Tensor
) -> Tensor:
    """Block (r, c) is present if row r of x and column c of y both have a block."""
    return _of_lines(sparsity_layout_x, sparsity_layout_y, torch.logical_and)


@op
def build_sparsity_layout_matmul_outer(
    sparsity_layout_x: Tensor, sparsity_layout_y: Tensor
) -> Tensor:
    """Block (r, c) is present if row r of x or column c of y has a block."""
    return _of_lines(sparsity_layout_x, sparsity_layout_y, torch.logical_or)


def checked_axis(index: bs.BlksprsTensor, dim: int, target: Sequence[int]) -> int:
    """The axis along which `index` addresses a tensor of the shape `target`."""
    axis = _checks.validate_dimension(dim)
    _checks.validate_distribution_shape(index.shape, target, axis)
    _checks.validate_indices(index.values(), axis, target)
    return axis


@op
def build_distribution_layout(
    indices: Tensor,
    sparsity_layout_indices: Tensor,
    dim: int,
    size_target: Sequence[int],
    sparsity_block_size: int,
) -> Tensor:
    """The blocks that a gather or a scatter along `dim` addresses in the shape `size_target`."""
    _checks.validate_dtype_integral(indices)
    _checks.validate_non_negative_integer_tuple(size_target, 3, "size_target")
    _checks.validate_sparsity_block_size(sparsity_block_size, size_target)
    index = sparse_of(indices, sparsity_layout_indices, sparsity_block_size)
    layout = bs.Layout.distribution(
        index, checked_axis(index, dim, size_target), tuple(size_target)
    )
    return grid_of(layout, indices.device)


def checked_lengths(lengths: Lengths, name: str, device: torch.device | None = None) -> Tensor:
    """One length for each batch entry, as int64."""
    own = torch.as_tensor(lengths, device=device)
    if own.numel() > 0 and (own.is_floating_point() or own.dtype == torch.bool):
        raise TypeError(f"expected {name} of an integral dtype, got {own.dtype}")
    if own.dim() != 1:
        raise ValueError(f"expected one-dimensional {name}, got the shape {tuple(own.shape)}")
    return own.long()


@op
def build_causal_self_attention_layout(valid_lengths: Lengths, sparsity_block_size: int) -> Tensor:
    """The blocks that causal attention needs, for sequences of these lengths."""
    lengths = checked_lengths(valid_lengths, "valid_lengths")
    return grid_of(bs.Layout.causal(lengths, sparsity_block_size), lengths.device)


@op
def build_causal_window_self_attention_layout(
    valid_lengths: Lengths, sparsity_block_size: int, window_size: int
) -> Tensor:
    """The blocks in which a query sees one of its last `window_size` keys."""
    _checks.validate_positive_integer(window_size, "window_size")
    lengths = checked_lengths(valid_lengths, "valid_lengths")
    return grid_of(bs.Layout.window(lengths, window_size, sparsity_block_size), lengths.device)


def _mask(
    valid_lengths: Lengths, grid: Tensor, size: int, width: int | None
) -> tuple[BlksprsTensor, Tensor]:
    lengths = checked_lengths(valid_lengths, "valid_lengths", grid.device)
    causal = build_causal_self_attention_layout(lengths, size)
    _checks.validate_shape(grid, causal.shape, "attention_layout")
    if (grid.bool() & ~causal).any():
        raise ValueError("attention_layout has blocks that causal attention at these lengths lacks")
    length = grid.shape[1] * size
    seen = bs.Pattern.causal(length) if width is None else bs.Pattern.window(length, width)
    return pair_of(
        bs.hidden_mask(
            seen & bs.Pattern.padded(lengths, length), layout_of(grid, size), grid.device
        )
    )


@op
def build_causal_self_attention_mask(
    valid_lengths: Lengths, attention_layout: Tensor, sparsity_block_size: int
) -> tuple[BlksprsTensor, Tensor]:
    """A mask that hides later keys and padding within `attention_layout`, and its own layout."""
    return _mask(valid_lengths, attention_layout, sparsity_block_size, None)


@op
def build_causal_window_self_attention_mask(
    valid_lengths: Lengths, attention_layout: Tensor, sparsity_block_size: int, window_size: int
) -> tuple[BlksprsTensor, Tensor]:
    """The same, which also hides every key before a query's last `window_size`."""
    _checks.validate_positive_integer(window_size, "window_size")
    return _mask(valid_lengths, attention_layout, sparsity_block_size, window_size)
