"""matmul/: dense cuBLAS, PyTorch's BSR kernels and the Python library."""

import functools

import torch

from .support import BF16, Case, Figures, median_ms, python_blksprs, random_layout, time_both

SIDE = 8192


def cublas() -> Figures:
    x, y = torch.randn(2, 1, SIDE, SIDE, **BF16)
    return {"fwd_ms": median_ms(lambda: x @ y)}


def torch_bsr(kind: str, block: int) -> Figures:
    from torch.sparse._triton_ops import bsr_dense_mm, sampled_addmm

    x, y = torch.randn(2, SIDE, SIDE, **BF16)
    layout = random_layout(1, 1, SIDE // block)[0]
    mask = layout.repeat_interleave(block, 0).repeat_interleave(block, 1)
    bsr = (x * mask).to_sparse_bsr((block, block))
    if kind == "dsd":
        return {"fwd_ms": median_ms(lambda: bsr_dense_mm(bsr, y))}
    return {"fwd_ms": median_ms(lambda: sampled_addmm(bsr, x, y, beta=0, skip_checks=True))}


def blksprs(kind: str, block: int) -> Figures:
    ops = python_blksprs().ops
    a, b = (random_layout(seed, 1, SIDE // block) for seed in (1, 2))
    full = torch.ones_like(a)
    of_x, of_y, of_result = {
        "sdd": (full, full, a),
        "dsd": (a, full, full),
        "sss": (a, b, (a.float() @ b.float()) > 0),
    }[kind]
    x, y = (
        ops.to_sparse(torch.randn(1, SIDE, SIDE, **BF16), layout, block).requires_grad_()
        for layout in (of_x, of_y)
    )
    multiply = functools.partial(ops.matmul, layout_cache={})
    return time_both(lambda: multiply(x, of_x, y, of_y, of_result, block), (x, y))


def cases() -> dict[str, Case]:
    table: dict[str, Case] = {"matmul/dense/cublas": cublas}
    for kind in ("sdd", "dsd", "sss"):
        for block in (16, 32, 64, 128):
            table[f"matmul/{kind}-b{block}/blksprs"] = functools.partial(blksprs, kind, block)
            if kind != "sss":
                table[f"matmul/{kind}-b{block}/torch-bsr"] = functools.partial(
                    torch_bsr, kind, block
                )
    return table
