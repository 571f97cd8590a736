"""A call of the library as the arguments of one of PyTorch's ops.

A call is a tree of *steps*, which are the functions of `_native.steps`. `encoded` splits it into
tensors, integers and floats, and a *program*: a string that holds the rest, in postfix order.
`torch.compile` traces that, so it sees each tensor and each dynamic size, even inside a score.

    t0 h1 i0 r0    a tensor, the value of a handle, an integer and a float, by their places
    =None          a constant
    name/3         calls a step on the last three values; `list` makes a list of them
    { ... }        a function of a pair, in which @n is one of its fields or the n-th value after
"""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _native
from ._handles import Held, entry_of
from ._runtime import TYPES, lent, native_device

PAIR_FIELDS = 6
_INTEGERS, _FLOATS = (int, torch.SymInt), (float, torch.SymFloat)


class Step:
    def __init__(self, name: str, *arguments: Any) -> None:
        self.name = name
        self.arguments = arguments


class Term:
    """A step inside a function, which may use it often. A field of the pair has no operands."""

    _name: str
    _operands: tuple[Any, ...]


class Function:
    """A function of a pair."""

    def __init__(self, body: Term) -> None:
        self.body = body


class CallDevice:
    """Stands for the device on which the call runs."""


class Encoder:
    """Every op runs through it, so it takes many values in each call."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.tensors: list[torch.Tensor] = []
        self.integers: list[Any] = []
        self.floats: list[Any] = []

    def add(self, values: Sequence[Any]) -> None:
        words = self.words
        for value in values:
            kind = type(value)  # quicker than an `isinstance` that fails
            if value is None:
                words.append("=None")
            elif kind is Step:
                self.add(value.arguments)
                words.append(f"{value.name}/{len(value.arguments)}")
            elif kind is bool:
                words.append("=True" if value else "=False")
            elif kind in _FLOATS:
                words.append(f"r{len(self.floats)}")
                self.floats.append(value)
            elif kind is Function:
                words.append("{")
                try:
                    self._add_term(value.body, {}, len(self.tensors))
                except RecursionError:
                    raise _native.Error(
                        "Expr: expected fewer operations in a row; use a table"
                    ) from None
                words.append("}")
            elif isinstance(value, torch.Tensor):
                words.append(f"t{len(self.tensors)}")
                self.tensors.append(value)
            elif isinstance(value, Held):
                words.append(f"h{len(self.tensors)}")
                self.tensors.append(value._handle)
            elif isinstance(value, _INTEGERS):
                words.append(f"i{len(self.integers)}")
                self.integers.append(value)
            else:
                self._add_other(value)

    def _add_other(self, value: Any) -> None:
        if isinstance(value, (tuple, list)):
            self.add((Step("list", *value),))
        elif hasattr(value, "_as_step"):
            self.add((value._as_step(),))
        elif isinstance(value, torch.dtype):
            self.words.append(f"={value}")
        elif isinstance(value, CallDevice):
            self.words.append("=device")
        elif isinstance(value, numbers.Real):  # such as NumPy's
            self.add((int(value) if isinstance(value, numbers.Integral) else float(value),))
        else:
            raise TypeError(f"blksprs_torch: cannot take an argument of type {type(value)}")

    def _add_term(self, term: Term, known: dict[int, int], first_table: int) -> None:
        """Inside a function, each term and each table is added once."""
        words = self.words
        for x in term._operands:
            if not isinstance(x, Term):
                self._add_leaf(x, first_table)
            elif not x._operands:
                words.append(x._name)
            elif id(x) in known:
                words.append(f"@{known[id(x)]}")
            else:
                self._add_term(x, known, first_table)
        words.append(f"expr_{term._name}/{len(term._operands)}" if term._operands else term._name)
        known[id(term)] = PAIR_FIELDS + len(known)

    def _add_leaf(self, value: Any, first_table: int) -> None:
        if not isinstance(value, torch.Tensor):
            self.add((value,))
            return
        place = first_table
        while place < len(self.tensors) and self.tensors[place] is not value:
            place += 1
        if place == len(self.tensors):
            self.tensors.append(value)
        self.words.append(f"t{place}")


def encoded(step: Step) -> tuple[str, list[torch.Tensor], list[int], list[float]]:
    encoder = Encoder()
    encoder.add((step,))
    return " ".join(encoder.words), encoder.tensors, encoder.integers, encoder.floats


_STEPS: dict[str, Callable[..., Any]] = {
    "list": lambda *items: items,
    **{name: step for name, step in vars(_native.steps).items() if not name.startswith("_")},
}
_CONSTANTS = {
    "None": None,
    "True": True,
    "False": False,
    **{str(dtype): own for own, dtype in TYPES.items()},
}


def _translated(words: Sequence[str]) -> Callable[..., Any]:
    """A Python function of (tensors, integers, floats, device), which beats interpreting the words.

    Its source holds only our own names, and numbers.
    """
    names: dict[str, Any] = {"native_device": native_device}

    def named(value: Any) -> str:
        names[f"known{len(names)}"] = value
        return f"known{len(names) - 1}"

    lines = ["def run(t, i, r, device):"]
    stack: list[str] = []
    shared: list[str] | None = None  # inside a function
    for number, word in enumerate(words):
        indent = " " if shared is None else "  "
        name, is_call, count = word.rpartition("/")
        if is_call:
            first = len(stack) - int(count)
            lines.append(
                f"{indent}value{number} = {named(_STEPS[name])}({', '.join(stack[first:])})"
            )
            stack[first:] = [f"value{number}"]
            if shared is not None:
                shared.append(stack[-1])
        elif word == "{":
            lines.append(f" def function{number}(pair):")
            stack.append(f"function{number}")
            shared = [f"pair[{n}]" for n in range(PAIR_FIELDS)]
        elif word == "}":
            lines.append(f"  return {stack.pop()}")
            shared = None
        elif word[0] == "@" and shared is not None:
            stack.append(shared[int(word[1:])])
        elif word == "=device":
            stack.append("native_device(device)")
        elif word[0] != "=":
            source = {"t": "t", "h": "t", "i": "i", "r": "r"}[word[0]]
            stack.append(f"{source}[{int(word[1:])}]")
        elif word[1:] in _CONSTANTS:
            stack.append(named(_CONSTANTS[word[1:]]))
        else:
            raise _native.Error(f"blksprs_torch: the library lacks the type {word[1:]}")
    exec("\n".join([*lines, f" return {stack.pop()}"]), names)
    run: Callable[..., Any] = names["run"]
    return run


class Program:
    def __init__(self, text: str) -> None:
        words = text.split(" ")
        self.op = words[-1].rpartition("/")[0]
        self.handles = frozenset(int(w[1:]) for w in words if w[0] == "h" and w[1:].isdigit())
        self.run = _translated(words)

    def device_of(self, tensors: Sequence[torch.Tensor]) -> torch.device:
        """For a call without a result tensor: the first GPU among those of its arguments."""
        for place, x in enumerate(tensors):
            device = entry_of(x).device if place in self.handles else x.device
            if device.type != "cpu":
                return device
        return torch.device("cpu")

    def lent(self, tensors: Sequence[torch.Tensor], learning: Sequence[int] = ()) -> list[Any]:
        return [
            entry_of(x).value if place in self.handles else lent(x, place in learning)
            for place, x in enumerate(tensors)
        ]


parsed = functools.lru_cache(maxsize=1024)(Program)
