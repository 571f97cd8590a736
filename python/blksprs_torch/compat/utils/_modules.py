from collections.abc import Callable

from torch import Tensor, nn

import blksprs_torch as bs

from ..._runtime import autocast
from ..._sparse_tensor import on
from .. import _checks
from .._bridge import (
    BlksprsTensor,
    LayoutCache,
    blocks_of,
    derived,
    op,
    pair_of,
    sparse_of,
    widened,
)


@op
def apply_torch_linear(
    x: Tensor,
    sparsity_layout: Tensor,
    sparsity_block_size: int,
    linear: nn.Linear,
    bias: Tensor | None = None,
) -> tuple[BlksprsTensor, Tensor]:
    """Computes x Wᵀ + bias, and its layout. A `bias` replaces the module's.

    Block rows that have a block become full. With a bias, all of them do.
    """
    operands = [
        autocast(own)
        for own in (x, linear.weight, linear.bias if bias is None else bias)
        if own is not None
    ]
    sparse = sparse_of(operands[0], sparsity_layout, sparsity_block_size)
    _checks.validate_sparsity_block_size(sparsity_block_size, linear.weight)
    _checks.validate_dtype_float(*operands)
    if len(operands) == 2:
        return pair_of(bs.linear(sparse, operands[1]))
    # Every block is present, so a view of the values lines up with the bias.
    size, (batch, rows, _), width = sparsity_block_size, sparsity_layout.shape, len(linear.weight)
    y = bs.matmul(
        sparse, operands[1].mT, derived(sparse, Tensor.new_ones, (batch, rows, width // size))
    )
    blocks = y.values().view(batch * rows, width // size, size, size) + operands[2].view(
        width // size, 1, size
    )
    return pair_of(on(y.layout, blocks.flatten(0, 1)))


def apply_torch_linear_cached(
    x: Tensor,
    sparsity_layout: Tensor,
    sparsity_block_size: int,
    linear: nn.Linear,
    bias: Tensor | None = None,
    layout_cache: LayoutCache = None,
) -> tuple[BlksprsTensor, Tensor]:
    """The same as `apply_torch_linear`, which has nothing to cache."""
    return apply_torch_linear(x, sparsity_layout, sparsity_block_size, linear, bias)


@op
def apply_function_applicable_row_wise(
    x: Tensor,
    sparsity_layout: Tensor,
    sparsity_block_size: int,
    function: Callable[[Tensor], Tensor],
) -> BlksprsTensor:
    """Applies a dense function to the block rows that are not empty, and keeps x's blocks."""
    sparse = sparse_of(x, sparsity_layout, sparsity_block_size)
    if not callable(function):
        raise TypeError(f"the function must be callable, got {function!r}")
    dtype = x.dtype

    def checked(rows: Tensor) -> Tensor:
        nonlocal dtype
        result = function(rows.to(x.dtype))
        if not isinstance(result, Tensor):
            raise TypeError(f"the function must return a Tensor, got {result!r}")
        _checks.validate_shape(result, rows.shape, "The function's output")
        _checks.validate_device(rows, result)
        dtype = result.dtype
        return widened(result)

    result = bs.apply_row_wise(sparse, checked)
    return blocks_of(result, dtype)


def apply_torch_normalisation(
    x: Tensor, sparsity_layout: Tensor, sparsity_block_size: int, normalisation: nn.Module
) -> BlksprsTensor:
    """Applies a norm to each row. Its statistics count absent blocks as zeros."""
    return apply_function_applicable_row_wise(
        x, sparsity_layout, sparsity_block_size, normalisation
    )


def apply_torch_dropout(
    x: Tensor, sparsity_layout: Tensor, sparsity_block_size: int, dropout: nn.Dropout
) -> BlksprsTensor:
    """Applies dropout to the stored entries."""
    return apply_function_applicable_row_wise(x, sparsity_layout, sparsity_block_size, dropout)
