"""The dense ops, against eager PyTorch. time_dense_calls.cpp has our side of each."""

import functools
import math
import random
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from peer_workloads.support import TYPES, median_ms
from torch import Tensor

from . import Times

MOST_RATIO = 1.5


class Call(NamedTuple):
    op: str
    second: str  # what the other operand is
    dtype: str
    memory: str
    dim: int
    count: int  # type: ignore[assignment]
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return " ".join(str(field) for field in (*self[:-1], *self.shape))


class Operands:
    def __init__(self, call: Call) -> None:
        self.dim, self.count = call.dim, call.count
        normal = functools.partial(torch.randn, device="cuda", dtype=TYPES[call.dtype])
        below = functools.partial(torch.randint, device="cuda")
        x = normal(call.shape)
        if call.memory == "transposed":
            x = x.mT.contiguous().mT
        if call.memory == "misaligned":
            x = normal(x.numel() + 1)[1:].view(call.shape)
        self.x = x.requires_grad_()
        seconds: dict[str, Callable[[], Tensor]] = {
            "none": lambda: below(1, ()),
            "same": lambda: normal(x.shape),
            "row": lambda: normal(x.size(-1)),
            "column": lambda: normal(*x.shape[:-1], 1),
            "weight": lambda: normal(call.count, x.size(-1)),
            "targets": lambda: below(x.size(-1), x.shape[:-1]),
            "ids": lambda: below(call.count, (x.numel(),)),
            "entries": lambda: below(x.size(call.dim), (call.count,)),
            "places": lambda: below(x.size(call.dim), self.source().shape),
        }
        self.y = seconds[call.second]()
        self.y.requires_grad_(self.y.is_floating_point())

    def source(self) -> Tensor:
        return self.x.detach().narrow(self.dim, 0, self.count)


OPS: dict[str, tuple[str, Callable[[Operands], Tensor]]] = {
    "negate": ("none", lambda c: -c.x),
    "abs": ("none", lambda c: c.x.abs()),
    "exp": ("none", lambda c: c.x.exp()),
    "log": ("none", lambda c: c.x.log()),
    "sqrt": ("none", lambda c: c.x.sqrt()),
    "rsqrt": ("none", lambda c: c.x.rsqrt()),
    "sin": ("none", lambda c: c.x.sin()),
    "cos": ("none", lambda c: c.x.cos()),
    "tanh": ("none", lambda c: c.x.tanh()),
    "sigmoid": ("none", lambda c: c.x.sigmoid()),
    "relu": ("none", lambda c: c.x.relu()),
    "gelu": ("none", lambda c: F.gelu(c.x)),
    "gelu_tanh": ("none", lambda c: F.gelu(c.x, approximate="tanh")),
    "silu": ("none", lambda c: F.silu(c.x)),
    "erf": ("none", lambda c: c.x.erf()),
    "log1p": ("none", lambda c: c.x.log1p()),
    "expm1": ("none", lambda c: c.x.expm1()),
    "softplus": ("none", lambda c: F.softplus(c.x)),
    "floor": ("none", lambda c: c.x.floor()),
    "ceil": ("none", lambda c: c.x.ceil()),
    "round": ("none", lambda c: c.x.round()),
    "add": ("same", lambda c: c.x + c.y),
    "subtract": ("column", lambda c: c.x - c.y),
    "multiply": ("row", lambda c: c.x * c.y),
    "divide": ("same", lambda c: c.x / c.y),
    "scale": ("none", lambda c: c.x * 0.5),
    "square": ("none", lambda c: c.x**2),
    "pow": ("same", lambda c: c.x**c.y),
    "maximum": ("same", lambda c: c.x.maximum(c.y)),
    "clamp": ("none", lambda c: c.x.clamp(-1, 1)),
    "less": ("same", lambda c: c.x < c.y),
    "where": ("same", lambda c: c.x.where(c.x > 0, c.y)),
    "cast": (
        "none",
        lambda c: c.x.to(torch.bfloat16 if c.x.dtype == torch.float32 else torch.float32),
    ),
    "clone": ("none", lambda c: c.x.clone(memory_format=torch.contiguous_format)),
    "dropout": ("none", lambda c: F.dropout(c.x, 0.1)),
    "sum_all": ("none", lambda c: c.x.sum()),
    "max_all": ("none", lambda c: c.x.max()),
    "sum": ("none", lambda c: c.x.sum(c.dim)),
    "mean": ("none", lambda c: c.x.mean(c.dim)),
    "amax": ("none", lambda c: c.x.amax(c.dim)),
    "argmax": ("none", lambda c: c.x.argmax(c.dim)),
    "var": ("none", lambda c: c.x.var(c.dim)),
    "logsumexp": ("none", lambda c: c.x.logsumexp(c.dim)),
    "softmax": ("none", lambda c: c.x.softmax(c.dim)),
    "log_softmax": ("none", lambda c: c.x.log_softmax(c.dim)),
    "cumsum": ("none", lambda c: c.x.cumsum(c.dim)),
    "flip": ("none", lambda c: c.x.flip(c.dim)),
    "argsort": ("none", lambda c: c.x.argsort(dim=c.dim, stable=True)),
    "topk": ("none", lambda c: c.x.topk(c.count, c.dim).values),
    "layer_norm": ("row", lambda c: F.layer_norm(c.x, c.y.shape, c.y)),
    "rms_norm": ("row", lambda c: F.rms_norm(c.x, c.y.shape, c.y)),
    "cross_entropy": ("targets", lambda c: F.cross_entropy(c.x.flatten(0, -2), c.y.flatten())),
    "multinomial": ("none", lambda c: c.x.abs().flatten(0, -2).multinomial(1)),
    "bincount": ("ids", lambda c: c.y.bincount()),
    "index_select": ("entries", lambda c: c.x.index_select(c.dim, c.y)),
    "embedding": ("entries", lambda c: F.embedding(c.y, c.x)),
    "index_add": ("entries", lambda c: c.x.index_add(c.dim, c.y, c.source())),
    "gather": ("places", lambda c: c.x.gather(c.dim, c.y)),
    "scatter": ("places", lambda c: c.x.scatter(c.dim, c.y, c.source())),
    "scatter_add": ("places", lambda c: c.x.scatter_add(c.dim, c.y, c.source())),
    "cat": ("same", lambda c: torch.cat([c.x, c.y], c.dim)),
    "rejoin": ("none", lambda c: torch.cat(c.x.chunk(c.count, c.dim), c.dim)),
    "pad": ("none", lambda c: F.pad(c.x, (c.count, 1))),
    "roll": ("none", lambda c: c.x.roll(c.count, c.dim)),
    "tril": ("none", lambda c: c.x.tril()),
    "linear": ("weight", lambda c: F.linear(c.x, c.y)),
}
# Those that work along an axis have more cases, and are drawn more often.
DRAWN = [*OPS, *list(OPS)[list(OPS).index("sum_all") :] * 2]


def random_call(dice: random.Random) -> Call:
    def extent(least: float, most: float) -> int:
        drawn = 2 ** dice.uniform(math.log2(least), math.log2(max(most, least)))
        return round(drawn) if dice.random() < 0.5 else 2 ** round(math.log2(drawn))

    op = dice.choice(DRAWN)
    total = extent(2**16, 2**24 if op == "argsort" else 2**26)
    width = dice.choice([extent(2, 2**13), extent(64, 2**13), 50257, extent(2**13, total)])
    rows = max(total // width, 1)
    middle = extent(1, rows) if op != "embedding" and dice.random() < 0.3 else 0
    shape = (max(rows // middle, 1), middle, width) if middle else (rows, width)
    dim = 0 if op == "embedding" else dice.choice([-1, -1, *range(len(shape))])
    count = min(extent(1, 512 if op == "rejoin" else 4096), shape[dim])
    if op == "linear":
        shape, count = (
            (extent(256, 8192), extent(256, 4096)),
            dice.choice([extent(256, 8192), 50257]),
        )
    return Call(
        op,
        OPS[op][0],
        dice.choice(["bf16"] * 4 + ["f32"] * 3 + ["f16"]),
        dice.choice(["contiguous"] * 4 + ["transposed", "misaligned"]),
        -1 if op == "linear" else dim,
        count,
        shape,
    )


def pytorch_times(calls: list[Call]) -> list[Times]:
    def times(call: Call) -> Times:
        operands = Operands(call)
        forward = functools.partial(OPS[call.op][1], operands)

        def with_backward(dout: Tensor) -> None:
            operands.x.grad = operands.y.grad = None
            torch.autograd.backward(forward(), dout)

        steps: list[Callable[[], object]] = [torch.no_grad()(forward)]
        if (result := forward()).requires_grad:
            steps.append(functools.partial(with_backward, result.detach()))
        return [median_ms(step, rounds=5, spin_ms=1.5) for step in steps]

    return [times(call) for call in calls]
