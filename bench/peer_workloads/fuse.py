"""fuse/: the same functions under torch.compile, by default and with its autotuning."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from .support import Case, Figures, learned, time_both

ROWS, WIDTH = 16384, 4096
MODES = {"compile": None, "autotuned": "max-autotune-no-cudagraphs"}


def chain(a: Tensor, b: Tensor) -> Tensor:
    return a * torch.sigmoid(1.702 * a) * (b.clamp(-7, 7) + 1)


def norm(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    s = x.float() + y
    return (s * torch.rsqrt((s * s).mean(-1, keepdim=True) + 1e-6) * (1 + weight)).to(x.dtype)


def fused(function: Callable[..., Tensor], mode: str | None) -> Figures:
    inputs = [learned(ROWS, WIDTH), learned(ROWS, WIDTH)] + [learned(WIDTH)] * (function is norm)
    return time_both(functools.partial(torch.compile(function, mode=mode), *inputs), inputs)


def cases() -> dict[str, Case]:
    functions: list[Callable[..., Tensor]] = [chain, norm]
    return {
        f"fuse/{function.__name__}/{peer}": functools.partial(fused, function, mode)
        for function in functions
        for peer, mode in MODES.items()
    }
