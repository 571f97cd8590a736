"""Elementwise ops, conversions and in-place ops."""

import itertools
import math

import torch
from operations import DTYPES

from .inputs import (
    BF16,
    BOOL,
    COMPARISONS,
    F16,
    F32,
    F64,
    FLOATS,
    I32,
    I64,
    INF,
    NAN,
    NOT_FINITE_DY,
    all_pairs,
    case,
    edges,
    error,
    in_f64,
    normal,
    only_we_refuse,
    tensor,
)


def unary():
    ordinary = tensor([-20, -6, -3, -1.5, -0.75, -0.01, 0.001, 0.3, 0.9, 2, 5, 20])
    names = "neg abs exp log sqrt rsqrt sin cos tanh sigmoid relu gelu gelu_tanh silu"
    for op in names.split():
        # These slopes are differences of numbers near 1, so their tails have no relative accuracy.
        grad = "norm" if op in ("tanh", "sigmoid", "gelu", "gelu_tanh", "silu") else "each"
        for dtype in FLOATS:
            case(op, edges(dtype), match="each", grad=grad)
        case(op, ordinary / 4 if op == "exp" else ordinary, types=4)
        case(op, tensor([-2, 0, 3]).repeat(5), match="each", dy=NOT_FINITE_DY)
        case(op, tensor(0.75), match="each")
        case(op, normal(2, 0))
    for op in ("neg", "abs", "sqrt", "rsqrt", "log", "sin", "tanh", "relu", "gelu", "silu"):
        case(op, tensor([0.0, -0.0]).repeat(9), match="bits", grad=None)
    case("exp", tensor([-104.5, -103, -95, -88, -87.2, -86.9, 88.7, 88.8]), match="each")
    case("exp", tensor([-746, -744, -720, -709, -708.2, -707, 709.7, 709.8], F64), match="each")
    case("exp", tensor([-18, -17, -12, 11.08, 11.1], F16), match="each")
    for op, dtype in itertools.product(("sin", "cos"), (F64, F32)):
        case(op, tensor([math.pi, math.pi / 2, 355, 25000, 1e5, 3e7, 1e22, -1e-20], dtype))
    for dtype in (I32, I64):
        case("neg", edges(dtype), match="bits")
        case("abs", edges(dtype), match="bits")
    for dtype in DTYPES:
        case("isnan", edges(dtype), match="bits", grad=None)
    error("neg", edges(BOOL))
    only_we_refuse("exp", edges(I32))  # an op never turns integers into floats


def clamp_with_gradient_at_bounds(x, low, high):
    """PyTorch gives an element that equals a bound no gradient."""
    return torch.where((x >= low) & (x <= high), x, x.detach().clamp(low, high))


def arithmetic():
    for dtype in FLOATS:
        pairs = all_pairs(dtype)
        for op in ("add", "sub", "mul", "div"):
            case(op, *pairs, match="bits", grad="each")
        case("pow", *pairs, match="each", grad="each" if dtype in (F64, F32) else None)
        for op in ("maximum", "minimum"):
            case(op, *pairs, match="equal")  # either zero is the larger
        for bounds in ((-1.0, INF), (-INF, 0.0)):
            case("clamp", edges(dtype), *bounds, match="equal", grad=None)
        case("clamp", edges(dtype), -2.0, 0.25, match="equal", dy=NOT_FINITE_DY)
        # A bound that the type rounds still meets the element that equals it.
        near = tensor([0.05, 0.1, 0.2, 0.3, 0.4], dtype)
        case("clamp", near, 0.1, 0.3, match="equal", instead=clamp_with_gradient_at_bounds)
        case("maximum", near, 0.1, match="equal")
        case("minimum", 0.3, near, match="equal")
    for op in ("add", "sub", "mul", "div", "pow", "maximum", "minimum"):
        # With a dy of one sign, the sums over broadcast axes do not cancel.
        case(op, normal(2, 1, 3).abs() + 1, normal(2, 1), types=4, dy=(1.0, 0.5, 2.0, 0.75, 1.5))
        case(op, normal(2, 0, 3), normal(1, 3))
        case(op, tensor(1.5), tensor(1.5))
        case(op, tensor([0, 2, 3]).repeat(5), tensor([0, 2, -1]).repeat(5), dy=NOT_FINITE_DY)
        case(op, normal(4, dtype=F16).abs(), normal(2, 4, dtype=BF16), grad=None)
        match = "equal" if op.endswith("imum") else "each"
        for number in (0.0, -3, INF, NAN):
            case(op, edges(F32), number, match=match)
        case(op, 2.5, edges(F32), match=match)
        error(op, normal(2, 3), normal(2))
    case("pow", edges(F32), 0.5, match="each")
    case("pow", 0.0, edges(F32), match="each")
    case("pow", tensor([-2, 0, 3]), tensor([3, 0, -2], I64), match="each")
    case("mul", tensor([0.001, 0.5, 1], F16), 1e5, match="each", grad=None)
    case("div", tensor([60000, 1], F16), 1e5, match="each", grad=None)
    case("add", tensor([2048, 2050, 65504, 65504], F16), tensor([1, 1, 15, 16], F16), match="bits")
    case("add", tensor([256, 258], BF16), 1, match="bits")
    for a, b in itertools.permutations(DTYPES, 2):
        case("mul", tensor([1, 0, 3], a), tensor([5, 1, 1], b), match="bits", grad=None)
    # Every tensor counts in promotion, even one without axes.
    case("add", normal(4, dtype=F16), tensor(1), instead=lambda a, b: a.float() + b)
    # An integer is not first rounded to the other operand's f16 or bf16.
    wide = tensor([0.5, 3], F16), tensor([70000, 2049], I64)
    case("mul", *wide, match="bits", grad=None, instead=in_f64("mul"))
    error("clamp", edges(BOOL).to(I32), 0, 2**40)
    only_we_refuse("clamp", normal(4), 1.0, -1.0)  # an empty range is a mistake


def integers():
    for dtype, op in itertools.product((I32, I64), ("add", "sub", "mul", "maximum", "minimum")):
        case(op, *all_pairs(dtype), match="bits")
        case(op, 7, edges(dtype), match="bits")
    # A double holds none of these.
    for number in (2**53 + 1, 2**63 - 1, -(2**63) + 1):
        for op in ("add", "sub", "mul", "maximum", "minimum", "iadd", "imul", *COMPARISONS):
            case(op, edges(I64), number, match="bits")
        case("where", edges(I64) > 0, number, edges(I64), match="bits")
    case("clamp", edges(I64), -2, 2**53, match="bits")
    case("add", edges(I32), edges(I64), match="bits")
    case("add", edges(I32), edges(I32) > 0, match="bits")
    for op in ("and", "or"):
        case(op, *all_pairs(BOOL), match="bits")
    case("invert", edges(BOOL), match="bits")
    error("iadd", edges(I64), normal(8))
    error("itruediv", edges(I64), 2)
    # A number never changes a type, and booleans have only logic.
    only_we_refuse("mul", edges(I64), 0.5)
    only_we_refuse("add", edges(I32), 2**40)
    only_we_refuse("div", edges(I64), edges(I64))
    only_we_refuse("pow", edges(I64), 2)
    only_we_refuse("add", edges(BOOL), edges(BOOL))
    only_we_refuse("and", edges(I64), edges(I64))


def comparisons():
    for op in COMPARISONS:
        for dtype in DTYPES:
            case(op, *all_pairs(dtype), match="bits", grad=None)
        for dtype in FLOATS:
            case(op, tensor([0.05, 0.1, 0.2, NAN], dtype), 0.1, match="bits", grad=None)
        case(op, 2049, tensor([2046, 2048, 2050], F16), match="bits", grad=None)
        case(op, tensor([0, 6e-8, 1], F16), 1e-8, match="bits", grad=None)
        case(op, tensor([0, 6e-8, 1], F16), 4e-8, match="bits", grad=None)
        case(op, tensor([65504, INF, -INF], F16), -1e9, match="bits", grad=None)
        case(op, tensor([65504, INF, -INF], F16), 65519.0, match="bits", grad=None)
        for number in (0.5, INF, NAN):
            case(op, edges(I64), number, match="bits")
        case(op, edges(BOOL), 2, match="bits")
        case(op, tensor([0.1, 1]), tensor([0.1, 1], F64), match="bits", grad=None)
        case(op, normal(2, 0), tensor(1), match="bits", grad=None)
    # As in arithmetic, an integer is not first rounded to f16.
    unequal = tensor([2048], F16), tensor([2049], I64)
    case("eq", *unequal, match="bits", grad=None, instead=in_f64("eq"))
    for dtype in DTYPES:
        x = edges(dtype)
        mask = torch.arange(len(x)) % 3 == 0
        case("where", mask, x, x.flip(0), match="bits", grad="equal", dy=NOT_FINITE_DY)
        case("masked_fill", x, mask, -INF if x.is_floating_point() else 1, match="bits")
    mask = tensor([[1], [0]], BOOL)
    case("where", mask, normal(3), tensor(2), types=4)
    case("where", mask, NAN, normal(3), match="bits")
    case("where", mask, 0.1, -INF, match="bits")
    case("where", mask, normal(0), tensor(2))
    case("where", mask, edges(I64), normal(8), match="bits")
    # Two numbers give f32.
    case("where", mask, 1, 0, match="bits", instead=lambda *all: torch.where(*all).float())
    error("where", normal(3), normal(3), normal(3))


def saturated(x, dtype):
    info = torch.iinfo(DTYPES[dtype])
    whole = [0 if math.isnan(n) else int(min(max(n, info.min), info.max)) for n in x.tolist()]
    return tensor(whole, DTYPES[dtype])


def conversions():
    halfway = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11 + 2**-22, 2**-25]
    halfway += [3 * 2**-25, 65519.9, 65520, 3.39e38, 3.4e38, 1e39, 1e-46, 1 + 2**-24, 0.1, -1e-40]
    for source, (target, dtype) in itertools.product(DTYPES, enumerate(DTYPES)):
        if source.is_floating_point and dtype in (I32, I64):
            case("to", tensor([-2.75, -0.5, 0.99, 2.5, 3.5, 6e4], source), target, grad=None)
            # Out of range, PyTorch's result depends on the processor. Ours saturates; NaN gives 0.
            case("to", edges(source), target, grad=None, instead=saturated)
        elif source != dtype:
            grad = "bits" if dtype.is_floating_point else None
            case("to", edges(source), target, match="bits", grad=grad)
    for source, target in itertools.product((F64, F32), range(1, 4)):
        case("to", tensor(halfway, source), target, match="bits", grad=None)
    for index, dtype in enumerate(FLOATS):
        for value in (0.1, -0.0, -INF, NAN, 1e-40):
            case("full", value, index, match="bits")
        case("arange", 2054, 2046, index, match="bits")
        case("fill_", normal(3, dtype=dtype), 0.1, match="bits", grad=None)
    case("full", -(2**63), 5, match="bits")
    case("full", 2, 6, match="bits")
    case("arange", 0, 0, 5)
    error("full", 2**31, 4)
    error("fill_", edges(I64), NAN)


def in_place():
    for op in ("iadd", "isub", "imul", "itruediv"):
        for dtype in FLOATS:
            case(op, *all_pairs(dtype), match="bits", grad=None)
        case(op, normal(2, 3, dtype=BF16), normal(3, dtype=F64), match="each", grad=None)
        case(op, edges(F32), -0.1, match="each", grad=None)
        case(op, normal(2, 0), tensor(1), grad=None)
        error(op, normal(3), normal(2, 3))
    case("imul", edges(I32), edges(I64), match="bits")
    case("copy_", normal(2, 8, dtype=F16), edges(I64), match="bits", grad=None)
    case("shifted_sum", normal(17), match="bits", grad=None)
    for op, (probability, training) in itertools.product(
        ("dropout", "Dropout"), ((0.0, 1), (1.0, 1), (0.5, 0))
    ):
        case(op, edges(F32), probability, training, match="equal")


PARTS = (unary, arithmetic, integers, comparisons, conversions, in_place)
