"""Products and attention."""

import itertools

import torch
from operations import OPERATIONS

from .inputs import (
    BOOL,
    F16,
    F64,
    FLOATS,
    I64,
    INF,
    NAN,
    case,
    edges,
    error,
    normal,
    only_we_refuse,
    tensor,
)


def products():
    for a, b in (
        ((3,), (3,)),
        ((3,), (2, 3, 2)),
        ((2, 2, 3), (3,)),
        ((2, 2, 3), (3, 2)),
        ((2, 3), (2, 3, 2)),
        ((2, 1, 2, 3), (3, 3, 1)),
        ((2, 17), (17, 2)),  # deep enough for cuBLAS
    ):
        case("matmul", normal(*a), normal(1, *b)[0], types=4)
    for a, b in (
        ((2, 0), (0, 3)),
        ((0, 3), (3, 2)),
        ((2, 3), (3, 0)),
        ((0,), (0,)),
        ((0, 2, 3), (3, 2)),
        ((0, 2, 3), (1, 3, 2)),
    ):
        case("matmul", normal(*a), normal(*b))
    for dtype, depth in itertools.product(FLOATS, (2, 18)):
        a, b = torch.zeros(4, depth, dtype=dtype), torch.zeros(depth, 3, dtype=dtype)
        a[:, :2] = tensor([[INF, 1], [NAN, 0], [INF, -INF], [300, 300]])
        b[:2] = tensor([[0, 1, 300], [1, 1, -300]])
        case("matmul", a, b, match="equal", grad=None)
    case("matmul", tensor([[INF, 0], [1, 2]]), tensor([[0, 1], [NAN, 1]]), match="equal")
    case("matmul", tensor([[300]], F16), tensor([[300, -300]], F16), match="equal")
    for shape in ((3,), (2, 2, 3)):
        case("linear", normal(*shape), normal(2, 3), normal(2), types=4)
    case("linear", normal(2, 17), normal(3, 17), None, types=4)
    case("linear", normal(2, 3), normal(2, 3), tensor([INF, NAN]))
    case("linear", normal(0, 3), normal(2, 3), normal(2))
    case("linear", normal(3, 0), normal(2, 0), normal(2))
    case("linear", normal(2, 3), normal(0, 3), normal(0))
    for dtype in (2, 3):
        case("autocast_linear", normal(4, 3), normal(2, 3), normal(2), dtype, grad=None)
    error("matmul", normal(2, 3), normal(2, 3))
    error("matmul", normal(3), normal(3, dtype=F64))
    error("matmul", tensor(2), normal(3))
    only_we_refuse("matmul", edges(I64), edges(I64))  # products are of floats


def attention():
    q, k, v = normal(1, 2, 3, 8), normal(1, 1, 5, 8), normal(1, 1, 5, 4)
    visible = tensor([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]], BOOL)
    everything = torch.ones_like(visible)
    bias = normal(3, 5)
    bias[0, 2], bias[2] = -INF, -INF
    case("attention", q, k, v, visible, types=4)
    case("attention", q, k, v, everything, bias, 0.25, types=4)
    case("attention", q, k, v, visible, None, 0.0, types=2)
    case("attention", q * 4096, k, v, visible, types=4, grad=None)
    case("attention", q[:0], k[:0], v[:0], visible)
    case("attention", q[:, :, :0], k, v, visible[:0])
    case("attention", q, k[:, :, :0], v[:, :, :0], visible[:, :0])
    spoilt = q.clone()
    spoilt[0, 0, 0, 0] = NAN
    case("attention", spoilt, k, v, everything, types=4, grad=None)
    bias[0, 0], bias[1, 1] = INF, NAN
    case("attention", q, k, v, everything, bias, types=2, grad=None)
    case("causal_attention", normal(1, 1, 5, 8).flip(-1), k, v, types=4)

    # The last query sees every key. With is_causal, the first sees only the first.
    def aligned_at_the_end(*heads):
        return OPERATIONS["attention"](*heads, everything.tril(2))

    case("causal_attention", q[:, :1], k, v, types=2, instead=aligned_at_the_end)
    case("rotary", q[:, :1], 0, 0, types=4)
    case("rotary", q[:, :1], 100000, 1, types=4)


PARTS = (products, attention)
