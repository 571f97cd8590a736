"""Layers, optimisers, clipping and schedules."""

import itertools
import math

import torch
from operations import OPERATIONS

from .inputs import (
    BOOL,
    F16,
    F32,
    F64,
    I64,
    INF,
    NAN,
    case,
    in_f64,
    normal,
    tensor,
)


def layers():
    x, visible = normal(2, 3, 4), torch.ones(3, 3, dtype=BOOL).tril()
    case("Linear", x, normal(2, 4), normal(2), types=4)
    case("Linear", x, normal(2, 4), types=4)
    case("Embedding", tensor([[2, 0, 2]], I64), normal(3, 4), types=4)
    case("LayerNorm", x / 256, normal(4), -normal(4), types=4)
    case("LayerNorm", x, normal(4), types=4)
    shapes = [(12, 4), (12,), (4, 4), (4,), (8, 4), (8,), (4, 8), *[(4,)] * 5]
    parameters = [normal(n + 1, *shape)[n] / 2 for n, shape in enumerate(shapes)]
    # The tolerances of f16 and bf16 are for one op, not for a chain of them.
    case("MultiHeadAttention", x, visible, 2, *parameters[:4], types=2)
    case("TransformerBlock", x, visible, 2, *parameters, types=2)
    case("TransformerBlock", x[:0], visible, 2, *parameters)


def optimizers():
    def run(op, *arguments, **options):
        case(op, *arguments, grad=None, **options)

    start, grads = normal(4), normal(5, 4)
    for decay, momentum in itertools.product((0.0, 0.25), (0.0, 0.9)):
        run("SGD", start, grads, 0.5, 0.125, decay, momentum, types=4)
    for options in ((0.0, 0.9, 0.999, 1e-8), (0.25, 0.5, 0.75, 0.1), (0.25, 0.0, 0.0, 1e-8)):
        run("AdamW", start, grads, 0.5, 0.125, *options, types=4)
    for op in ("default_SGD", "default_AdamW"):
        run(op, start / 1024, grads, types=2)
        run(op, tensor(0.001), normal(5), types=2)
        run(op, normal(0), normal(5, 0))
    for dtype in (F64, F32):
        info = torch.finfo(dtype)
        # The square of the first is too large, but not a thousandth of that.
        odd = [4 * math.sqrt(info.max), info.max / 4, INF, NAN, 0, info.tiny / 4, 1e-8, 1]
        spikes = tensor([[1] * 8, odd, [-0.5] * 8, [0.25] * 8], dtype)
        spikes[:, 4] = 0
        begin = tensor([4] * 7 + [INF], dtype)
        for momentum in (0.0, 0.9):
            run("SGD", begin, spikes, 0.5, 0.125, 0.0, momentum, match="each")
        for rate, eps in ((0.5, 1e-8), (0.0, 0.0)):
            run("AdamW", begin, spikes, rate, 0.125, 0.0, 0.9, 0.999, eps, match="each")
    # The moments of an f16 parameter are f32. In f16, eps and these squares would vanish.
    small = start.half(), (grads / 1024).half(), 0.5, 0.0, 0.0, 0.9, 0.999, 1e-8
    run("AdamW", *small, instead=in_f64("AdamW"))
    for max_norm, dtype in itertools.product((0.0, 1.0, 100.0, INF), (F64, F32)):
        run("clip_grad_norm", max_norm, normal(2, 3, dtype=dtype), tensor(2, dtype), normal(0))
    for odd in (INF, NAN, 0.0, 1e-7):
        run("clip_grad_norm", 1e-8, tensor([odd, 0]), tensor([1e-7]), match="each")
    run("clip_grad_norm", 1.0)

    # The norm is summed in f64, and is at least f32. PyTorch's overflows, and zeroes the gradients.
    def clipped_in_f64(max_norm, grad):
        norm, clipped = OPERATIONS["clip_grad_norm"](max_norm, grad.double())
        return norm.float(), clipped.to(grad.dtype)

    run("clip_grad_norm", 1.0, tensor([3e30, 4e30]), instead=clipped_in_f64)
    run("clip_grad_norm", 1.0, tensor([6e4, 6e4], F16), instead=clipped_in_f64)
    run("CosineSchedule", 0.5, 0.0, 0, 5, match="norm")
    run("CosineSchedule", 0.5, 0.05, 3, 9, match="each")
    overflows = normal(9, 4)
    overflows[1, 0], overflows[2, 1], overflows[6, 2] = INF, NAN, 1e36
    run("LossScaler", start, overflows, 65536.0, 2)


PARTS = (layers, optimizers)
