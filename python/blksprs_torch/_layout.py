"""Which blocks of a block-sparse tensor are present."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from . import _native, _ops, _shapes
from ._drawn import Drawn
from ._handles import entry_of
from ._program import CallDevice, Step
from ._runtime import CPU, device_named, untraced

if TYPE_CHECKING:
    from ._sparse_tensor import BlksprsTensor


class Layout(Drawn):
    """Says which blocks of a tensor [batch..., rows, cols] are present. It is immutable.

    Blocks are square, and their side is a power of two up to 256. Shapes count elements, and need
    not be multiples of the block size. Make one with the static methods, such as `from_grid`.
    """

    shape: tuple[int, ...]
    """The shape in elements, [batch..., rows, cols]."""
    block_size: int
    """The side of a block, in elements."""

    def __init__(self, _handle: Tensor, _shape: Sequence[int], _block_size: int) -> None:
        """This is for the package alone."""
        self._handle = _handle
        self.shape = tuple(_shape)
        self.block_size = _block_size

    @staticmethod
    def full(shape: Sequence[int], block_size: int) -> "Layout":
        """Has every block."""
        return _made(shape, block_size, "full", shape, block_size)

    @staticmethod
    def from_grid(present: Tensor, block_size: int, shape: Sequence[int] | None = None) -> "Layout":
        """Has the blocks where `present`, [batch..., block rows, block cols], is not zero.

        Give a `shape` if it ends inside the last block row or column.
        """
        if shape is None:
            shape = _shapes.of_grid(present.shape, block_size)
        return _made(shape, block_size, "from_grid", present, block_size, shape)

    @staticmethod
    def from_blocks(
        shape: Sequence[int], block_size: int, blocks: Tensor | Sequence[Sequence[int]]
    ) -> "Layout":
        """Has the listed blocks, each as (row, col) or (batch entry, row, col), in any order."""
        places = torch.as_tensor(blocks, device="cpu")
        if places.numel() > 0 and (
            places.is_floating_point() or places.shape[1:] not in ((2,), (3,))
        ):
            raise _native.Error("Layout.from_blocks: expected two or three integers for each block")
        places = torch.nn.functional.pad(places, (max(3 - places.shape[-1], 0), 0))
        return _made(shape, block_size, "from_blocks", shape, block_size, places[: len(blocks)])

    @staticmethod
    def top_k(
        scores: Tensor, k: int, block_size: int, shape: Sequence[int] | None = None
    ) -> "Layout":
        """Has the k blocks with the highest scores in each block row. Among equals the first wins.

        `scores` is [batch..., block rows, block cols]. Nothing waits for the GPU.
        """
        if shape is None:
            shape = _shapes.of_grid(scores.shape, block_size)
        return _made(shape, block_size, "top_k", scores, k, block_size, shape)

    @staticmethod
    def random(shape: Sequence[int], count: int, block_size: int, seed: int) -> "Layout":
        """Has `count` random blocks in each block row, which are drawn from `seed`."""
        return _made(shape, block_size, "random", shape, count, block_size, seed)

    @staticmethod
    def nonzero(x: "Tensor | BlksprsTensor", block_size: int) -> "Layout":
        """Has the blocks of x that hold an element other than zero. A NaN counts as one."""
        return _made(x.shape, block_size, "nonzero", x, block_size)

    @staticmethod
    def adaption(layout: "Layout", block_size: int) -> "Layout":
        """Has the blocks of size `block_size` that overlap a block of `layout`."""
        return _made(layout.shape, block_size, "adaption", layout, block_size)

    @staticmethod
    def product(a: "Layout", b: "Layout") -> "Layout":
        """Has the blocks of a matrix product that can be other than zero."""
        return _made(_shapes.of_product(a.shape, b.shape), a.block_size, "product", a, b)

    @staticmethod
    def product_fast(a: "Layout", b: "Layout") -> "Layout":
        """Has block (r, c) if row r of `a` and column c of `b` both have a block."""
        return _made(_shapes.of_product(a.shape, b.shape), a.block_size, "product_fast", a, b)

    @staticmethod
    def product_outer(a: "Layout", b: "Layout") -> "Layout":
        """Has block (r, c) if row r of `a` or column c of `b` has a block."""
        return _made(_shapes.of_product(a.shape, b.shape), a.block_size, "product_outer", a, b)

    @staticmethod
    def distribution(index: "BlksprsTensor", dim: int, target: Sequence[int]) -> "Layout":
        """Has the blocks that a gather or scatter along `dim` addresses in the shape `target`."""
        return _made(target, index.layout.block_size, "distribution", index, dim, target)

    @staticmethod
    def distribution_mdi(
        batch: "BlksprsTensor", row: "BlksprsTensor", col: "BlksprsTensor", target: Sequence[int]
    ) -> "Layout":
        """Has the blocks that `gather_mdi` or `scatter_mdi` addresses in the shape `target`."""
        return _made(target, col.layout.block_size, "distribution_mdi", batch, row, col, target)

    @staticmethod
    def causal(lengths: Tensor, block_size: int) -> "Layout":
        """Has the blocks that causal attention needs, as [batch..., longest, longest]."""
        return measured(_ops.handle(Step("layout_causal", lengths, block_size)))

    @staticmethod
    def window(lengths: Tensor, width: int, block_size: int) -> "Layout":
        """Has those blocks of `causal` in which a query sees one of its last `width` keys."""
        return measured(_ops.handle(Step("layout_window", lengths, width, block_size)))

    @property
    def block_count(self) -> int:
        """The number of present blocks, over all batch entries."""
        return int(_ops.read(Step("layout_block_count", self)))

    @property
    def density(self) -> float:
        """The share of the grid's blocks that are present."""
        return float(_ops.read(Step("layout_density", self)))

    def is_row_striped(self) -> bool:
        """Whether every block row is either full or empty."""
        return bool(_ops.read(Step("layout_is_row_striped", self)))

    def transposed(self) -> "Layout":
        """The layout with its last two axes swapped."""
        return _made(_shapes.transposed(self.shape), self.block_size, "transposed", self)

    def reshape(self, shape: Sequence[int]) -> "Layout":
        """The same blocks under other batch axes. One extent may be -1."""
        handle = _ops.handle(Step("layout_reshape", self, shape))
        return Layout(handle, _shapes.filled_in(shape, self.shape), self.block_size)

    def coordinates(self, device: torch.types.Device = "cpu") -> Tensor:
        """The batch entry, row and column of each block in storage order, as [block_count, 3]."""
        places: Tensor = _ops.read(
            Step("layout_coordinates", self, CallDevice()), device_named(device)
        )
        return places

    def grid(self) -> Tensor:
        """A boolean CPU tensor [batch..., block rows, block cols], true for present blocks."""
        present: Tensor = _ops.read(Step("layout_grid", self), CPU)
        return present

    def __and__(self, other: "Layout") -> "Layout":
        if not isinstance(other, Layout):
            return NotImplemented
        return _made(
            _shapes.broadcast(self.shape, other.shape), self.block_size, "and", self, other
        )

    def __or__(self, other: "Layout") -> "Layout":
        if not isinstance(other, Layout):
            return NotImplemented
        return _made(_shapes.broadcast(self.shape, other.shape), self.block_size, "or", self, other)

    __iand__ = __and__
    __ior__ = __or__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and bool(_ops.read(Step("layout_equals", self, other)))

    def __hash__(self) -> int:
        return hash((self.shape, self.block_size))

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout.from_blocks, (self.shape, self.block_size, self.coordinates())


def _made(shape: Sequence[int], block_size: int, name: str, *arguments: Any) -> Layout:
    return Layout(_ops.handle(Step(f"layout_{name}", *arguments)), shape, block_size)


@untraced
def measured(handle: Tensor) -> Layout:
    """For a layout whose shape only the library knows."""
    own = entry_of(handle).value
    assert isinstance(own, _native.Layout)
    return Layout(handle, own.shape, own.block_size)
