"""train/: PyTorch, eager, compiled, and compiled with CUDA graphs."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from .support import Case, Figures, visible

VOCABULARY = 65
LLAMA_CONTEXT = 2048

Loss = Callable[[Tensor, Tensor], Tensor]


class GptShape(NamedTuple):
    layers: int
    heads: int
    width: int
    context: int


class LlamaShape(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int


SMOLLM2 = LlamaShape(30, 576, 1536, 9, 3, 49152)
LLAMA_1B = LlamaShape(16, 2048, 8192, 32, 8, 128256)


def gpt(shape: GptShape, attend: Callable[..., Tensor], device: str) -> tuple[nn.Module, Loss]:
    """The model's parameters, and its loss: under bf16 autocast on CUDA."""
    layers, heads, width, context = shape
    linear = functools.partial(nn.Linear, bias=False)
    norm = functools.partial(nn.LayerNorm, width, bias=False)
    blocks = nn.ModuleList(
        nn.ModuleList(
            [
                norm(),
                linear(width, 3 * width),
                linear(width, width),
                norm(),
                linear(width, 4 * width),
                linear(4 * width, width),
            ]
        )
        for _ in range(layers)
    )
    token, position, last = nn.Embedding(VOCABULARY, width), nn.Embedding(context, width), norm()

    def loss(ids: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            x = token(ids) + position.weight
            for norm1, project, mix, norm2, up, down in blocks:
                q, k, v = project(norm1(x)).view(*ids.shape, 3, heads, -1).permute(2, 0, 3, 1, 4)
                x = x + mix(attend(q, k, v).transpose(1, 2).flatten(2))
                x = x + down(F.gelu(up(norm2(x))))
            return F.cross_entropy(F.linear(last(x), token.weight).flatten(0, 1), targets.flatten())

    return nn.ModuleList([blocks, token, position, last]).to(device), loss


def llama(shape: LlamaShape) -> tuple[nn.Module, Loss]:
    """The same for a Llama whose embeddings also give the logits."""
    layers, width, hidden, heads, kv_heads, vocabulary = shape
    size = width // heads
    linear = functools.partial(nn.Linear, bias=False, device="cuda")
    norm = functools.partial(nn.RMSNorm, width, 1e-5)
    blocks = nn.ModuleList(
        nn.ModuleList(
            [
                norm(),
                linear(width, (heads + 2 * kv_heads) * size),
                linear(width, width),
                norm(),
                linear(width, 2 * hidden),
                linear(hidden, width),
            ]
        )
        for _ in range(layers)
    )
    token, last = nn.Embedding(vocabulary, width, device="cuda"), norm()
    nn.init.normal_(token.weight, std=0.02)
    angles = torch.arange(LLAMA_CONTEXT)[:, None] * 1e4 ** (torch.arange(0, size, 2) / -size)
    cos, sin = angles.cos().cuda(), angles.sin().cuda()

    def rotary(x: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)

    def loss(ids: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            x = token(ids)
            for norm1, project, mix, norm2, gate_and_up, down in blocks:
                qkv = project(norm1(x)).view(*ids.shape, -1, size).transpose(1, 2)
                q, k, v = qkv.split([heads, kv_heads, kv_heads], 1)
                mixed = F.scaled_dot_product_attention(
                    rotary(q), rotary(k), v, is_causal=True, enable_gqa=True
                )
                x = x + mix(mixed.transpose(1, 2).flatten(2))
                gate, up = gate_and_up(norm2(x)).chunk(2, -1)
                x = x + down(F.silu(gate) * up)
            return F.cross_entropy(F.linear(last(x), token.weight).flatten(0, 1), targets.flatten())

    return nn.ModuleList([blocks, token, last]).cuda(), loss


def trainer(
    model: nn.Module,
    loss: Loss,
    batch: tuple[int, int],
    fused: bool = True,
    vocabulary: int = VOCABULARY,
) -> Callable[[int], None]:
    """Makes a number of steps on one random batch."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=fused)
    ids, targets = torch.randint(vocabulary, (2, *batch), device=next(model.parameters()).device)

    def steps(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            loss(ids, targets).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

    return steps


def train(batch: int, context: int, window: int, peer: str) -> Figures:
    attend = functools.partial(F.scaled_dot_product_attention, is_causal=True)
    if window:
        mask = create_block_mask(visible("window", window), None, None, context, context)
        flex = torch.compile(flex_attention) if peer == "eager" else flex_attention
        attend = functools.partial(flex, block_mask=mask)
    model, loss = gpt(GptShape(6, 6, 384, context), attend, "cuda")
    return time_steps(model, loss, (batch, context), peer, VOCABULARY, 20)


def train_llama(shape: LlamaShape, in_a_row: int, peer: str) -> Figures:
    return time_steps(*llama(shape), (8, LLAMA_CONTEXT), peer, shape.vocabulary, in_a_row)


def time_steps(
    model: nn.Module, loss: Loss, batch: tuple[int, int], peer: str, vocabulary: int, in_a_row: int
) -> Figures:
    from triton.testing import do_bench  # which PyTorch for the CPU lacks

    if peer != "eager":
        loss = torch.compile(loss, mode="reduce-overhead" if peer == "graphs" else None)
    steps = trainer(model, loss, batch, vocabulary=vocabulary)
    steps(5)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    steps(3)
    peak_mib = torch.cuda.max_memory_reserved() >> 20
    total_ms = do_bench(lambda: steps(in_a_row), warmup=1, rep=1500, return_mode="median")
    return {"step_ms": total_ms / in_a_row, "peak_mib": peak_mib}


def cases() -> dict[str, Case]:
    table: dict[str, Case] = {}
    for peer in ("eager", "compile", "graphs"):
        table[f"train/short/{peer}"] = functools.partial(train, 64, 256, 0, peer)
        table[f"train/long/{peer}"] = functools.partial(train, 2, 8192, 512, peer)
        table[f"train/own-llama/{peer}"] = functools.partial(train_llama, SMOLLM2, 4, peer)
        table[f"train/llama-1b/{peer}"] = functools.partial(train_llama, LLAMA_1B, 1, peer)
    return table
