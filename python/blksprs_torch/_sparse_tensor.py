"""The block-sparse tensor, and its operators."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _native, _ops, _shapes
from ._layout import Layout
from ._operators import operator_beside_tensor
from ._program import Step
from ._runtime import autocast

Operand: TypeAlias = "BlksprsTensor | Tensor | float"


class BlksprsTensor:
    """A block-sparse tensor, made of a Layout and the values of its blocks.

    Absent blocks count as zeros. The values are an ordinary tensor, through which gradients flow.
    Beside a number or a dense tensor, arithmetic acts on the stored entries alone.
    """

    layout: Layout
    """Says which blocks are stored."""

    def __init__(self, layout: Layout, values: Tensor, _is_checked: bool = False) -> None:
        """Joins a layout and its `values`, [block_count, block_size, block_size].

        They are shared, unless blocks reach beyond the shape. A copy is then made, in which the
        part outside is zero.
        """
        self.layout = layout
        self._values = values
        if _is_checked:
            return
        if not torch.compiler.is_compiling():
            shape = _values_shape(layout)
            if values.shape != shape:
                raise _native.Error(
                    f"BlksprsTensor: expected values {list(shape)}, got {list(values.shape)}"
                )
        self._values = _zero_padded(layout, values)

    @staticmethod
    def zeros(layout: Layout, **options: Any) -> "BlksprsTensor":
        """Has zeros in the layout's blocks. It takes the keywords of `torch.zeros`."""
        return _filled(layout, torch.zeros, options)

    @staticmethod
    def ones(layout: Layout, **options: Any) -> "BlksprsTensor":
        """Has ones in the layout's blocks. It takes the keywords of `torch.ones`."""
        return _filled(layout, torch.ones, options)

    @staticmethod
    def randn(layout: Layout, **options: Any) -> "BlksprsTensor":
        """Has normal values in the layout's blocks. It takes the keywords of `torch.randn`."""
        return _filled(layout, torch.randn, options)

    def values(self) -> Tensor:
        """The stored blocks, ordered by batch entry, then row, then column."""
        return self._values

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that the tensor would have if it were dense."""
        return self.layout.shape

    @property
    def dtype(self) -> torch.dtype:
        """The type of the elements."""
        return self._values.dtype

    @property
    def device(self) -> torch.device:
        """The device that holds the values."""
        return self._values.device

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to or through the values."""
        return self._values.requires_grad

    @property
    def grad(self) -> "BlksprsTensor | None":
        """The gradient that the values have collected, on this tensor's layout."""
        grad = self._values.grad
        return None if grad is None else on(self.layout, grad)

    def dim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    def size(self, dim: int) -> int:
        """The extent of one axis, in elements."""
        return self.shape[dim]

    def to(self, *args: Any, **kwargs: Any) -> "BlksprsTensor":
        """Moves or converts the values, as `Tensor.to` does."""
        return on(self.layout, self._values.to(*args, **kwargs))

    def detach(self) -> "BlksprsTensor":
        """The same memory, with no gradient flowing through it."""
        return on(self.layout, self._values.detach())

    def requires_grad_(self, wanted: bool = True) -> "BlksprsTensor":
        """Makes the values collect their gradient."""
        self._values.requires_grad_(wanted)
        return self

    def reshape(self, shape: Sequence[int]) -> "BlksprsTensor":
        """Rearranges the batch axes, without a copy. The last two extents must stay."""
        return on(self.layout.reshape(shape), self._values)

    def flatten_batch(self) -> "BlksprsTensor":
        """Reshapes the tensor to have exactly one batch axis."""
        return self.reshape((torch.Size(self.shape[:-2]).numel(), *self.shape[-2:]))

    def __add__(self, other: Operand) -> "BlksprsTensor":
        return _combined(self, other, operator.add, operator.or_)

    def __sub__(self, other: Operand) -> "BlksprsTensor":
        return _combined(self, other, operator.sub, operator.or_)

    def __mul__(self, other: Operand) -> "BlksprsTensor":
        return _combined(self, other, operator.mul, operator.and_)

    __radd__ = __iadd__ = __add__
    __rmul__ = __imul__ = __mul__
    __isub__ = __sub__

    def __rsub__(self, other: Tensor | float) -> "BlksprsTensor":
        return mapped(self, lambda values: _beside(self, other) - values)

    def __truediv__(self, other: Tensor | float) -> "BlksprsTensor":
        return mapped(self, lambda values: values / _beside(self, other))

    __itruediv__ = __truediv__

    def __rtruediv__(self, other: Tensor | float) -> "BlksprsTensor":
        return mapped(self, lambda values: _beside(self, other) / values)

    def __pow__(self, exponent: float) -> "BlksprsTensor":
        return mapped(self, lambda values: values**exponent)

    def __neg__(self) -> "BlksprsTensor":
        return mapped(self, torch.neg)

    def __abs__(self) -> "BlksprsTensor":
        return mapped(self, torch.abs)

    def __matmul__(self, other: "BlksprsTensor | Tensor") -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: Tensor) -> Any:
        return matmul(other, self)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return operator_beside_tensor(BlksprsTensor, function.__name__, args, kwargs)

    def __repr__(self) -> str:
        return f"{self.layout}\n{self._values}"

    def _as_step(self) -> Step:
        return Step("sparse", self._values, self.layout)


def on(layout: Layout, values: Tensor) -> BlksprsTensor:
    """For values that fit the layout, and whose padding is zero."""
    return BlksprsTensor(layout, values, _is_checked=True)


def computed(
    step: Step, shape: Sequence[int], block_size: int, dtype: torch.dtype
) -> BlksprsTensor:
    """The result of a step that finds its own layout."""
    values, handle = _ops.sparse(step, block_size, dtype)
    return on(Layout(handle, shape, block_size), values)


def computed_like(x: BlksprsTensor, step: Step, dtype: torch.dtype | None = None) -> BlksprsTensor:
    """The result of a step that keeps x's layout."""
    return on(x.layout, _ops.dense(step, x.values().shape, dtype or x.dtype))


def mapped(x: BlksprsTensor, function: Callable[[Tensor], Tensor]) -> BlksprsTensor:
    """Applies an elementwise function to the stored entries."""
    return on(x.layout, _zero_padded(x.layout, function(x.values())))


def cast(x: Any, to_float32: bool = False) -> Any:
    """A dense or a sparse operand under `torch.autocast`."""
    if isinstance(x, BlksprsTensor):
        return on(x.layout, autocast(x.values(), to_float32))
    return autocast(x, to_float32) if isinstance(x, Tensor) else x


def matmul(a: BlksprsTensor | Tensor, b: BlksprsTensor | Tensor, out: Layout | None = None) -> Any:
    """Multiplies matrices, and skips absent blocks. Batch axes broadcast.

    Given a layout `out`, it computes only those blocks, from operands of either kind. Otherwise
    the result is sparse if both operands are, and else dense.
    """
    a, b = cast(a), cast(b)
    shape = _shapes.of_product(a.shape, b.shape)
    if out is not None:
        return computed(Step("matmul", a, b, out), shape, out.block_size, a.dtype)
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a @ b
    if isinstance(a, BlksprsTensor) and isinstance(b, BlksprsTensor):
        return computed(Step("matmul", a, b), shape, a.layout.block_size, a.dtype)
    return _ops.dense(Step("matmul", a, b), shape, a.dtype)


def _values_shape(layout: Layout) -> tuple[int, int, int]:
    return layout.block_count, layout.block_size, layout.block_size


def _zero_padded(layout: Layout, values: Tensor) -> Tensor:
    size = layout.block_size
    if layout.shape[-2] % size == 0 and layout.shape[-1] % size == 0:
        return values
    return _ops.dense(Step("zero_padding", values, layout), values.shape, values.dtype)


def _filled(layout: Layout, fill: Callable[..., Tensor], options: dict[str, Any]) -> BlksprsTensor:
    values = fill(_values_shape(layout), **{**options, "requires_grad": False})
    return on(
        layout, _zero_padded(layout, values).requires_grad_(options.get("requires_grad", False))
    )


def _beside(x: BlksprsTensor, other: Tensor | float) -> Tensor | float:
    """`other` at each of x's stored positions."""
    if isinstance(other, BlksprsTensor):
        raise TypeError("a sparse tensor cannot divide another, since its absent blocks are zeros")
    if not isinstance(other, Tensor) or other.dim() == 0:
        return other
    return _ops.dense(Step("spread", other, x.layout), x.values().shape, other.dtype)


def _combined(
    a: BlksprsTensor,
    b: Operand,
    combine: Callable[[Any, Any], Tensor],
    join: Callable[[Layout, Layout], Layout],
) -> BlksprsTensor:
    if not isinstance(b, BlksprsTensor):
        return mapped(a, lambda values: combine(values, _beside(a, b)))
    if a.layout is b.layout or (not torch.compiler.is_compiling() and a.layout == b.layout):
        return on(a.layout, combine(a.values(), b.values()))
    layout = join(a.layout, b.layout)
    left = computed(Step("onto", a, layout), layout.shape, layout.block_size, a.dtype)
    right = computed_like(left, Step("onto", b, layout), b.dtype)
    return on(layout, combine(left.values(), right.values()))
