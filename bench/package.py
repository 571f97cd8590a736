#!/usr/bin/env python3
"""Times the PyTorch package on a GPU, one JSON line each.

The rows that end in /package are those of blksprs-bench, called from Python. The host/ rows compare
the host's cost with FlexAttention's, and the compat/ rows need the Python library blksprs.
"""

import argparse
import functools
import importlib
import json
import re
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from peer_workloads import attention, matmul
from peer_workloads.support import (
    DOCUMENTS,
    WINDOW,
    Case,
    Figures,
    learned,
    measure,
    random_layout,
    time_both,
)
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import blksprs_torch as bs

LIBRARIES = {"blksprs": "blksprs", "compat": "blksprs_torch.compat"}


def attend(w: attention.Workload) -> Figures:
    qkv = attention.inputs(w)
    pattern = {
        "causal": lambda: bs.Pattern.causal(w.length),
        "window": lambda: bs.Pattern.window(w.length, WINDOW),
        "documents": lambda: bs.Pattern.documents(DOCUMENTS) & bs.Pattern.causal(w.length),
        "random": lambda: bs.Pattern(bs.Layout.from_grid(attention.layout_of(w).cpu(), w.block)),
    }[w.pattern]()
    return time_both(lambda: bs.attention(*qkv, pattern), qkv)


def alibi() -> Figures:
    w = attention.WORKLOADS["causal-d128"]
    qkv, pattern, slopes = (
        attention.inputs(w),
        bs.Pattern.causal(w.length),
        bs.alibi_slopes(w.heads, "cuda"),
    )

    def score(p: bs.AttentionPair) -> bs.Expr:
        return p.score - bs.lookup(slopes, p.head) * (p.query - p.key)

    return time_both(lambda: bs.attention(*qkv, pattern, score=score), qkv)


def moba() -> Figures:
    q, k, v = (learned(1, 16, 65536, 128) for _ in range(3))
    return time_both(lambda: bs.moba_attention(q, k, v, 128, 8), (q, k, v))


def sparse_times_dense() -> Figures:
    layout = bs.Layout.from_grid(random_layout(1, 1, matmul.SIDE // 64)[0].cpu(), 64)
    x = bs.BlksprsTensor(layout, learned(layout.block_count, 64, 64))
    y = learned(matmul.SIDE, matmul.SIDE)
    return time_both(lambda: bs.matmul(x, y), (x.values(), y))


def wall_us(call: Callable[[], object], calls: int, waits: bool) -> float:
    """The median time of a call, until it returns or, if it `waits`, until the GPU is done."""
    times = []
    for _ in range(31):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if waits:
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times)


def host_cost(runner: str, has_score: bool) -> Figures:
    q, k, v = qkv = [learned(1, 2, 128, 64) for _ in range(3)]
    slopes, grad = bs.alibi_slopes(2, "cuda"), torch.randn_like(q)
    if runner == "flex":
        call = functools.partial(
            torch.compile(flex_attention, dynamic=False),
            *qkv,
            block_mask=create_block_mask(lambda b, h, i, j: j <= i, None, None, 128, 128),
            score_mod=(lambda s, b, h, i, j: s - slopes[h] * (i - j)) if has_score else None,
        )
    else:
        options: dict[str, Any] = {}
        if has_score:
            options["score"] = lambda p: p.score - bs.lookup(slopes, p.head) * (p.query - p.key)
        call = functools.partial(bs.attention, q, k, v, bs.Pattern.causal(128), **options)
    with torch.no_grad():
        figures: Figures = {"no_grad_us": wall_us(call, 50, False)}
    figures["fwd_us"] = wall_us(call, 50, False)
    figures["fwd_bwd_us"] = wall_us(lambda: torch.autograd.grad(call(), qkv, grad), 50, False)
    return figures


def readme_ops(library: Any) -> Callable[[], object]:
    """The calls in the first half of the Python library's README, at its sizes."""
    x, y = torch.randn(8, 64, 16, device="cuda"), torch.randn(8, 16, 64, device="cuda")
    out = torch.rand(8, 4, 4, device="cuda") < 0.75
    ops = library.ops

    def call() -> None:
        a, b = (library.layouting.build_sparsity_layout(own, 16) for own in (x, y))
        product = ops.matmul(ops.to_sparse(x, a, 16), a, ops.to_sparse(y, b, 16), b, out, 16) + 1
        for op in (
            ops.to_dense,
            ops.transpose,
            ops.softmax,
            ops.misc.row_wise_sum,
            ops.misc.row_wise_max,
        ):
            op(product, out, 16)

    return call


def readme_attention(
    library: Any, length: int, dtype: torch.dtype, learns: bool
) -> Callable[[], object]:
    """Its attention, from dense q, k and v to a dense result, over the lower blocks."""
    qkv = [learned(8, length, 64, dtype=dtype).requires_grad_(learns) for _ in range(3)]
    full = torch.ones(8, length // 64, 1, device="cuda", dtype=torch.bool)
    lower = torch.ones(8, length // 64, length // 64, device="cuda", dtype=torch.bool).tril()
    ops, grad = library.ops, torch.randn_like(qkv[0])
    attend = functools.partial(ops.flash_attention, layout_cache={}, sparsity_layout_o=full)

    def call() -> object:
        q, k, v = (ops.to_sparse(x, full, 64) for x in qkv)
        out: Tensor = ops.to_dense(attend(q, full, k, full, v, full, lower, 64), full, 64)
        return torch.autograd.grad(out, qkv, grad) if learns else out

    return call


def compat(module: str, make: Callable[..., Callable[[], object]], *arguments: Any) -> Figures:
    return {"wall_us": wall_us(make(importlib.import_module(module), *arguments), 5, True)}


def cases() -> dict[str, Case]:
    table: dict[str, Case] = {
        f"attention/{name}/package": functools.partial(attend, w)
        for name, w in attention.WORKLOADS.items()
    }
    table["scores/alibi/package"] = alibi
    table["selected/moba/package"] = moba
    table["matmul/dsd-b64/package"] = sparse_times_dense
    for runner in ("flex", "package"):
        table[f"host/attention/{runner}"] = functools.partial(host_cost, runner, False)
        table[f"host/score/{runner}"] = functools.partial(host_cost, runner, True)
    for runner, module in LIBRARIES.items():
        run = functools.partial(functools.partial, compat, module)
        table[f"compat/ops/{runner}"] = run(readme_ops)
        table[f"compat/attention/{runner}"] = run(readme_attention, 512, torch.float32, False)
        table[f"compat/training/{runner}"] = run(readme_attention, 16384, torch.bfloat16, True)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("regex", nargs="?", default="", help="the rows to time")
    wanted = parser.parse_args().regex
    chosen = {name: case for name, case in cases().items() if re.search(wanted, name)}
    if not chosen:
        parser.error("no workload matches")
    for name, case in chosen.items():
        print(json.dumps({"case": name, **measure(case)}), flush=True)


if __name__ == "__main__":
    main()
