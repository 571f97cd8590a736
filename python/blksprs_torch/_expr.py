"""The expressions in which scores and masks are written."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias

import torch

from ._operators import operator_beside_tensor
from ._program import PAIR_FIELDS, Function, Term

Operand: TypeAlias = "Expr | torch.Tensor | float"


class Expr(Term):
    """One number that is yet to be computed: a floating one, an integer or a boolean.

    It takes Python's operators, this package's elementwise functions, and PyTorch's of the same
    names. The other operands may be numbers, or tensors without axes.
    """

    def __init__(self, value: Operand) -> None:
        self._name, self._operands = "of", (value,)

    def to(self, dtype: torch.dtype | torch.device | None) -> "Expr":
        """Converts it as a tensor would be. A device changes nothing."""
        return Traced("to", self, dtype) if isinstance(dtype, torch.dtype) else self

    def __add__(self, other: Operand) -> "Expr":
        return Traced("+", self, other)

    def __radd__(self, other: Operand) -> "Expr":
        return Traced("+", other, self)

    def __sub__(self, other: Operand) -> "Expr":
        return Traced("-", self, other)

    def __rsub__(self, other: Operand) -> "Expr":
        return Traced("-", other, self)

    def __mul__(self, other: Operand) -> "Expr":
        return Traced("*", self, other)

    def __rmul__(self, other: Operand) -> "Expr":
        return Traced("*", other, self)

    def __truediv__(self, other: Operand) -> "Expr":
        return Traced("/", self, other)

    def __rtruediv__(self, other: Operand) -> "Expr":
        return Traced("/", other, self)

    def __floordiv__(self, other: Operand) -> "Expr":
        return Traced("floor_divide", self, other)

    def __rfloordiv__(self, other: Operand) -> "Expr":
        return Traced("floor_divide", other, self)

    def __mod__(self, other: Operand) -> "Expr":
        return Traced("%", self, other)

    def __rmod__(self, other: Operand) -> "Expr":
        return Traced("%", other, self)

    def __pow__(self, other: Operand) -> "Expr":
        return Traced("pow", self, other)

    def __rpow__(self, other: Operand) -> "Expr":
        return Traced("pow", other, self)

    def __and__(self, other: Operand) -> "Expr":
        return Traced("&", self, other)

    def __rand__(self, other: Operand) -> "Expr":
        return Traced("&", other, self)

    def __or__(self, other: Operand) -> "Expr":
        return Traced("|", self, other)

    def __ror__(self, other: Operand) -> "Expr":
        return Traced("|", other, self)

    # `torch.compile` does not fall back from `a += b` to `a + b`.
    __iadd__, __isub__, __imul__, __itruediv__ = __add__, __sub__, __mul__, __truediv__
    __ifloordiv__, __imod__, __ipow__ = __floordiv__, __mod__, __pow__
    __iand__, __ior__ = __and__, __or__

    def __eq__(self, other: Operand) -> "Expr":  # type: ignore[override]
        return Traced("==", self, other)

    def __ne__(self, other: Operand) -> "Expr":  # type: ignore[override]
        return Traced("!=", self, other)

    def __lt__(self, other: Operand) -> "Expr":
        return Traced("<", self, other)

    def __le__(self, other: Operand) -> "Expr":
        return Traced("<=", self, other)

    def __gt__(self, other: Operand) -> "Expr":
        return Traced("<", other, self)

    def __ge__(self, other: Operand) -> "Expr":
        return Traced("<=", other, self)

    def __neg__(self) -> "Expr":
        return Traced("negate", self)

    def logical_not(self) -> "Expr":
        """`~self`, in a form that `torch.compile` can trace."""
        return Traced("~", self)

    __invert__ = logical_not

    def __abs__(self) -> "Expr":
        return Traced("abs", self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an Expr has no value yet, so it is neither true nor false: in place of if, and, or, "
            "not, min and max, use where, &, |, ~, minimum and maximum"
        )

    # These three let masks that were written for index tensors combine, as FlexAttention's do.
    device = None

    def new_ones(self, size: tuple[()], dtype: torch.dtype) -> "Expr":
        """The number 1, of that type."""
        return Expr(1).to(dtype)

    def new_zeros(self, size: tuple[()], dtype: torch.dtype) -> "Expr":
        """The number 0, of that type."""
        return Expr(0).to(dtype)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name = function.__name__
        if name == "__getitem__":
            return lookup(args[0], *(args[1] if isinstance(args[1], tuple) else args[1:]))
        if _OPERANDS.get(name) == len(args) and not any((kwargs or {}).values()):
            return Traced(name, *args)
        return operator_beside_tensor(Expr, name, args, kwargs)


# PyTorch's functions that have namesakes here, with the number of their operands.
_OPERANDS = {
    **dict.fromkeys(("abs", "cos", "exp", "gelu", "isnan", "log", "relu"), 1),
    **dict.fromkeys(("rsqrt", "sigmoid", "silu", "sin", "sqrt", "tanh"), 1),
    **dict.fromkeys(("floor_divide", "maximum", "minimum", "pow"), 2),
    **dict.fromkeys(("clamp", "where"), 3),
}


class Traced(Expr):
    """The result of one of the library's functions."""

    def __init__(self, name: str, *operands: Any) -> None:
        self._name, self._operands = name, operands


def lookup(table: torch.Tensor, *index: Operand) -> Expr:
    """The element of `table` at an index, which is one integer for each axis.

    A floating table gets a gradient. An index outside the table is an Error, unless the pair is
    hidden. Outside `torch.compile`, `table[p.head, p.key]` means the same.
    """
    return Traced("lookup", table, *index)


class AttentionPair(NamedTuple):
    """What a score or a mask may depend on, for one pair of a query and a key."""

    score: Expr
    """The score after the scale and the built-in options. A mask may not use it."""
    batch: Expr
    """The index over all of q's axes before the heads, flattened."""
    head: Expr
    """The index of q's head."""
    query: Expr
    """The row of q."""
    key: Expr
    """The row of k."""
    position: Expr
    """Where the query stands among the keys: query + keys - queries."""


PairFunction: TypeAlias = Callable[[AttentionPair], Operand]
_PAIR = AttentionPair(*[Traced(f"@{n}") for n in range(PAIR_FIELDS)])


def function_of(function: PairFunction | None) -> Function | None:
    """Calls the user's function, once."""
    if function is None:
        return None
    result: Operand | None = function(_PAIR)
    if result is None:
        raise TypeError("expected an Expr or a number, got None: does the function return nothing?")
    return Function(result if isinstance(result, Expr) else Expr(result))
