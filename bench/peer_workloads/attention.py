"""attention/: FlashAttention-4 and 2, cuDNN, FlexAttention and the Python library."""

import contextlib
import functools
from typing import Any, NamedTuple
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from .support import (
    DOCUMENTS,
    WINDOW,
    Case,
    Figures,
    learned,
    python_blksprs,
    random_layout,
    time_both,
    visible,
)


class Workload(NamedTuple):
    batch: int
    heads: int
    length: int
    size: int
    pattern: str
    block: int = 128
    value_size: int | None = None
    kv_heads: int | None = None
    dtype: torch.dtype = torch.bfloat16
    dropout: float = 0.0


WORKLOADS = {
    "causal-d128": Workload(2, 16, 8192, 128, "causal"),
    "causal-d64": Workload(2, 16, 8192, 64, "causal"),
    "short-d64": Workload(64, 6, 256, 64, "causal"),
    "window-d64": Workload(2, 16, 16384, 64, "window"),
    "documents-d128": Workload(1, 16, 16384, 128, "documents"),
    "random-b128": Workload(1, 16, 16384, 128, "random"),
    "random-b64": Workload(1, 16, 16384, 128, "random", 64),
    "random-b32": Workload(1, 16, 8192, 64, "random", 32),
    "random-b16": Workload(1, 16, 8192, 64, "random", 16),
    "causal-d256": Workload(2, 8, 8192, 256, "causal"),
    "causal-d192-128": Workload(2, 16, 8192, 192, "causal", value_size=128),
}
# Those that are measured against one back end of SDPA, or with None against the one that it picks.
SDPA_WORKLOADS = {
    "causal-d576-512/sdpa": (
        Workload(1, 16, 8192, 576, "causal", value_size=512, kv_heads=1),
        None,
    ),
    "causal-f32/sdpa": (Workload(8, 12, 1024, 64, "causal", dtype=torch.float32), None),
    "causal-dropout/cudnn": (
        Workload(2, 16, 8192, 128, "causal", dropout=0.1),
        SDPBackend.CUDNN_ATTENTION,
    ),
}


def inputs(w: Workload) -> list[Tensor]:
    kv_heads = w.kv_heads or w.heads
    shapes = ((w.heads, w.size), (kv_heads, w.size), (kv_heads, w.value_size or w.size))
    return [learned(w.batch, heads, w.length, size, dtype=w.dtype) for heads, size in shapes]


def sdpa(w: Workload, backend: SDPBackend | None) -> Figures:
    qkv = inputs(w)

    def attend() -> Tensor:
        # One key-value head as a view for each of q's leaves SDPA the choice of a fused back end.
        q, k, v = (x.expand(-1, w.heads, -1, -1) for x in qkv)
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=w.dropout)

    with sdpa_kernel(backend) if backend else contextlib.nullcontext():
        return time_both(attend, qkv)


def block_lists(layout: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The counts and columns of each row's partial blocks, of which it has none, and full ones."""
    count = layout.sum(-1, dtype=torch.int32).contiguous()
    index = layout.int().argsort(dim=-1, descending=True, stable=True).int().contiguous()
    return torch.zeros_like(count), torch.zeros_like(index), count, index


def layout_of(w: Workload) -> Tensor:
    n = w.length // w.block
    return random_layout(1, w.batch * w.heads, n).view(w.batch, w.heads, n, n)


def flash4(w: Workload) -> Figures:
    from flash_attn.cute import flash_attn_func, flash_attn_varlen_func
    from flash_attn.cute.block_sparsity import BlockSparseTensorsTorch

    qkv = [x.detach().transpose(1, 2).contiguous() for x in inputs(w)]  # tokens come first
    attend = functools.partial(flash_attn_func, causal=True)
    if w.pattern == "window":
        attend = functools.partial(attend, window_size=(WINDOW - 1, 0))
    elif w.pattern == "documents":
        qkv = [x[0] for x in qkv]
        ends = torch.tensor([0, *DOCUMENTS], device="cuda").cumsum(0).int()
        longest = max(DOCUMENTS)
        attend = functools.partial(
            flash_attn_varlen_func,
            cu_seqlens_q=ends,
            cu_seqlens_k=ends,
            max_seqlen_q=longest,
            max_seqlen_k=longest,
            causal=True,
        )
    elif w.pattern == "random":
        by_queries, by_keys = (
            BlockSparseTensorsTorch(*block_lists(layout), block_size=(w.block, w.block))
            for layout in (layout_of(w), layout_of(w).mT)
        )
        attend = functools.partial(
            flash_attn_func, block_sparse_tensors=by_queries, block_sparse_tensors_bwd=by_keys
        )
    return time_both(lambda: attend(*qkv)[0], [x.requires_grad_() for x in qkv])


def small_flex_tiles(block: int) -> dict[str, int]:
    tiles = {f"BLOCK_{tile}": block for tile in ("M", "N", "M1", "N1", "M2", "N2")}
    return tiles | {"num_warps": block // 16, "num_stages": 3}


def allow_small_flex_tiles(block: int) -> contextlib.AbstractContextManager[Any]:
    """Inductor drops backward configurations larger than the block before it reads the options."""
    from torch._inductor.choices import InductorChoices
    from torch._inductor.template_heuristics.triton import FlexBwDConfig

    config = FlexBwDConfig(block, block, block, block, 3, block // 16)
    return mock.patch.object(
        InductorChoices, "get_flex_attention_bwd_configs", lambda *_, **__: [config]
    )


def flex(w: Workload, mode: str | None = None) -> Figures:
    qkv = inputs(w)
    options = None
    if w.pattern == "random":
        mask = BlockMask.from_kv_blocks(*block_lists(layout_of(w)), w.block)
        if w.block < 128:
            options = small_flex_tiles(w.block)
    else:
        mask = create_block_mask(visible(w.pattern), None, None, w.length, w.length)
    compiled = torch.compile(flex_attention, dynamic=False, mode=mode)
    with allow_small_flex_tiles(w.block) if options else contextlib.nullcontext():
        return time_both(lambda: compiled(*qkv, block_mask=mask, kernel_options=options), qkv)


def blksprs_pattern(w: Workload, block: int) -> tuple[Tensor, dict[str, Tensor]]:
    """The layout, and the arguments that mask its partly visible blocks."""
    count, n = w.batch * w.heads, w.length // block
    if w.pattern == "random":
        ratio = w.block // block
        layout = random_layout(1, count, w.length // w.block)
        return layout.repeat_interleave(ratio, 1).repeat_interleave(ratio, 2), {}
    at = torch.arange(w.length, device="cuda")
    tiles = visible(w.pattern)(0, 0, at[:, None], at[None]).view(n, block, n, block).transpose(1, 2)
    some = tiles.any(3).any(2)
    layout = some.repeat(count, 1, 1)
    if w.pattern == "causal":
        return layout, {
            "causal_lengths": torch.full((count,), w.length, device="cuda", dtype=torch.int32)
        }
    partial = some & ~tiles.all(3).all(2)
    return layout, {
        "attention_mask": (~tiles[partial]).repeat(count, 1, 1),
        "sparsity_layout_mask": partial.repeat(count, 1, 1),
    }


def in_blocks(w: Workload, block: int) -> tuple[Tensor, list[Tensor]]:
    """A full layout, and q, k and v on it."""
    full = torch.ones(
        w.batch * w.heads, w.length // block, w.size // block, device="cuda", dtype=torch.bool
    )
    to_sparse = python_blksprs().ops.to_sparse
    return full, [
        to_sparse(x.detach().flatten(0, 1), full, block).requires_grad_() for x in inputs(w)
    ]


def blksprs(w: Workload) -> Figures:
    ops, block = python_blksprs().ops, min(w.block, 64)
    layout, masks = blksprs_pattern(w, block)
    full, (q, k, v) = in_blocks(w, block)
    attend = functools.partial(
        ops.flash_attention, layout_cache={}, sparsity_layout_o=full, **masks
    )
    return time_both(lambda: attend(q, full, k, full, v, full, layout, block), (q, k, v))


def cases() -> dict[str, Case]:
    table: dict[str, Case] = {}
    for name, w in WORKLOADS.items():
        peers = {"flex": functools.partial(flex, w)}
        if w.size <= 128:
            peers["blksprs"] = functools.partial(blksprs, w)
        if w.block >= 64:
            peers["flash4"] = functools.partial(flash4, w)
        if w.block == 128:
            peers["flex-tuned"] = functools.partial(flex, w, "max-autotune-no-cudagraphs")
        if w.pattern == "causal":
            peers["cudnn"] = functools.partial(sdpa, w, SDPBackend.CUDNN_ATTENTION)
            peers["flash2"] = functools.partial(sdpa, w, SDPBackend.FLASH_ATTENTION)
        table.update({f"attention/{name}/{peer}": case for peer, case in peers.items()})
    for name, (w, backend) in SDPA_WORKLOADS.items():
        table[f"attention/{name}"] = functools.partial(sdpa, w, backend)
    return table
