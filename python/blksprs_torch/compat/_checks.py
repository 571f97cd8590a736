"""The checks that `utils.validation` publishes."""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import torch
from torch import Tensor

Parameters = ParamSpec("Parameters")

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_SUPPORTED = (*_FLOATS, *_INTEGERS, torch.float64, torch.bool)


class _Switches(threading.local):
    validates = True
    copies = True


switches = _Switches()


def enable_validation() -> None:
    """Turns this thread's checks of arguments on, as they are at first."""
    switches.validates = True


def disable_validation() -> None:
    """Turns this thread's checks of arguments off. Those that protect memory remain."""
    switches.validates = False


def enable_contiguous() -> None:
    """Lets `ensure_contiguous` copy in this thread, as it does at first."""
    switches.copies = True


def disable_contiguous() -> None:
    """Makes `ensure_contiguous` do nothing in this thread. The ops take any strides anyway."""
    switches.copies = False


def ensure_contiguous(*tensors: Tensor) -> Any:
    """The tensors in row-major order: one alone, or a tuple of several."""
    results = tuple(x.contiguous() if switches.copies else x for x in tensors)
    return results[0] if len(results) == 1 else results


def _check(function: Callable[Parameters, None]) -> Callable[Parameters, None]:
    @functools.wraps(function)
    def unless_disabled(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        if switches.validates:
            function(*args, **kwargs)

    return unless_disabled


def _check_types(tensors: Sequence[Tensor], allowed: Sequence[torch.dtype], complaint: str) -> None:
    for x in tensors:
        if x.dtype not in allowed:
            raise ValueError(f"{complaint}: got {x.dtype}")


def _integer(value: Any, complaint: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{complaint}, got {value!r}")
    return operator.index(value)


def _check_integers(values: Sequence[Any], length: int, name: str, least: int, kind: str) -> None:
    numbers = [_integer(value, f"{name} must contain integers") for value in values]
    if len(numbers) != length or min(numbers, default=least) < least:
        raise ValueError(f"expected {name} to be {length} {kind} integers, got {values}")


@_check
def validate_dimensions(*tensors: Tensor, dims: int = 3) -> None:
    """Checks that each tensor has `dims` axes."""
    for x in tensors:
        if x.dim() != dims:
            raise ValueError(f"expected exactly {dims} dimensions, got the shape {tuple(x.shape)}")


@_check
def validate_contiguous(*tensors: Tensor) -> None:
    """Checks that each tensor lies in row-major order."""
    for x in tensors:
        if not x.is_contiguous():
            raise ValueError(f"expected a contiguous tensor, got the strides {x.stride()}")


@_check
def validate_same_dtype(*tensors: Tensor) -> None:
    """Checks that all have one type."""
    if len({x.dtype for x in tensors}) > 1:
        raise ValueError(f"expected tensors of the same dtype, got {[x.dtype for x in tensors]}")


@_check
def validate_dtype_float(*tensors: Tensor) -> None:
    """Checks that all have one floating type, of at most 32 bits."""
    _check_types(tensors, _FLOATS, "expected float16, bfloat16, or float32")
    validate_same_dtype(*tensors)


@_check
def validate_dtype_float_32(*tensors: Tensor) -> None:
    """Checks that each tensor is in float32."""
    _check_types(tensors, [torch.float32], "expected float32")


@_check
def validate_dtype_int(*tensors: Tensor) -> None:
    """Checks that each tensor is in int32 or int64."""
    _check_types(tensors, [torch.int32, torch.int64], "expected int32 or int64")


@_check
def validate_dtype_integral(*tensors: Tensor) -> None:
    """Checks that each tensor holds integers."""
    _check_types(tensors, _INTEGERS, "expected an integer dtype")


@_check
def validate_dtype_supported(*tensors: Tensor) -> None:
    """Checks that each tensor holds booleans, integers, or real numbers of 16 bits or more."""
    _check_types(tensors, _SUPPORTED, "this dtype is not supported")


@_check
def validate_binary(*tensors: Tensor) -> None:
    """Checks that each element is 0 or 1."""
    if any(x.dtype != torch.bool and bool(((x != 0) & (x != 1)).any()) for x in tensors):
        raise ValueError("expected each element to be either 0 or 1")


@_check
def validate_device(*tensors: Tensor) -> None:
    """Checks that all are on one device, which may be the CPU."""
    if len({x.device for x in tensors}) > 1:
        raise ValueError(f"expected tensors on the same device, got {[x.device for x in tensors]}")


@_check
def validate_shape(tensor: Tensor, expected_shape: Sequence[int], name: str = "Tensor") -> None:
    """Checks that the tensor has exactly this shape."""
    if tensor.shape != tuple(expected_shape):
        raise ValueError(
            f"{name} shape: expected {tuple(expected_shape)}, got {tuple(tensor.shape)}"
        )


@_check
def validate_positive_integer(value: int, name: str) -> None:
    """Checks for an integer of 1 or more."""
    if _integer(value, f"{name} must be an integer") < 1:
        raise ValueError(f"expected {name} to be a positive integer, got {value}")


@_check
def validate_non_negative_integer(value: int, name: str) -> None:
    """Checks for an integer of 0 or more."""
    if _integer(value, f"{name} must be an integer") < 0:
        raise ValueError(f"expected {name} to be a non-negative integer, got {value}")


@_check
def validate_positive_integer_tuple(values: Sequence[int], length: int, name: str) -> None:
    """Checks for `length` integers of 1 or more."""
    _check_integers(values, length, name, 1, "positive")


@_check
def validate_non_negative_integer_tuple(values: Sequence[int], length: int, name: str) -> None:
    """Checks for `length` integers of 0 or more."""
    _check_integers(values, length, name, 0, "non-negative")


@_check
def validate_divisible(value: int, divisor: int, value_name: str, divisor_name: str) -> None:
    """Checks that `divisor` divides `value`."""
    if value % divisor != 0:
        raise ValueError(
            f"expected {value_name}, {value}, to be divisible by {divisor_name}, {divisor}"
        )


@_check
def validate_sparsity_block_size(sparsity_block_size: int, *values: Tensor | Sequence[int]) -> None:
    """Checks a block size, and that it divides the last two extents of each tensor or shape."""
    size = _integer(sparsity_block_size, "the block size must be an integer")
    if size < 16 or size.bit_count() != 1:
        raise ValueError(f"expected a block size that is a power of 2 and at least 16, got {size}")
    for value in values:
        for extent in (value.shape if isinstance(value, Tensor) else value)[-2:]:
            validate_divisible(extent, size, "each extent", "the block size")


@_check
def validate_sparsity_layout(*sparsity_layouts: Tensor) -> None:
    """Checks that each layout has three axes, and holds only 0 and 1."""
    if any(grid.is_complex() for grid in sparsity_layouts):
        raise ValueError("expected a layout of 0 and 1, got one of a complex dtype")
    validate_binary(*sparsity_layouts)
    validate_dimensions(*sparsity_layouts)


@_check
def validate_blocks(x: Tensor, count: int, size: int) -> None:
    if x.shape != (count, size, size):
        raise ValueError(
            f"expected the layout's {count} blocks of the block size {size}, got {tuple(x.shape)}"
        )


@_check
def validate_sparsity(
    sparsity_block_size: int, *tensor_sparsity_layout_tuples: tuple[Tensor, Tensor]
) -> None:
    """Checks that each tensor holds the blocks of its layout."""
    for x, grid in tensor_sparsity_layout_tuples:
        validate_sparsity_layout(grid)
        validate_device(x, grid)
        validate_blocks(x, int(grid.count_nonzero()), sparsity_block_size)


@_check
def validate_covers(x: Tensor, grid: Tensor, size: int) -> None:
    validate_dimensions(x, grid)
    validate_sparsity_block_size(size, x)
    if len(x) != len(grid):
        raise ValueError(f"expected the layout's batch dimension, {len(grid)}, got {len(x)}")
    validate_shape(x, (len(grid), grid.shape[1] * size, grid.shape[2] * size), "The dense tensor's")


@_check
def validate_sparsity_dense(
    sparsity_block_size: int, *tensor_sparsity_layout_tuples: tuple[Tensor, Tensor]
) -> None:
    """Checks that each dense tensor has the shape that its layout covers."""
    for x, grid in tensor_sparsity_layout_tuples:
        validate_sparsity_layout(grid)
        validate_device(x, grid)
        validate_covers(x, grid, sparsity_block_size)


def validate_dimension(dim: int, dimensions: int = 3) -> int:
    """Returns the axis that `dim` names, counted from the first."""
    if switches.validates and not -dimensions <= operator.index(dim) < dimensions:
        raise IndexError(f"expected a dimension from {-dimensions} to {dimensions - 1}, got {dim}")
    return operator.index(dim) % dimensions


@_check
def validate_indices(indices: Tensor, dim: int, target_size: Sequence[int]) -> None:
    """Checks that every index lies inside the axis `dim` of the target."""
    for index in torch.stack(indices.aminmax()).tolist() if indices.numel() > 0 else ():
        if not 0 <= index < target_size[dim]:
            raise IndexError(
                f"the index {index} is out of bounds for an extent of {target_size[dim]}"
            )


@_check
def validate_distribution_shape(
    index_size: Sequence[int], target_size: Sequence[int], dim: int
) -> None:
    """Checks that the indices fit the target along the two axes that they do not address."""
    if len(index_size) != 3 or len(target_size) != 3:
        raise ValueError(f"expected exactly 3 dimensions, got {index_size} and {target_size}")
    for axis in {0, 1, 2} - {dim}:
        if index_size[axis] > target_size[axis]:
            raise ValueError(
                f"the indices {index_size} exceed the target {target_size} in dimension {axis}"
            )
