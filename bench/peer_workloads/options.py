"""options/: attention with a bias, relative embeddings, grouped heads, top-k blocks; decoding."""

import contextlib
import functools

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from .attention import Workload, allow_small_flex_tiles, in_blocks, inputs, small_flex_tiles
from .support import Case, Figures, learned, median_ms, python_blksprs, time_both, visible

BLOCK = 64
CAUSAL = Workload(2, 16, 4096, 64, "causal")  # with a bias, or relative embeddings
FARTHEST = 128
GROUPED = Workload(2, 32, 4096, 128, "causal")
KEY_VALUE_HEADS = 8
TOP_K = Workload(1, 16, 16384, 128, "top-k", BLOCK)
KEPT_BLOCKS = 26
DECODE = Workload(1, 32, 32768, 128, "full")


def causal_block_mask(w: Workload) -> BlockMask:
    return create_block_mask(visible("causal"), None, None, w.length, w.length)


def blksprs_terms(relative: bool) -> Figures:
    w, ops = CAUSAL, python_blksprs().ops
    count, n = w.batch * w.heads, w.length // BLOCK
    layout = torch.ones(count, n, n, device="cuda", dtype=torch.bool).tril()
    full, (q, k, v) = in_blocks(w, BLOCK)
    arguments = (q, full, k, full, v, full, layout, BLOCK)
    lengths = torch.full((count,), w.length, device="cuda", dtype=torch.int32)
    options = {"layout_cache": {}, "sparsity_layout_o": full, "causal_lengths": lengths}
    if relative:
        table = learned(count, FARTHEST + 1, w.size)
        at = torch.arange(w.length, device="cuda", dtype=torch.int32).repeat(count, 1)
        return time_both(
            lambda: ops.flash_attention_relative_embedding(
                *arguments, at, at, table, 0, FARTHEST, key_relations_are_unique=True, **options
            ),
            (q, k, v, table),
        )
    bias = learned(int(layout.sum()), BLOCK, BLOCK)
    return time_both(
        lambda: ops.flash_attention(
            *arguments, attention_bias=bias, sparsity_layout_bias=layout, **options
        ),
        (q, k, v, bias),
    )


def flex_bias() -> Figures:
    w = CAUSAL
    qkv, mask = inputs(w), causal_block_mask(w)
    bias = learned(w.batch, w.heads, w.length, w.length)

    def add_bias(score: Tensor, batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return score + bias[batch, head, i, j]

    compiled = torch.compile(flex_attention, dynamic=False)
    return time_both(lambda: compiled(*qkv, score_mod=add_bias, block_mask=mask), [*qkv, bias])


def grouped_inputs(w: Workload, queries: int) -> list[Tensor]:
    keys = [learned(w.batch, KEY_VALUE_HEADS, w.length, w.size) for _ in range(2)]
    return [learned(w.batch, w.heads, queries, w.size), *keys]


def flex_grouped(mode: str | None) -> Figures:
    qkv, mask = grouped_inputs(GROUPED, GROUPED.length), causal_block_mask(GROUPED)
    compiled = torch.compile(flex_attention, dynamic=False, mode=mode)
    return time_both(lambda: compiled(*qkv, block_mask=mask, enable_gqa=True), qkv)


def cudnn_grouped() -> Figures:
    qkv = grouped_inputs(GROUPED, GROUPED.length)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return time_both(
            lambda: F.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True), qkv
        )


def flex_top_k() -> Figures:
    w = TOP_K
    qkv, n = inputs(w), w.length // BLOCK
    scores = torch.randn(w.batch, w.heads, n, n, device="cuda")
    count = torch.full((w.batch, w.heads, n), KEPT_BLOCKS, device="cuda", dtype=torch.int32)

    def attend() -> Tensor:
        index = F.pad(scores.topk(KEPT_BLOCKS, sorted=False).indices.int(), (0, n - KEPT_BLOCKS))
        mask = BlockMask.from_kv_blocks(
            torch.zeros_like(count),
            torch.zeros_like(index),
            count,
            index,
            BLOCK,
            compute_q_blocks=torch.is_grad_enabled(),
        )
        return flex_attention(*qkv, block_mask=mask, kernel_options=small_flex_tiles(BLOCK))

    with allow_small_flex_tiles(BLOCK):
        return time_both(torch.compile(attend, dynamic=False), qkv)


def decode(backend: SDPBackend | None) -> Figures:
    qkv = grouped_inputs(DECODE, 1)
    with torch.no_grad(), sdpa_kernel(backend) if backend else contextlib.nullcontext():
        return {"fwd_ms": median_ms(lambda: F.scaled_dot_product_attention(*qkv, enable_gqa=True))}


def cases() -> dict[str, Case]:
    return {
        "options/bias/blksprs": functools.partial(blksprs_terms, relative=False),
        "options/bias/flex": flex_bias,
        "options/relative/blksprs": functools.partial(blksprs_terms, relative=True),
        "options/grouped/flex": functools.partial(flex_grouped, None),
        "options/grouped/flex-tuned": functools.partial(flex_grouped, "max-autotune-no-cudagraphs"),
        "options/grouped/cudnn": cudnn_grouped,
        "options/top-k/flex": flex_top_k,
        "options/decode/sdpa": functools.partial(decode, None),
        "options/decode/flash2": functools.partial(decode, SDPBackend.FLASH_ATTENTION),
        "options/decode/cudnn": functools.partial(decode, SDPBackend.CUDNN_ATTENTION),
    }
