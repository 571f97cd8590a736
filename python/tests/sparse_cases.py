"""Each sparse op beside its definition on dense tensors, whose absent blocks are zeros."""

import torch
from torch.nn import functional

import blksprs_torch as bs
from blksprs_torch import Layout


class Operands:
    """The last block row and column of each overhang its shape."""

    def __init__(self):
        shape = (2, 14, 22)
        self.a, self.b = (Layout.from_grid(torch.rand(2, 4, 6) < 0.6, 4, shape) for _ in range(2))
        self.square = Layout.from_grid(torch.rand(4, 4) < 0.6, 4, (14, 14))
        self.weight = Layout.from_grid(torch.rand(4, 6) < 0.6, 4, shape[1:])
        self.in_a, self.in_b, self.in_square, self.in_weight = (
            bs.Pattern(own).mask().to(torch.empty(0).device)
            for own in (self.a, self.b, self.square, self.weight)
        )
        self.columns = torch.rand(shape).argsort(-1)
        self.index = bs.to_sparse(self.columns, self.a)
        self.batch = bs.to_sparse(torch.arange(2).view(2, 1, 1).expand(shape), self.a)
        self.row = bs.to_sparse(torch.arange(14).view(14, 1).expand(shape), self.a)
        self.causal = bs.Pattern.causal(14, 22)
        self.in_causal = self.causal.mask().to(self.in_a.device)


def softmax_over(x, visible):
    sees_any = visible.any(-1, keepdim=True)
    return x.masked_fill(~visible & sees_any, -torch.inf).softmax(-1) * visible


def scattered(o, x):
    return torch.zeros_like(x).scatter_add(2, o.columns, x) * o.in_b


# From the operands, x on the layout a, y on the layout b, and a dense d of their shape.
CASES = {
    "to_dense": (
        lambda o, x, y, d: bs.to_dense(x, -2),
        lambda o, x, y, d: torch.where(o.in_a, x, -2),
    ),
    "to_sparse": (lambda o, x, y, d: bs.to_sparse(d, o.weight), lambda o, x, y, d: d * o.in_weight),
    "constructor": (
        lambda o, x, y, d: bs.BlksprsTensor(o.a, x.values() + 1),
        lambda o, x, y, d: (x + 1) * o.in_a,
    ),
    "transpose": (lambda o, x, y, d: bs.transpose(x), lambda o, x, y, d: x.mT),
    "reshape": (lambda o, x, y, d: x.reshape((1, 2, 14, 22)).flatten_batch(), lambda o, x, y, d: x),
    "adapt_layout": (lambda o, x, y, d: bs.adapt_layout(x, 8), lambda o, x, y, d: x),
    "adapt_layout, unchanged": (lambda o, x, y, d: bs.adapt_layout(x, 4), lambda o, x, y, d: x),
    "adapt_layout, onto": (
        lambda o, x, y, d: bs.adapt_layout(x, o.b),
        lambda o, x, y, d: x * o.in_b,
    ),
    "repeat": (
        lambda o, x, y, d: bs.repeat(x, (2, 1, 2, 1)),
        lambda o, x, y, d: x.repeat(2, 1, 2, 1),
    ),
    "repeat_interleave": (
        lambda o, x, y, d: bs.repeat_interleave(x, 3),
        lambda o, x, y, d: x.repeat_interleave(3, 0),
    ),
    "split": (
        lambda o, x, y, d: bs.split(x, 2),
        lambda o, x, y, d: torch.stack(x.chunk(2, 2), 1).flatten(0, 1),
    ),
    "merge": (lambda o, x, y, d: bs.merge(x, 2, -2), lambda o, x, y, d: x.reshape(1, 28, 22)),
    "sum": (lambda o, x, y, d: x + y - x * y, lambda o, x, y, d: x + y - x * y),
    "beside": (
        lambda o, x, y, d: (1 - x) * d[0, 0] / 3 + d - 2 / bs.exp(x),
        lambda o, x, y, d: ((1 - x) * d[0, 0] / 3 + d - 2 / x.exp()) * o.in_a,
    ),
    "log": (
        lambda o, x, y, d: bs.log(x**2),
        lambda o, x, y, d: torch.where(o.in_a, x**2, 1).log(),
    ),
    "total": (
        lambda o, x, y, d: bs.sum(bs.clamp(-x, -1, 1)),
        lambda o, x, y, d: -x.clamp(-1, 1).sum(),
    ),
    "broadcast": (
        lambda o, x, y, d: bs.broadcast_sub(d[:, :, 0], d[0, 0], o.a),
        lambda o, x, y, d: (d[:, :, :1] - d[0, 0]) * o.in_a,
    ),
    "sparse by sparse": (
        lambda o, x, y, d: bs.matmul(x, bs.transpose(y)),
        lambda o, x, y, d: x @ y.mT,
    ),
    "sparse by dense": (lambda o, x, y, d: bs.matmul(x, d[0].mT), lambda o, x, y, d: x @ d[0].mT),
    "sparse by vector": (lambda o, x, y, d: bs.matmul(x, d[0, 0]), lambda o, x, y, d: x @ d[0, 0]),
    "dense by sparse": (lambda o, x, y, d: bs.matmul(d.mT, x), lambda o, x, y, d: d.mT @ x),
    "sampled product": (
        lambda o, x, y, d: bs.matmul(d, d.mT, o.square),
        lambda o, x, y, d: d @ d.mT * o.in_square,
    ),
    "linear": (
        lambda o, x, y, d: bs.linear(x, d[0], d[1, :, 0]),
        lambda o, x, y, d: functional.linear(x, d[0], d[1, :, 0]),
    ),
    "sparse weight": (
        lambda o, x, y, d: bs.linear(d, bs.to_sparse(d[0], o.weight), d[1, :, 0]),
        lambda o, x, y, d: functional.linear(d, d[0] * o.in_weight, d[1, :, 0]),
    ),
    "rows": (
        lambda o, x, y, d: bs.row_wise_add(y, bs.row_wise_sum(x)),
        lambda o, x, y, d: (y + x.sum(-1, keepdim=True)) * o.in_b,
    ),
    "row_wise_max": (
        lambda o, x, y, d: bs.row_wise_sub(x, bs.row_wise_max(x)),
        lambda o, x, y, d: (x - torch.where(o.in_a, x, -99).amax(-1, keepdim=True)) * o.in_a,
    ),
    "softmax": (lambda o, x, y, d: bs.softmax(x), lambda o, x, y, d: softmax_over(x, o.in_a)),
    "masked softmax": (
        lambda o, x, y, d: bs.softmax(x, o.causal),
        lambda o, x, y, d: softmax_over(x, o.in_a & o.in_causal),
    ),
    "layer_norm": (
        lambda o, x, y, d: bs.layer_norm(x, d[0, 0], d[0, 1]),
        lambda o, x, y, d: functional.layer_norm(x, (22,), d[0, 0], d[0, 1]) * o.in_a,
    ),
    "rms_norm": (
        lambda o, x, y, d: bs.rms_norm(x, d[0, 0]),
        lambda o, x, y, d: functional.rms_norm(x, (22,), d[0, 0], 1e-5),
    ),
    "gather": (
        lambda o, x, y, d: bs.gather(y, 2, o.index),
        lambda o, x, y, d: y.gather(2, o.columns) * o.in_a,
    ),
    "gather_mdi": (
        lambda o, x, y, d: bs.gather_mdi(y, o.batch, o.row, o.index),
        lambda o, x, y, d: y.gather(2, o.columns) * o.in_a,
    ),
    "scatter": (
        lambda o, x, y, d: bs.scatter(x, -1, o.index, o.b),
        lambda o, x, y, d: scattered(o, x),
    ),
    "scatter_reduce": (
        lambda o, x, y, d: bs.scatter_reduce(x, -1, o.index, o.weight),
        lambda o, x, y, d: torch.zeros_like(x).scatter_add(2, o.columns, x) * o.in_weight,
    ),
    "scatter_mdi": (
        lambda o, x, y, d: (
            bs.scatter_mdi(x, o.batch, o.row, o.index, o.b)
            + bs.scatter_reduce_mdi(x, o.batch, o.row, o.index, o.b)
        ),
        lambda o, x, y, d: 2 * scattered(o, x),
    ),
}
