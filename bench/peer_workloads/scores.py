"""scores/: a user's score or mask, in FlexAttention."""

import functools
import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

from .attention import WORKLOADS, inputs
from .options import causal_block_mask
from .support import Case, Figures, time_both

SHAPE = WORKLOADS["causal-d128"]
ScoreFunction = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
Score = tuple[ScoreFunction, list[Tensor]]  # and what it learns


def alibi() -> Score:
    slopes = torch.exp2(-8 * torch.arange(1, SHAPE.heads + 1, device="cuda") / SHAPE.heads)
    return lambda score, b, h, q, k: score - slopes[h] * (q - k), []


def soft_cap() -> Score:
    return lambda score, b, h, q, k: 50 * torch.tanh(score / 50), []


def forgetting() -> Score:
    gates = torch.randn(SHAPE.batch, SHAPE.heads, SHAPE.length, device="cuda")
    # Flex cannot differentiate a tensor that is indexed twice.
    of_query, of_key = (F.logsigmoid(gates + 5).cumsum(-1).requires_grad_() for _ in range(2))
    return lambda score, b, h, q, k: score + of_query[b, h, q] - of_key[b, h, k], [of_query, of_key]


def buckets() -> Score:
    table = torch.randn(SHAPE.heads, 32, device="cuda", requires_grad=True)

    def add_bucket(score: Tensor, b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
        distance = (q - k).clamp(min=0)
        far = 16 + (torch.log(distance.clamp(min=16) / 16) / math.log(8) * 16).int()
        return score + table[h, torch.where(distance < 16, distance, far.clamp(max=31))]

    return add_bucket, [table]


def flex_score(make: Callable[[], Score]) -> Figures:
    qkv, mask, (score, tables) = inputs(SHAPE), causal_block_mask(SHAPE), make()
    compiled = torch.compile(flex_attention, dynamic=False)
    return time_both(lambda: compiled(*qkv, score_mod=score, block_mask=mask), [*qkv, *tables])


def flex_sinks() -> Figures:
    qkv, mask = inputs(SHAPE), causal_block_mask(SHAPE)
    sinks = torch.randn(SHAPE.heads, 1, device="cuda", requires_grad=True)

    def attend() -> Tensor:
        out, aux = flex_attention(*qkv, block_mask=mask, return_aux=AuxRequest(lse=True))
        return (out * torch.sigmoid(aux.lse - sinks).unsqueeze(-1)).to(out.dtype)

    return time_both(torch.compile(attend, dynamic=False), [*qkv, sinks])


def flex_mask() -> Figures:
    qkv, length = inputs(SHAPE), SHAPE.length
    ids = (torch.arange(length, device="cuda", dtype=torch.int32) // 1024).repeat(SHAPE.batch, 1)

    def sees(b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
        return (k <= q) & (ids[b, q] == ids[b, k])

    # Flex keeps its mask, which favours it: compiling create_block_mask for this takes minutes.
    mask = create_block_mask(sees, SHAPE.batch, None, length, length)
    compiled = torch.compile(flex_attention, dynamic=False)
    return time_both(lambda: compiled(*qkv, block_mask=mask), qkv)


def cases() -> dict[str, Case]:
    scores = {"alibi": alibi, "soft-cap": soft_cap, "forgetting": forgetting, "buckets": buckets}
    return {
        **{f"scores/{name}/flex": functools.partial(flex_score, f) for name, f in scores.items()},
        "scores/sinks/flex": flex_sinks,
        "scores/mask/flex": flex_mask,
    }
