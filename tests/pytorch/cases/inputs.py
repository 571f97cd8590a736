"""What the families of cases share."""

import math

import torch
from operations import DTYPES, OPERATIONS
from recorder import Recorder

F64, F32, F16, BF16, I32, I64, BOOL = DTYPES
FLOATS = DTYPES[:4]
INF, NAN = math.inf, math.nan
NOT_FINITE_DY = (INF, 1.0, NAN, 0.0, -INF)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

recorder = Recorder()
case, error = recorder.case, recorder.error


def tensor(values, dtype=F32):
    return torch.tensor(values, dtype=F64 if dtype.is_floating_point else I64).to(dtype)


def normal(*shape, dtype=F32):
    """The same for each call with one shape, so that it is stored once."""
    generator = torch.Generator().manual_seed(hash(shape) % 1000)
    return torch.randn(shape, generator=generator).to(dtype)


def edges(dtype):
    """16 values, so that they fill whole vector registers."""
    if dtype == BOOL:
        return tensor([0, 1], BOOL)
    if not dtype.is_floating_point:
        most = torch.iinfo(dtype).max
        odd = 2**53 + 1 if dtype == I64 else 2**24 + 1
        return tensor([0, 1, -3, odd, odd - 1, most, most - 1, -most - 1], dtype)
    info = torch.finfo(dtype)
    sizes = [0.0, INF, info.max, info.tiny * info.eps, 1.0, 0.5, 1000.0]
    return tensor([sign * size for size in sizes for sign in (1, -1)] + [NAN, info.tiny], dtype)


def all_pairs(dtype):
    values = edges(dtype)
    if dtype.is_floating_point:
        values = torch.cat([values[[0, 1, 2, 3, 4, 6, 8, 14]], tensor([-3, 0.5], dtype)])
    return torch.meshgrid(values, values, indexing="ij")


def only_we_refuse(op, *arguments):
    error(op, *arguments, in_pytorch_too=False)


def in_f64(op):
    """Rounds once, where PyTorch rounds or overflows on the way."""

    def call(*arguments):
        dtype = next(x.dtype for x in arguments if torch.is_tensor(x) and x.is_floating_point())
        results = OPERATIONS[op](*(x.double() if torch.is_tensor(x) else x for x in arguments))
        return results if results.dtype == BOOL else results.to(dtype)

    return call
