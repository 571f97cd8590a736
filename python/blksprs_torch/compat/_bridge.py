"""Between the pairs of tensors of this API, and the package's own classes."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from .. import _sparse_tensor
from .._handles import entry_at, handle_for
from .._layout import Layout, measured
from .._runtime import untraced
from .._sparse_tensor import on
from . import _checks

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Sparse = _sparse_tensor.BlksprsTensor
LayoutCache = dict[str, Any] | None

NARROW_TYPES = (torch.uint8, torch.int8, torch.int16)


class BlksprsTensor(Tensor):
    """Marks a tensor as the blocks of a sparse one. It is a tensor in every other way."""

    @staticmethod
    def wrap(tensor: Tensor) -> "BlksprsTensor":
        """Marks a tensor, without a copy. Inside `torch.compile` it stays unmarked."""
        if torch.compiler.is_compiling():
            return cast(BlksprsTensor, tensor)
        return tensor.as_subclass(BlksprsTensor)


def op(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Keeps a function out of compiled graphs, since it reads layouts, and ignores marks in it."""

    @untraced
    def unmarked(*args: Any, **kwargs: Any) -> Result:
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs)

    @functools.wraps(function)  # `torch.compile` would undo a `disable` at the top
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return unmarked(*args, **kwargs)

    return call


class _Known(NamedTuple):
    state: tuple[Any, ...]
    layout: Layout
    block_count: int


_known = WeakIdKeyDictionary()


def _remember(grid: Tensor, layout: Layout, block_count: int) -> _Known:
    known = _Known(_state_of(grid, layout.block_size), layout, block_count)
    if not grid.is_inference():  # which counts no changes
        _known[grid] = known
    return known


def _state_of(grid: Tensor, block_size: int) -> tuple[Any, ...]:
    return None if grid.is_inference() else grid._version, grid.data_ptr(), block_size


def _read(grid: Tensor, block_size: int) -> _Known:
    """A layout is read, which waits for the GPU, only when it is new or was changed in place."""
    known: _Known | None = _known.get(grid)
    if known is not None and known.state == _state_of(grid, block_size):
        return known
    _checks.validate_sparsity_block_size(block_size)
    _checks.validate_sparsity_layout(_checks.ensure_contiguous(grid))
    layout = Layout.from_grid(grid.bool(), block_size)
    return _remember(grid, layout, layout.block_count)


def layout_of(grid: Tensor, block_size: int, beside: Tensor | None = None) -> Layout:
    if beside is not None:
        _checks.validate_device(beside, grid)
    return _read(grid, block_size).layout


def widened(x: Tensor) -> Tensor:
    """x in a type that the library has, and unmarked, since ops on subclasses take the long way."""
    _checks.validate_dtype_supported(x)
    if x.dtype in NARROW_TYPES:
        return x.int()
    return x.as_subclass(Tensor) if type(x) is BlksprsTensor else x


def sparse_of(x: Tensor, grid: Tensor, block_size: int) -> Sparse:
    _checks.validate_dimensions(x)
    _checks.validate_device(x, grid)
    known = _read(grid, block_size)
    _checks.validate_blocks(x, known.block_count, block_size)
    return on(known.layout, widened(x))


def blocks_of(x: Sparse, dtype: torch.dtype | None = None) -> BlksprsTensor:
    return x.values().to(dtype or x.dtype).as_subclass(BlksprsTensor)


def _layout_at(key: int) -> Layout:
    entry = entry_at(key)
    return measured(handle_for(entry.value, entry.device))


@functools.lru_cache(maxsize=64)
def _grid_at(key: int, device: torch.device) -> tuple[Tensor, int]:
    layout = _layout_at(key)
    return layout.grid().to(device), layout.block_count


def grid_of(layout: Layout, device: torch.device) -> Tensor:
    """A tensor of the caller's own, which later calls need not read."""
    shared, block_count = _grid_at(int(layout._handle), device)
    grid = shared.clone()
    if layout.shape[-2] % layout.block_size == 0 and layout.shape[-1] % layout.block_size == 0:
        _remember(grid, layout, block_count)
    return grid


def is_full(layout: Layout, device: torch.device) -> bool:
    grid, block_count = _grid_at(int(layout._handle), device)
    return block_count == grid.numel()


@functools.lru_cache(maxsize=64)
def _product_at(first: int, second: int) -> Layout:
    return Layout.product(_layout_at(first), _layout_at(second))


def product_of(a: Layout, b: Layout) -> Layout:
    return _product_at(int(a._handle), int(b._handle))


def pair_of(x: Sparse, dtype: torch.dtype | None = None) -> tuple[BlksprsTensor, Tensor]:
    return blocks_of(x, dtype), grid_of(x.layout, x.device)


@functools.lru_cache(maxsize=64)
def _derived_at(
    key: int, device: torch.device, derive: Callable[..., Tensor], *rest: Any
) -> Layout:
    return Layout.from_grid(derive(_grid_at(key, device)[0], *rest), _layout_at(key).block_size)


def derived(x: Sparse, derive: Callable[..., Tensor], *rest: Any) -> Layout:
    """The layout `derive(x's grid, *rest)`. It is kept, so that its plans are too."""
    return _derived_at(int(x.layout._handle), x.device, derive, *rest)
