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
STEPS = 20

Loss = Callable[[Tensor, Tensor], Tensor]


class GptShape(NamedTuple):
    layers: int
    heads: int
    width: int
    context: int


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


def trainer(
    model: nn.Module, loss: Loss, batch: tuple[int, int], fused: bool = True
) -> Callable[[int], None]:
    """Makes a number of steps on one random batch."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=fused)
    ids, targets = torch.randint(VOCABULARY, (2, *batch), device=next(model.parameters()).device)

    def steps(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            loss(ids, targets).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

    return steps


def train(batch: int, context: int, window: int, peer: str) -> Figures:
    from triton.testing import do_bench  # which PyTorch for the CPU lacks

    attend = functools.partial(F.scaled_dot_product_attention, is_causal=True)
    if window:
        mask = create_block_mask(visible("window", window), None, None, context, context)
        flex = torch.compile(flex_attention) if peer == "eager" else flex_attention
        attend = functools.partial(flex, block_mask=mask)
    model, loss = gpt(GptShape(6, 6, 384, context), attend, "cuda")
    if peer != "eager":
        loss = torch.compile(loss, mode="reduce-overhead" if peer == "graphs" else None)
    steps = trainer(model, loss, (batch, context))
    steps(5)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    steps(3)
    peak_mib = torch.cuda.max_memory_reserved() >> 20
    total_ms = do_bench(lambda: steps(STEPS), warmup=1, rep=400, return_mode="median")
    return {"step_ms": total_ms / STEPS, "peak_mib": peak_mib}


def cases() -> dict[str, Case]:
    table: dict[str, Case] = {}
    for peer in ("eager", "compile", "graphs"):
        table[f"train/short/{peer}"] = functools.partial(train, 64, 256, 0, peer)
        table[f"train/long/{peer}"] = functools.partial(train, 2, 8192, 512, peer)
    return table
