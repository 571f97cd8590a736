"""Attention, with the heads folded into the batch."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import blksprs_torch as bs

from ..._runtime import autocast
from .. import _checks
from .._bridge import (
    BlksprsTensor,
    LayoutCache,
    Sparse,
    blocks_of,
    grid_of,
    is_full,
    layout_of,
    op,
    product_of,
    sparse_of,
)
from ..layouting import build_sparsity_layout_matmul, checked_lengths

Operand = tuple[Tensor, Tensor]
Optional = tuple[Tensor | None, Tensor | None]

LARGEST_BLOCK = 64
WIDEST_HEAD = 576


def _are_given(name: str, pair: Optional) -> bool:
    if (pair[0] is None) != (pair[1] is None):
        raise ValueError(f"{name} must be provided together")
    return pair[0] is not None


def _of_pairs(name: str, pair: Optional, grid: Tensor, size: int) -> Sparse | None:
    """A mask or a bias."""
    values, layout = pair
    if not _are_given(f"{name} and its layout", pair) or values is None or layout is None:
        return None
    _checks.validate_shape(layout, grid.shape, f"The layout of {name}:")
    return sparse_of(values, layout, size)


def _swapped(x: Tensor, outer: int, inner: int, size: int) -> Tensor:
    """Between a full layout's blocks and its rows, which costs the host less than our ops do."""
    return x.reshape(-1, outer, inner, size).transpose(1, 2)


def _dense(x: Sparse) -> Tensor:
    if x.shape[2] == 0:  # the library's heads have at least one column
        return torch.nn.functional.pad(bs.to_dense(x), (0, 1))
    if not 0 < x.values().numel() == math.prod(x.shape):
        return bs.to_dense(x)
    size = x.layout.block_size
    return _swapped(x.values(), x.shape[2] // size, size, size).reshape(x.shape)


def _blocks(x: Tensor, layout: bs.Layout) -> BlksprsTensor:
    size = layout.block_size
    if x.numel() == 0 or not is_full(layout, x.device):
        return blocks_of(bs.to_sparse(x, layout))
    blocks = _swapped(x, size, x.shape[2] // size, size).reshape(-1, size, size)
    return BlksprsTensor.wrap(blocks.contiguous())


def _causal(lengths: Tensor, q: Sparse, k: Sparse) -> bs.Pattern:
    batch, length, _ = q.shape
    own = checked_lengths(lengths, "causal_lengths", q.device)
    _checks.validate_shape(own, (batch,), "causal_lengths")
    if k.shape[1] != length:
        raise ValueError(
            f"causal_lengths needs as many keys as queries, got {k.shape[1]} and {length}"
        )
    if _checks.switches.validates and ((own < 0) | (own > length)).any():
        raise ValueError(f"expected causal_lengths between zero and {length}, got {own.tolist()}")
    return bs.Pattern.causal(length) & bs.Pattern.padded(own, length)


def _stored_scores(
    q: Sparse, k: Sparse, pairs: bs.Layout, scale: float | None, bias: Sparse | None
) -> Sparse:
    """For heads that are too wide for the fused op, which then takes these as its bias."""
    with torch.autocast(q.device.type, enabled=False):
        products: Sparse = bs.matmul(q.to(torch.float32), bs.transpose(k).to(torch.float32), pairs)
    scores = products * (q.shape[2] ** -0.5 if scale is None else scale)
    return scores if bias is None else scores + bias


def _attend(
    operands: Sequence[Operand],
    grid: Tensor,
    size: int,
    scale: float | None,
    mask: Optional,
    causal_lengths: Tensor | None,
    out_grid: Tensor | None,
    cache: LayoutCache,
    **options: Any,
) -> BlksprsTensor:
    q, k, v = (sparse_of(autocast(values), layout, size) for values, layout in operands)
    _checks.validate_dtype_float(q.values(), k.values(), v.values())
    if size > LARGEST_BLOCK:
        raise ValueError(f"expected a block size of at most {LARGEST_BLOCK}, got {size}")
    if scale is not None and not isinstance(scale, numbers.Real):
        raise TypeError(f"scale must be a real number, got {scale!r}")
    (batch, rows, depth), keys = operands[0][1].shape, operands[1][1].shape[1]
    width = operands[2][1].shape[2]
    _checks.validate_shape(operands[1][1], (batch, keys, depth), "The layout of k:")
    _checks.validate_shape(operands[2][1], (batch, keys, width), "The layout of v:")
    _checks.validate_shape(grid, (batch, rows, keys), "attention_layout")
    pairs = layout_of(grid, size, beside=q.values())
    if out_grid is None:
        out = product_of(pairs, v.layout)
    else:
        _checks.validate_shape(out_grid, (batch, rows, width), "Output sparsity layout")
        out = layout_of(out_grid, size, beside=q.values())
    if cache is not None:
        cache["sparsity_layout_o"] = grid_of(out, q.device)

    hidden = _of_pairs("attention_mask", mask, grid, size)
    if hidden is not None:
        _checks.validate_binary(hidden.values())
        options["masked_out"] = hidden.to(torch.bool)
    pattern = pairs if causal_lengths is None else _causal(causal_lengths, q, k) & pairs
    queries, keys_dense = _dense(q), _dense(k)
    if q.shape[2] > WIDEST_HEAD and "relative" not in options:
        options["bias"] = _stored_scores(q, k, pairs, scale, options.get("bias"))
        queries, keys_dense, scale = (
            *(torch.zeros_like(x[..., :1]) for x in (queries, keys_dense)),
            1,
        )
    elif scale is not None and not math.isfinite(scale):  # which the library refuses
        keys_dense, scale = keys_dense * scale, 1
    parts = [
        bs.attention(queries, keys_dense, part, pattern, scale=scale, **options)
        for part in (_dense(v).split(WIDEST_HEAD, 2) if v.shape[2] > WIDEST_HEAD else [_dense(v)])
    ]
    result = parts[0] if len(parts) == 1 else torch.cat(parts, 2)
    return _blocks(result if width > 0 else result[..., :0], out)


@op
def flash_attention(
    q: Tensor,
    sparsity_layout_q: Tensor,
    k: Tensor,
    sparsity_layout_k: Tensor,
    v: Tensor,
    sparsity_layout_v: Tensor,
    attention_layout: Tensor,
    sparsity_block_size: int,
    scale: float | None = None,
    attention_mask: Tensor | None = None,
    sparsity_layout_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    sparsity_layout_bias: Tensor | None = None,
    layout_cache: LayoutCache = None,
    sparsity_layout_o: Tensor | None = None,
    causal_lengths: Tensor | None = None,
) -> BlksprsTensor:
    """Attention over the blocks of `attention_layout`, for sparse q, k and v.

    A true entry of the mask hides its pair, and `causal_lengths` hides later keys and padding. The
    result has the blocks of `sparsity_layout_o`, by default those of the product of
    `attention_layout` and v's layout. A `layout_cache` gets that layout under the same name.
    """
    bias = (attention_bias, sparsity_layout_bias)
    return _attend(
        [(q, sparsity_layout_q), (k, sparsity_layout_k), (v, sparsity_layout_v)],
        attention_layout,
        sparsity_block_size,
        scale,
        (attention_mask, sparsity_layout_mask),
        causal_lengths,
        sparsity_layout_o,
        layout_cache,
        bias=_of_pairs("attention_bias", bias, attention_layout, sparsity_block_size),
    )


@op
def flash_attention_build_layout_cache(
    attention_layout: Tensor,
    sparsity_layout_q: Tensor | None = None,
    sparsity_layout_k: Tensor | None = None,
    sparsity_layout_v: Tensor | None = None,
    n_seq_blocks_q: int | None = None,
    n_seq_blocks_k: int | None = None,
    n_head_blocks: int | None = None,
    sparsity_layout_o: Tensor | None = None,
    n_head_blocks_v: int | None = None,
    layout_cache: LayoutCache = None,
    sparsity_layout_mask: Tensor | None = None,
    sparsity_layout_bias: Tensor | None = None,
) -> dict[str, Any]:
    """Gives a `layout_cache`. It holds only "sparsity_layout_o", if the arguments fix that."""
    _checks.validate_sparsity_layout(attention_layout)
    cache = {} if layout_cache is None else layout_cache
    if sparsity_layout_o is not None:
        cache["sparsity_layout_o"] = sparsity_layout_o.clone()
    elif sparsity_layout_v is not None:
        cache["sparsity_layout_o"] = build_sparsity_layout_matmul(
            attention_layout, sparsity_layout_v
        )
    return cache


@op
def flash_attention_relative_embeddings(
    q: Tensor,
    sparsity_layout_q: Tensor,
    k: Tensor,
    sparsity_layout_k: Tensor,
    v: Tensor,
    sparsity_layout_v: Tensor,
    attention_layout: Tensor,
    sparsity_block_size: int,
    query_relations: Tensor,
    key_relations: Tensor,
    relative_embeddings: Tensor,
    relation_bounds: Sequence[Sequence[int]],
    *,
    key_relations_are_unique: Sequence[bool] | None = None,
    causal_lengths: Tensor | None = None,
    query_relation_validity: Tensor | None = None,
    key_relation_validity: Tensor | None = None,
    scale: float | None = None,
    attention_mask: Tensor | None = None,
    sparsity_layout_mask: Tensor | None = None,
    layout_cache: LayoutCache = None,
    sparsity_layout_o: Tensor | None = None,
) -> BlksprsTensor:
    """Works like `flash_attention`, and adds learned terms for 1 to 8 relations to the scores.

    The coordinates are integers [relations, batch, length]. Their difference, clamped to the
    relation's bounds, picks one of its rows of the table [batch, rows, head size]. That row's
    product with q is added without the scale, unless a validity flag is false.
    """
    for name, coordinates in (
        ("query_relations", query_relations),
        ("key_relations", key_relations),
    ):
        if coordinates.is_floating_point() or coordinates.dtype == torch.bool:
            raise TypeError(f"expected {name} of an integral dtype, got {coordinates.dtype}")
        _checks.validate_dimensions(coordinates)
        _checks.validate_shape(coordinates, (len(relation_bounds), *coordinates.shape[1:]), name)
    flags = (query_relation_validity, key_relation_validity)
    _are_given("query_relation_validity and key_relation_validity", flags)
    relations = [
        bs.Relation(
            query_relations[n].long(),
            key_relations[n].long(),
            lo,
            hi,
            *[None if x is None else x[n] for x in flags],
        )
        for n, (lo, hi) in enumerate(relation_bounds)
    ]
    return _attend(
        [(q, sparsity_layout_q), (k, sparsity_layout_k), (v, sparsity_layout_v)],
        attention_layout,
        sparsity_block_size,
        scale,
        (attention_mask, sparsity_layout_mask),
        causal_lengths,
        sparsity_layout_o,
        layout_cache,
        relative=bs.RelativeEmbeddings(relative_embeddings, relations),
    )


def flash_attention_relative_embedding(
    q: Tensor,
    sparsity_layout_q: Tensor,
    k: Tensor,
    sparsity_layout_k: Tensor,
    v: Tensor,
    sparsity_layout_v: Tensor,
    attention_layout: Tensor,
    sparsity_block_size: int,
    query_relations: Tensor,
    key_relations: Tensor,
    relative_embedding: Tensor,
    relation_min: int,
    relation_max: int,
    *,
    key_relations_are_unique: bool = False,
    causal_lengths: Tensor | None = None,
    scale: float | None = None,
    attention_mask: Tensor | None = None,
    sparsity_layout_mask: Tensor | None = None,
    layout_cache: LayoutCache = None,
    sparsity_layout_o: Tensor | None = None,
) -> BlksprsTensor:
    """`flash_attention_relative_embeddings` for one relation, with coordinates [batch, length]."""
    return flash_attention_relative_embeddings(
        q,
        sparsity_layout_q,
        k,
        sparsity_layout_k,
        v,
        sparsity_layout_v,
        attention_layout,
        sparsity_block_size,
        query_relations[None],
        key_relations[None],
        relative_embedding,
        [(relation_min, relation_max)],
        causal_lengths=causal_lengths,
        scale=scale,
        attention_mask=attention_mask,
        sparsity_layout_mask=sparsity_layout_mask,
        layout_cache=layout_cache,
        sparsity_layout_o=sparsity_layout_o,
    )
