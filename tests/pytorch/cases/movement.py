"""Indexing, joining and views."""

import torch
from operations import DTYPES

from .inputs import (
    BF16,
    BOOL,
    F16,
    F64,
    I32,
    I64,
    INF,
    NAN,
    NOT_FINITE_DY,
    case,
    edges,
    error,
    normal,
    only_we_refuse,
    tensor,
)


def indexing():
    x, twice = normal(2, 3, 2), tensor([1, 0, 1, 1], I64)
    none = tensor([], I64)
    for dim in (0, 1, -1):
        shape = list(x.shape)
        shape[dim] = 4
        case("index_select", x, dim, twice.int(), match="bits", grad="norm", types=4)
        case("gather", x, dim, twice.reshape(1, 2, 2), match="bits", grad="norm", types=4)
        case("index_add", x, dim, twice, normal(*shape), types=4)
    case("embedding", normal(3, 4), twice.reshape(2, 2), match="bits", grad="norm", types=4)
    for dtype in DTYPES:
        order = torch.arange(len(edges(dtype))).flip(0)
        case("gather", edges(dtype), 0, order, match="bits", grad="equal", dy=NOT_FINITE_DY)
    case("index_add", edges(I64), 0, twice, edges(I64)[3:7], match="bits")
    case("index_add", edges(I32), 0, twice, edges(I32)[3:7], match="bits")
    case("index_add", tensor([1, 2, 3]), 0, twice, tensor([INF, INF, 1, -INF]), match="equal")
    case("index_select", x, 1, none)
    case("index_select", x, 1, tensor(2, I64))
    case("index_select", normal(0, 3), 1, twice)
    case("gather", normal(2, 3), 1, none.reshape(2, 0))
    case("index_add", normal(2, 3), 1, none, normal(2, 0))
    case("embedding", normal(3, 4), none.reshape(2, 0))
    case("embedding", normal(3, 4), tensor(2, I64))
    case("embedding", normal(2, 0), twice)
    case("index_select", tensor(2), 0, tensor([0], I64))
    case("gather", tensor(2), 0, tensor(0, I64))
    case("gather", normal(3), 0, tensor(1, I64))
    case("index_add", tensor(2), 0, tensor([0], I64), tensor(3))
    for bad in (3, -1, 2**32):
        index = tensor([bad], I64)
        error("embedding", normal(3, 4), index)
        error("gather", normal(3), 0, index)
        error("index_add", normal(3), 0, index, normal(1))
    error("index_select", normal(0, 3), 0, twice)


def views():
    def moved(op, *arguments):
        case(op, *arguments, match="bits", grad="equal")

    x, empty, single = normal(2, 3, 2, dtype=BF16), normal(0, 3), tensor(2)
    for dim in (0, 1, -1):
        moved("cat", dim, x, -x)
        moved("stack", dim, x, -x)
        moved("unbind", x, dim)
        moved("chunk", x, 2, dim)
        moved("select", x, dim, -1)
        moved("unsqueeze", x, dim)
        moved("squeeze", x[:, :1], dim)
    moved("cat", 0, edges(F16), edges(BF16), edges(I32), normal(0))
    moved("cat", 0, edges(I64), edges(I32), edges(BOOL))
    moved("cat", 1, empty, empty)
    moved("stack", 0, single, tensor(NAN, F64))
    moved("chunk", normal(6), 4, 0)
    moved("chunk", normal(2), 5, 0)
    moved("chunk", empty, 2, 0)
    moved("unbind", empty, 1)
    case("unbind", empty, 0, grad=None)
    moved("split_with_sizes", x, 1, 2, 0, 1)
    for begin, end in ((1, 2), (-2, 99), (-99, -1), (2, 1), (5, 9), (-(2**63), 2**63 - 1)):
        moved("slice", x, 1, begin, end)
    moved("reshape", x, -1, 4)
    moved("reshape", empty, 3, -1)
    moved("reshape", normal(1, 1))
    for source, first, last in ((x, 1, -1), (x, 1, 1), (empty, 0, 1), (single, 0, -1)):
        moved("flatten", source, first, last)
        moved("transpose", source, first, last)
    moved("permute", x, -1, 0, 1)
    moved("permute", single)
    moved("squeeze", single, 0)
    moved("unsqueeze", single, -1)
    moved("expand", normal(3, 1), 2, -1, 2)
    moved("expand", normal(3, 1), 3, 0)
    moved("expand", single, 3)
    error("cat", 0, single, single)
    error("cat", 0, normal(2, 3), normal(2, 2))
    error("stack", 0, normal(2), normal(3))
    error("split_with_sizes", x, 1, 2, 2)
    error("reshape", empty, 0, -1)
    error("reshape", x, 5, -1)
    error("expand", normal(3), -1, 3)
    error("select", empty, 0, 0)
    error("permute", x, 0, 0, 1)
    for op in ("flatten", "transpose"):
        error(op, single, 1, 0)
        error(op, single, 0, 1)
    # PyTorch skips a tensor of shape [0], for the sake of old programs.
    only_we_refuse("cat", 0, normal(2, 3), normal(0))


PARTS = (indexing, views)
