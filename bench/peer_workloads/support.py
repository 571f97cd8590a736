"""Inputs and timing that the workloads share."""

import gc
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Figures = dict[str, float | str]
Case = Callable[[], Figures]
MaskFunction = Callable[[Any, Any, Tensor, Tensor], Tensor]  # batch, head, query, key

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "f64": torch.float64}
BF16 = {"device": "cuda", "dtype": torch.bfloat16}
DOCUMENTS = [3000, 500, 1700, 4100, 900, 2300, 184, 3700]
WINDOW = 1024


def learned(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=True)


def random_layout(seed: int, batch: int, n: int, percent: int = 10) -> Tensor:
    """The grid of RandomBlocks in support.hpp."""
    z = np.arange(batch * n * n, dtype=np.uint64) + np.uint64(seed << 40)
    z += np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    present = (z % np.uint64(100) < percent).reshape(batch, n, n) | np.eye(n, dtype=bool)
    return torch.from_numpy(present).cuda()


def visible(pattern: str, window: int = WINDOW) -> MaskFunction:
    if pattern == "causal":
        return lambda b, h, q, k: k <= q
    if pattern == "window":
        return lambda b, h, q, k: (k <= q) & (q - k < window)
    document = torch.repeat_interleave(torch.tensor(DOCUMENTS)).cuda()
    return lambda b, h, q, k: (k <= q) & (document[q] == document[k])


def median_ms(call: Callable[[], object], rounds: int = 21, spin_ms: float = 5) -> float:
    """Device time from a cold L2. A spin before each call lets the host run ahead."""
    for _ in range(3):
        call()
    flush = torch.empty(256 << 20, device="cuda", dtype=torch.int8)
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(rounds)]
    for start, end in events:
        torch.cuda._sleep(round(spin_ms * 2e6))
        flush.zero_()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(float(start.elapsed_time(end)) for start, end in events)


def time_both(forward: Callable[[], Tensor], inputs: Sequence[Tensor]) -> Figures:
    with torch.no_grad():
        figures: Figures = {"fwd_ms": median_ms(forward)}
    try:
        grad = torch.randn_like(forward())
        figures["fwd_bwd_ms"] = median_ms(lambda: torch.autograd.grad(forward(), inputs, grad))
    except Exception as error:
        figures["error"] = describe(error)
    return figures


def measure(case: Case) -> Figures:
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    try:
        figures = case()
    except Exception as error:  # a peer that cannot run a workload is itself a result
        return {"error": describe(error)}
    return {key: round(x, 4) if isinstance(x, float) else x for key, x in figures.items()}


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"[:200]


def python_blksprs() -> Any:
    import blksprs

    blksprs.utils.disable_validation()
    return blksprs
