"""Attention, against the fastest of SDPA's back ends."""

import contextlib
import math
import multiprocessing
import random
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier, Lock
from typing import NamedTuple

import torch
import torch.nn.functional as F
from peer_workloads.support import TYPES, median_ms
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right

from . import PROCESSES, Times

MOST_DECODED_QUERIES = 16
FUSED = (SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION)
# So that no call takes long, and the unfused back end has room for its scores.
MOST_PAIRS = {"bf16": 2**29, "f16": 2**29, "f32": 2**27, "f64": 2**25}
# Beyond this the unfused back end is tried only where no other takes the call.
MOST_UNFUSED_PAIRS = 2**25

MOST_RATIO = 1.5


class Call(NamedTuple):
    dtype: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    size: int
    value_size: int
    order: str  # the outer axis in memory: heads or tokens
    pattern: str
    option: str

    def __str__(self) -> str:
        return " ".join(str(field) for field in self)


def random_call(dice: random.Random) -> Call:
    def length(least: int, most: int) -> int:
        drawn = 2 ** dice.uniform(math.log2(least), math.log2(most))
        return round(drawn) if dice.random() < 0.6 else 2 ** round(math.log2(drawn))

    while True:
        kv_heads = dice.choice([1, 2, 4, 8, 12, 16])
        size = dice.choice([32, 40, 64, 64, 64, 72, 80, 96, 112, 128, 128, 128, 160, 192, 256])
        decodes = dice.random() < 0.2
        keys = length(512, 32768) if decodes else length(64, 8192)
        queries = dice.choice([1, 1, 1, 4, 16] if decodes else [keys] * 4 + [length(32, 4096)])
        call = Call(
            dice.choice(["bf16"] * 5 + ["f16"] * 2 + ["f32"] * 2 + ["f64"]),
            dice.choice([1, 1, 2, 3, 8, 32]),
            kv_heads * dice.choice([1, 1, 1, 2, 4, 7, 8]),
            kv_heads,
            queries,
            keys,
            size,
            size if dice.random() < 0.85 else dice.choice([32, 64, 128]),
            dice.choice(["heads", "tokens"]),
            dice.choice(["causal", "full"] if queries <= keys else ["full"]),
            dice.choice(
                ["none"] * 6 + ["key-bias", "bias"] + ["none" if decodes else "dropout"] * 2
            ),
        )
        rows = call.batch * call.heads * keys
        if rows * queries <= MOST_PAIRS[call.dtype] and rows * size <= 2**28:
            return call


def pytorch_steps(call: Call, backend: SDPBackend) -> list[Callable[[], object]]:
    """They raise a RuntimeError if the back end cannot take the call."""

    def normal(*shape: int) -> Tensor:
        return torch.randn(*shape, device="cuda", dtype=TYPES[call.dtype])

    def heads_of(count: int, length: int, size: int) -> Tensor:
        if call.order == "heads":
            return normal(call.batch, count, length, size).requires_grad_()
        return normal(call.batch, length, count, size).transpose(1, 2).requires_grad_()

    q = heads_of(call.heads, call.queries, call.size)
    k = heads_of(call.kv_heads, call.keys, call.size)
    v = heads_of(call.kv_heads, call.keys, call.value_size)
    shapes = {"key-bias": (call.batch, 1, 1), "bias": (1, call.heads, call.queries)}
    mask = normal(*shapes[call.option], call.keys) if call.option in shapes else None
    is_causal = call.pattern == "causal" and call.queries > 1
    if is_causal and mask is not None:
        hidden = torch.ones(call.queries, call.keys, device="cuda", dtype=torch.bool)
        mask = torch.where(hidden.triu(call.keys - call.queries + 1), -math.inf, mask)
    elif is_causal and call.queries < call.keys:
        mask = causal_lower_right(call.queries, call.keys)
    # This back end takes no grouped heads, so it pays for repeating them.
    repeats = call.heads // call.kv_heads if backend == SDPBackend.EFFICIENT_ATTENTION else 1

    def forward() -> Tensor:
        keys, values = (x.repeat_interleave(repeats, 1) if repeats > 1 else x for x in (k, v))
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(
                q,
                keys,
                values,
                attn_mask=mask,
                dropout_p=0.1 if call.option == "dropout" else 0.0,
                is_causal=is_causal and mask is None,
                enable_gqa=keys.size(1) < call.heads,
            )

    if call.queries <= MOST_DECODED_QUERIES:
        return [torch.no_grad()(forward)]
    dout = heads_of(call.heads, call.queries, call.value_size).detach()
    return [torch.no_grad()(forward), lambda: torch.autograd.grad(forward(), (q, k, v), dout)]


def fastest_times(call: Call) -> Times:
    def times(backend: SDPBackend) -> Times:
        steps = pytorch_steps(call, backend)
        return [median_ms(step, rounds=5, spin_ms=1.5) for step in steps]

    found = []
    for backend in FUSED:
        with contextlib.suppress(RuntimeError):
            found.append(times(backend))
    if not found or call.batch * call.heads * call.queries * call.keys <= MOST_UNFUSED_PAIRS:
        found.append(times(SDPBackend.MATH))
    return [min(part) for part in zip(*found, strict=True)]


def time_in_turn(calls: list[Call], all_ready: Barrier, gpu: Lock) -> list[Times]:
    """cuDNN compiles for each shape, and keeps the result in the process."""
    warnings.simplefilter("ignore")  # each back end that declines says why
    for call in calls:
        with contextlib.suppress(RuntimeError):
            for step in pytorch_steps(call, SDPBackend.CUDNN_ATTENTION):
                step()
        torch.cuda.empty_cache()
    torch.cuda.synchronize()
    all_ready.wait()
    with gpu:
        times = [fastest_times(call) for call in calls]
        torch.cuda.empty_cache()
    return times


def pytorch_times(calls: list[Call]) -> list[Times]:
    count = min(PROCESSES, 8)
    shares = [calls[n::count] for n in range(count)]
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(count, spawn) as pool:
        all_ready, gpu = manager.Barrier(count), manager.Lock()
        found = list(pool.map(time_in_turn, shares, [all_ready] * count, [gpu] * count))
    return [found[n % count][n // count] for n in range(len(calls))]
