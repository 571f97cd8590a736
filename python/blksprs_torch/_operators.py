"""Python's operators between a tensor and one of our objects, as PyTorch hands them over.

`torch.compile` calls no method such as `__add__` when the other operand is a tensor. It turns the
operator into one of the tensor's functions, and passes that to `__torch_function__`. It does not
say on which side of `@` the tensor stood, so that operator is missing here.
"""

from collections.abc import Sequence
from typing import Any

# From the name of a function of (tensor, ours) to our method that takes the tensor.
_METHODS = {
    "add": "__radd__",
    "sub": "__rsub__",
    "__rsub__": "__sub__",
    "mul": "__rmul__",
    "div": "__rtruediv__",
    "__rdiv__": "__truediv__",
    "__floordiv__": "__rfloordiv__",
    "__rfloordiv__": "__floordiv__",
    "remainder": "__rmod__",
    "__rmod__": "__mod__",
    "pow": "__rpow__",
    "__rpow__": "__pow__",
    "__and__": "__rand__",
    "bitwise_and": "__rand__",
    "__or__": "__ror__",
    "bitwise_or": "__ror__",
    "__eq__": "__eq__",
    "ne": "__ne__",
    "lt": "__gt__",
    "le": "__ge__",
    "gt": "__lt__",
    "ge": "__le__",
}


def operator_beside_tensor(kind: type, name: str, args: Sequence[Any], kwargs: Any) -> Any:
    if kwargs or len(args) != 2 or not isinstance(args[1], kind) or name not in _METHODS:
        return NotImplemented
    method = getattr(args[1], _METHODS[name], None)
    return NotImplemented if method is None else method(args[0])
