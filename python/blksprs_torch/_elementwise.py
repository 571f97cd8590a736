"""Functions of an Expr, or of each stored entry of a BlksprsTensor. Absent blocks stay absent."""

from collections.abc import Callable
from typing import Any, Protocol, overload

import torch
from torch import Tensor
from torch.nn import functional

from ._expr import Expr, Operand, Traced
from ._sparse_tensor import BlksprsTensor, mapped


class Unary(Protocol):
    @overload
    def __call__(self, x: BlksprsTensor, /) -> BlksprsTensor: ...
    @overload
    def __call__(self, x: Tensor, /) -> Tensor: ...
    @overload
    def __call__(self, x: Expr | float, /) -> Expr: ...


def _applied(name: str, of_tensor: Callable[..., Tensor], x: Any, *others: Any) -> Any:
    if isinstance(x, BlksprsTensor):
        return mapped(x, lambda values: of_tensor(values, *others))
    if isinstance(x, Tensor) and not any(isinstance(other, Expr) for other in others):
        return of_tensor(x, *others)
    return Traced(name, x, *others)


def _unary(name: str, of_tensor: Callable[[Tensor], Tensor], meaning: str) -> Unary:
    def function(x: Any, /) -> Any:
        return _applied(name, of_tensor, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning} of an Expr, or of each entry that a tensor stores."
    return function


abs = _unary("abs", torch.abs, "The absolute value")
exp = _unary("exp", torch.exp, "The exponential")
log = _unary("log", torch.log, "The natural logarithm")
sqrt = _unary("sqrt", torch.sqrt, "The square root")
rsqrt = _unary("rsqrt", torch.rsqrt, "The reciprocal square root")
sin = _unary("sin", torch.sin, "The sine")
cos = _unary("cos", torch.cos, "The cosine")
tanh = _unary("tanh", torch.tanh, "The hyperbolic tangent")
sigmoid = _unary("sigmoid", torch.sigmoid, "The logistic function")
relu = _unary("relu", torch.relu, "The positive part")
gelu = _unary("gelu", functional.gelu, "The exact GELU")
gelu_tanh = _unary(
    "gelu_tanh", lambda x: functional.gelu(x, approximate="tanh"), "GELU's tanh approximation"
)
silu = _unary("silu", functional.silu, "The SiLU")


def pow(base: "BlksprsTensor | Operand", exponent: Operand) -> Any:
    """Raises an Expr, or each entry that a tensor stores, to a power."""
    return _applied("pow", torch.pow, base, exponent)


def clamp(x: "BlksprsTensor | Operand", low: Operand, high: Operand) -> Any:
    """Limits an Expr, or each entry that a tensor stores, to the range from `low` to `high`."""
    return _applied("clamp", torch.clamp, x, low, high)


def dropout(x: BlksprsTensor, probability: float, training: bool = True) -> BlksprsTensor:
    """Applies PyTorch's dropout to the stored entries."""
    return mapped(x, lambda values: functional.dropout(values, probability, training))


def sum(x: BlksprsTensor) -> Tensor:
    """The sum of the stored entries."""
    return x.values().sum()


def where(condition: Operand, a: Operand, b: Operand) -> Expr:
    """Takes `a` if the boolean `condition` is true, and else `b`. Both are always computed."""
    return Traced("where", condition, a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    """The smaller of the two."""
    return Traced("minimum", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    """The larger of the two."""
    return Traced("maximum", a, b)


def floor_divide(a: Operand, b: Operand) -> Expr:
    """The quotient of two integers, rounded down, as `a // b` gives it."""
    return Traced("floor_divide", a, b)


def to_integer(x: Operand) -> Expr:
    """Rounds towards zero, to an integer."""
    return Traced("to_integer", x)


def isnan(x: Operand) -> Expr:
    """Whether x is NaN."""
    return Traced("isnan", x)
