"""stream/: a plain copy, and the Python library."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from .support import Case, Figures, median_ms, python_blksprs, random_layout

BATCH, SIDE, BLOCK = 16, 8192, 64
OPS = ("softmax", "transpose", "to_sparse", "to_dense", "row_wise_sum", "gather", "scatter_reduce")


def sparse_input() -> tuple[Tensor, Tensor]:
    layout = random_layout(1, BATCH, SIDE // BLOCK)
    return torch.randn(int(layout.sum()), BLOCK, BLOCK, device="cuda"), layout


def copy() -> Figures:
    x, _ = sparse_input()
    out = torch.empty_like(x)
    return {"fwd_ms": median_ms(lambda: out.copy_(x)), "bytes": 2 * x.nbytes}


def blksprs(op: str) -> Figures:
    ops = python_blksprs().ops
    x, layout = sparse_input()
    if op == "to_sparse":
        x = torch.randn(BATCH, SIDE, SIDE, device="cuda")
    call: Callable[[], object]
    if op == "row_wise_sum":
        call = functools.partial(ops.misc.row_wise_sum, x, layout, BLOCK, flag_slice_only=True)
    elif op in ("gather", "scatter_reduce"):
        # Each index points at a random column of its own block.
        within = torch.randint_like(x, BLOCK, dtype=torch.int32)
        index = (layout.nonzero()[:, 2, None, None] * BLOCK + within).int()
        call = functools.partial(
            getattr(ops, op), x, layout, 2, index, layout, BLOCK, layout_cache={}
        )
    else:
        call = functools.partial(getattr(ops, op), x, layout, BLOCK, layout_cache={})
    return {"fwd_ms": median_ms(call)}


def cases() -> dict[str, Case]:
    table: dict[str, Case] = {"stream/copy/torch": copy}
    table.update({f"stream/{op}/blksprs": functools.partial(blksprs, op) for op in OPS})
    return table
