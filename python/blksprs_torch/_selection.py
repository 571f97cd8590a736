"""Letting each query choose its keys, and ordering the tokens of a grid."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from . import _ops
from ._attention import AttentionOptions, attention, operands
from ._expr import PairFunction, function_of
from ._layout import Layout
from ._pattern import Pattern
from ._program import Step
from ._runtime import autocast

if TYPE_CHECKING:
    from typing_extensions import Unpack


def choose_blocks(
    q: Tensor,
    k: Tensor,
    pattern: Pattern | Layout,
    count: int,
    *,
    scale: float | None = None,
    score: PairFunction | None = None,
    by_group: bool = False,
    rows_per_block: int = 1,
    span: int = 1,
    always: Tensor | None = None,
) -> Tensor:
    """Chooses the `count` blocks with the highest scores for each query, for `Pattern.selected`.

    Only the pairs of q and k that `pattern` shows are scored. The result is int32,
    [batch..., heads, queries, count], with -1 where too few blocks are left. Ties go to the first.

    - scale, score: as in `attention`.
    - by_group: the heads that share a head of k add up their scores, and choose together.
    - rows_per_block: how many neighbouring rows of k add up to one block.
    - span: row n of k adds its score in the places of the rows n to n + span - 1.
    - always: integers [queries, n], which become the first n entries of each query.
    """
    q = operands("choose_blocks", pattern, q)[0]
    heads = k.shape[:-2] if by_group else q.shape[:-2]
    settings = (scale, function_of(score), by_group, rows_per_block, span, always)
    step = Step(
        "choose_blocks",
        q,
        k if k.dtype == torch.float32 else autocast(k),
        pattern,
        count,
        *settings,
    )
    with torch.no_grad():
        return _ops.dense(step, (*heads, *q.shape[-2:-1], count), torch.int32)


def moba_pattern(q: Tensor, k: Tensor, block_size: int, count: int) -> Pattern:
    """The pattern of `moba_attention`."""
    return Pattern(
        Step("moba_pattern", autocast(q.detach()), autocast(k.detach()), block_size, count)
    )


def moba_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    block_size: int,
    count: int,
    **options: "Unpack[AttentionOptions]",
) -> Tensor:
    """Mixture of block attention (MoBA), from Lu and others (2025). It is causal.

    A query sees its own block up to itself, and the count - 1 earlier blocks whose mean key has
    the largest product with it.
    """
    q, k = autocast(q), autocast(k)
    return attention(q, k, v, moba_pattern(q, k, block_size, count), **options)


def _reordered(
    op: str, x: Tensor, tokens: int, grid: Sequence[int], *options: Sequence[int]
) -> Tensor:
    step = Step(op, x, grid, Step("neighborhood_options", *options))
    return _ops.dense(step, (*x.shape[:-2], tokens, *x.shape[-1:]), x.dtype)


def to_boxes(
    x: Tensor,
    grid: Sequence[int],
    *,
    box: Sequence[int],
    stride: Sequence[int] = (),
    dilation: Sequence[int] = (),
) -> Tensor:
    """Reorders x, [..., tokens, d], from row-major on the grid to box by box.

    It serves a `Pattern.neighborhood` with the same keywords. Zeros fill the boxes that overhang.
    """
    tokens = 1
    for extent, side, step in zip(grid, box, dilation or [1] * len(grid), strict=False):
        whole = max(side * min(step, extent), 1)
        tokens *= (extent + whole - 1) // whole * whole
    return _reordered("to_boxes", x, tokens, grid, stride, dilation, box)


def from_boxes(
    x: Tensor,
    grid: Sequence[int],
    *,
    box: Sequence[int],
    stride: Sequence[int] = (),
    dilation: Sequence[int] = (),
) -> Tensor:
    """Undoes `to_boxes`."""
    return _reordered("from_boxes", x, math.prod(grid), grid, stride, dilation, box)
