"""train/: PyTorch, eager, compiled, and compiled with CUDA graphs."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from triton.testing import do_bench

from .support import Case, Figures, visible

LAYERS, HEADS, WIDTH, VOCABULARY = 6, 6, 384, 65
STEPS = 20


def gpt(
    context: int, attend: Callable[..., Tensor]
) -> tuple[nn.Module, Callable[[Tensor, Tensor], Tensor]]:
    """The model's parameters, and its loss."""
    linear = functools.partial(nn.Linear, bias=False)
    norm = functools.partial(nn.LayerNorm, WIDTH, bias=False)
    blocks = nn.ModuleList(
        nn.ModuleList(
            [
                norm(),
                linear(WIDTH, 3 * WIDTH),
                linear(WIDTH, WIDTH),
                norm(),
                linear(WIDTH, 4 * WIDTH),
                linear(4 * WIDTH, WIDTH),
            ]
        )
        for _ in range(LAYERS)
    )
    token, position, last = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(context, WIDTH), norm()

    def loss(ids: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            x = token(ids) + position.weight
            for norm1, project, mix, norm2, up, down in blocks:
                q, k, v = project(norm1(x)).view(*ids.shape, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
                x = x + mix(attend(q, k, v).transpose(1, 2).flatten(2))
                x = x + down(F.gelu(up(norm2(x))))
            return F.cross_entropy(F.linear(last(x), token.weight).flatten(0, 1), targets.flatten())

    return nn.ModuleList([blocks, token, position, last]).cuda(), loss


def train(batch: int, context: int, window: int, peer: str) -> Figures:
    attend = functools.partial(F.scaled_dot_product_attention, is_causal=True)
    if window:
        mask = create_block_mask(visible("window", window), None, None, context, context)
        flex = torch.compile(flex_attention) if peer == "eager" else flex_attention
        attend = functools.partial(flex, block_mask=mask)
    model, loss = gpt(context, attend)
    if peer != "eager":
        loss = torch.compile(loss, mode="reduce-overhead" if peer == "graphs" else None)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
    ids, targets = torch.randint(VOCABULARY, (2, batch, context), device="cuda")

    def steps(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            loss(ids, targets).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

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
