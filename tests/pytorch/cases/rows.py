"""Reductions, sorting, softmax and norms."""

import itertools

import torch
from operations import DTYPES, OPERATIONS

from .inputs import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    FLOATS,
    I32,
    I64,
    INF,
    NAN,
    case,
    edges,
    error,
    in_f64,
    normal,
    tensor,
)


def awkward_rows(dtype):
    tiny = torch.finfo(dtype).tiny
    rows = [
        [1, 3, 3, -2, -2, 3, 0.5, 1],
        [-INF] * 8,
        [1, INF, 2, INF, 0, 0, 0, 0],
        [1, INF, -INF, 0, 0, 0, 0, 0],
        [0.0, -0.0, -0.0, 0.0, 0.0, -0.0, 0.0, 0.0],
        [tiny / 2, tiny / 4, 0, tiny / 2, 0, 0, 0, 0],
        [1, NAN, INF, -NAN, -INF, 0, 0, 0],
        [-INF, -INF, -INF, -INF, -INF, -INF, -INF, NAN],
    ]
    return tensor(rows, dtype)


def row_by_row(of_all):
    return lambda x, dim: torch.stack([of_all(row) for row in x.unbind(1 - dim)])


def reductions():
    for dtype in FLOATS:
        rows = awkward_rows(dtype)
        for op in ("sum", "mean", "cumsum"):
            case(op, rows, 1, match="each")
        for op in ("max", "min"):
            case(op, rows[:6], 1, match="equal", grad="each")
            case(op, rows, match="equal", grad="each")
            # A row's NaNs share its gradient, as in torch.max. torch.amax makes it all NaN.
            case(op, rows[6:], 1, match="equal", instead=row_by_row(getattr(torch, op)))
    for op in ("sum", "mean", "max", "min", "argmax", "argmin", "cumsum"):
        grad = None if op.startswith("arg") else "same"
        for dim in (0, 1, -1):
            case(op, normal(2, 3, 2), dim, types=4, grad=grad)
        case(op, normal(0, 3), 1, grad=grad)
        case(op, tensor(2), 0, grad=grad)
        case(op, tensor(2), -1, grad=grad)
        error(op, tensor(2), 1)
        error(op, normal(2, 3), 2)
        if op != "cumsum":
            case(op, normal(2, 3, 2), 1, True, grad=grad)
        if op in ("sum", "mean", "cumsum"):
            case(op, normal(0, 3), 0)
        else:
            error(op, normal(0, 3), 0)
        for dtype in (I32, I64, BOOL):
            if op != "mean" and (dtype != BOOL or grad):
                case(op, edges(dtype), 0, match="bits")
    for op in ("sum", "mean", "max", "min"):
        case(op, normal(2, 3, 2), types=4)
        case(op, tensor(-2))
    for op in ("sum", "mean"):
        case(op, normal(2, 0))
        # These would stall or overflow if they accumulated in their own type.
        case(op, torch.full((300,), 1, dtype=BF16), match="each", grad=None)
        case(op, tensor([60000, 60000, -60000, 8], F16), match="each")
        case(op, tensor([60000, 60000], F16), match="each")
    case("cumsum", tensor([256, 1, 1, 1, 1], BF16), 0, match="bits", grad=None)
    error("max", normal(0))
    error("mean", edges(I64))
    for op, dtype, dim in itertools.product(("argmax", "argmin"), FLOATS, (0, 1)):
        case(op, awkward_rows(dtype), dim, grad=None)
    for shape in ((), (3, 1), (2, 1, 2), (2, 3, 2)):
        case("sum_to_size", normal(2, 3, 2), *shape, types=4)
    case("sum_to_size", normal(0, 3), 1, 3)
    case("sum_to_size", tensor([[1, 1], [1, 0]], BOOL), 2)


def sorting():
    for dtype, down in itertools.product(DTYPES, (0, 1)):
        x = awkward_rows(dtype).flatten()[24:] if dtype in FLOATS else edges(dtype).repeat(2)
        case("argsort", x, 0, down, grad=None)
        if dtype != BOOL:
            case("topk", x, 6, -1, down, match="bits")
    for x, dim in ((normal(2, 3, 2).round(), 1), (normal(0, 3), 1), (tensor(2), 0)):
        case("argsort", x, dim, 1, grad=None)
        case("topk", x, 1, dim, 1, match="bits")
    case("argsort", normal(0, 3), 0, 0, grad=None)
    case("topk", normal(2, 3), 0, 1, 1)
    error("topk", normal(2, 3), 4, 1, 1)
    for length in (0, 6):
        case("bincount", tensor([3, 0, 3, 1], I32), length)
        case("bincount", tensor([], I64), length)
    error("bincount", tensor([-1], I64), 0)


def softmax():
    for dtype in FLOATS:
        most = torch.finfo(dtype).max
        rows = awkward_rows(dtype)[[0, 2, 3, 4, 6, 7]]
        far = tensor([[most, most, 0, -most], [-most] * 4, [-INF, 0, -INF, 1], [1e4] * 4], dtype)
        for op in ("softmax", "log_softmax"):
            case(op, rows, 1)
            case(op, far, 1, match="each", grad="norm")
        case("cross_entropy", rows, tensor([1, 1, 0, 7, 0, 0], I64), -100, 2)
        case("cross_entropy", far, tensor([0, 1, 0, 2], I64), -100, 2)
    for op in ("softmax", "log_softmax"):
        for dim in (0, 1, -1):
            case(op, 3 * normal(2, 3, 4), dim, types=4)
        for x, dim in ((normal(0, 3), 0), (normal(0, 3), 1), (normal(3, 1), 1), (tensor(2), 0)):
            case(op, x, dim)
        case(op, normal(5, 3), 1, dy=(1.0, 0.0, 2.0, INF, 1.0, 1.0, 1.0, NAN, 1.0))
    targets = tensor([[2, 0, 1], [1, 3, 1]], I64)
    for reduction in range(3):
        case("cross_entropy", 3 * normal(2, 3, 4), targets, -100, reduction, types=4)
        case("cross_entropy", 3 * normal(2, 3, 4), targets.int(), 1, reduction, types=4)
        case("cross_entropy", normal(4), tensor(2, I64), -100, reduction)
    case("cross_entropy", normal(2, 3), tensor([2**63 - 1, 1], I64), 2**63 - 1, 0)
    case("cross_entropy", normal(2, 3), tensor([2**53 + 1, 1], I64), 2**53 + 1, 0)
    case("cross_entropy", normal(0, 3), tensor([], I64), -100, 2)
    case("cross_entropy", tensor([[0, 40000]] * 3, F16), tensor([0] * 3, I64), -100, 1)
    for target in (3, -1):
        error("cross_entropy", normal(1, 3), tensor([target], I64), -100, 0)

    # A row of -∞ has probabilities of 0, not NaN. The logarithm and the loss follow from that.
    hidden = tensor([[-INF] * 4])
    case("softmax", hidden, 1, match="equal", instead=lambda x, _: x.exp())
    case("log_softmax", hidden, 1, match="equal", instead=lambda x, _: x + 0)
    case("cross_entropy", hidden, tensor([2], I64), -100, 2, instead=lambda x, *_: -x[:, 2])

    # The mean over no rows is 0, and an ignored row has no gradient, whatever it holds.
    def summed(logits, targets, ignored, _):
        kept = targets != ignored
        return OPERATIONS["cross_entropy"](logits[kept], targets[kept], ignored, 1)

    case("cross_entropy", normal(0, 3), tensor([], I64), -100, 0, instead=summed)
    case("cross_entropy", normal(1, 3), tensor([-100], I64), -100, 0, instead=summed)
    case("cross_entropy", tensor([[NAN, 1], [0, 1]]), tensor([1, 0], I64), 1, 1, instead=summed)


def norms():
    for width in (5, 8):  # CUDA has a kernel of its own for multiples of 4
        x, weight, bias = normal(2, 2, width), normal(width), normal(1, width)[0]
        case("layer_norm", x, weight, bias, 1e-5, types=4)
        case("layer_norm", x, None, bias, 0.5, types=4)
        case("rms_norm", x, weight, 1e-5, types=4)
        case("rms_norm", x, None, 0.5, types=4)
        for op, none in (("layer_norm", (None, None)), ("rms_norm", (None,))):
            for dtype in FLOATS:
                case(op, awkward_rows(dtype)[:7, :width], *none, 1e-5)
            case(op, torch.zeros(1, width), *none, 0.0)
            case(op, (x[0] * 20000).half(), *none, 1e-5, grad=None)  # the squares overflow f16
            case(op, x[0] * 1e18, *none, 1e-5, grad=None)
            case(op, x[0] * 1e-30, *none, 1e-5)
        case("layer_norm", x[0] + 64, None, None, 1e-5, types=4)
    for width, dtype in itertools.product((7, 12), (F64, F32)):
        # A mean that is off by one rounding would give ±1 here, not the bias.
        constant = tensor([[0.1], [1000.1], [-999999923], [1e15 / 3]], dtype).expand(4, width)
        case(
            "layer_norm", constant, None, normal(width, dtype=dtype), 1e-5, match="equal", grad=None
        )
        if dtype == F32:  # PyTorch's gradient loses its digits to the size of such a row
            case("layer_norm", constant, None, None, 1e-5, instead=in_f64("layer_norm"))
    for shape in ((0, 4), (2, 0)):
        weight = normal(shape[1])
        case("layer_norm", normal(*shape), weight, weight, 1e-5)
        case("rms_norm", normal(*shape), weight, 1e-5)
    case("layer_norm", tensor([[2], [-4]]), tensor([3]), tensor([0.5]), 1e-5)
    error("layer_norm", normal(2, 3), normal(2), None, 1e-5)


def long_rows():
    """CUDA gives these a block or several warps, and not one warp."""
    ops = "sum max argmax cumsum softmax log_softmax layer_norm rms_norm"
    rows = torch.cat([awkward_rows(F32)[[0, 2, 3, 6, 7]], torch.full((1, 8), 1000.1)])
    for op, length in itertools.product(ops.split(), (768, 2051)):
        case(f"long_{op}", rows, length, grad=None, match="norm" if "norm" in op else "each")


PARTS = (reductions, sorting, softmax, norms, long_rows)
