"""moe/: PyTorch's grouped products, with the steps between them compiled."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .support import Case, Figures, learned, time_both

TOKENS, WIDTH, EXPERTS, HIDDEN, CHOSEN = 16384, 2048, 64, 1024, 8

Move = Callable[[Tensor], Tensor]


class Moved(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """Spreading tokens and summing them are each other's gradient, so neither needs atomic sums."""

    @staticmethod
    def forward(context: Any, x: Tensor, there: Move, back: Move) -> Tensor:
        context.back = back
        return there(x.detach())

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return context.back(grad.contiguous()), None, None


def gated(h: Tensor, gates: Tensor) -> Tensor:
    gate, up = h.chunk(2, -1)
    return F.silu(gate) * up * gates[:, None].to(h.dtype)


def dropless() -> Figures:
    x = learned(TOKENS, WIDTH)
    up, down = learned(EXPERTS, 2 * HIDDEN, WIDTH), learned(EXPERTS, WIDTH, HIDDEN)
    with torch.no_grad():
        up *= WIDTH**-0.5
        down *= HIDDEN**-0.5
    logits, chosen = torch.randn(TOKENS, EXPERTS, device="cuda").topk(CHOSEN)
    gates = logits.softmax(-1).requires_grad_()
    slots = torch.arange(TOKENS * CHOSEN, device="cuda")
    experts = torch.arange(EXPERTS, device="cuda", dtype=torch.int16)

    spread = torch.compile(lambda x, tokens: x[tokens], dynamic=False)
    summed = torch.compile(lambda y, rows: y[rows].view(TOKENS, CHOSEN, -1).sum(1), dynamic=False)
    swiglu = torch.compile(gated, dynamic=False)

    def forward() -> Tensor:
        owners, order = chosen.flatten().short().sort(stable=True)
        ends = torch.searchsorted(owners, experts, right=True, out_int32=True)
        tokens, rows = order // CHOSEN, torch.empty_like(order).scatter_(0, order, slots)
        moves: tuple[Move, Move] = (lambda t: spread(t, tokens), lambda t: summed(t, rows))
        h = torch._grouped_mm(Moved.apply(x, *moves), up.mT, offs=ends)
        y = torch._grouped_mm(swiglu(h, gates.flatten().index_select(0, order)), down.mT, offs=ends)
        return Moved.apply(y, *moves[::-1])

    return time_both(forward, [x, up, down, gates])


def cases() -> dict[str, Case]:
    return {"moe/dropless/grouped": dropless}
