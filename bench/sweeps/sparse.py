"""Sparse ops, against PyTorch's dense ones of the same extents."""

import random
from collections.abc import Callable
from typing import NamedTuple

import torch
from peer_workloads.support import TYPES, median_ms

from . import Times

MOST_RATIO = 1.3
# Whether the result and each factor is sparse or dense.
PRODUCTS = ["dsd", "dds", "sdd"] * 2 + ["sss"]
OTHERS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "softmax": lambda x: x.softmax(-1),
    "rms_norm": lambda x: torch.nn.functional.rms_norm(x, x.shape[-1:]),
    "row_sum": lambda x: x.sum(-1, keepdim=True),
    "transpose": lambda x: x.mT.contiguous(),
    "scale": lambda x: x * 3,
}


class Call(NamedTuple):
    op: str
    home: str  # where the layouts are made
    dtype: str
    block: int
    density: float
    rows: int
    depth: int
    cols: int

    def __str__(self) -> str:
        return " ".join(str(field) for field in self)


def random_call(dice: random.Random) -> Call:
    def extent() -> int:
        return dice.choice([2048, 4096, 8192, 8 * round(2 ** dice.uniform(8, 10))])

    return Call(
        dice.choice(PRODUCTS * 2 + list(OTHERS)),
        dice.choice(["cpu", "cuda"]),
        dice.choice(["bf16"] * 4 + ["f32"] * 2 + ["f16", "f64"]),
        dice.choice([1, 2, 4, 8, 16, 16, 32, 32, 64, 64, 128]),
        dice.choice(
            [1, 0.5, round(10 ** dice.uniform(-2.5, 0), 3), round(dice.uniform(0.1, 1), 2)]
        ),
        extent(),
        extent(),
        extent(),
    )


def pytorch_times(calls: list[Call]) -> list[Times]:
    def times(call: Call) -> Times:
        a, b, dout = (
            torch.randn(shape, device="cuda", dtype=TYPES[call.dtype])
            for shape in ((call.rows, call.depth), (call.depth, call.cols), (call.rows, call.cols))
        )
        steps: list[Callable[[], object]]
        if op := OTHERS.get(call.op):
            dy = op(a.requires_grad_()).detach()
            steps = [lambda: op(a.detach()), lambda: torch.autograd.grad(op(a), a, dy)]
        else:
            steps = [lambda: a @ b, lambda: (a @ b, dout @ b.mT, a.mT @ dout)]
        return [median_ms(step, rounds=5, spin_ms=1.5) for step in steps]

    return [times(call) for call in calls]
