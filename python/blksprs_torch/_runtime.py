"""Runs the library on PyTorch's tensors, stream, memory and settings."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from . import _native
from ._native import Error

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

CPU = torch.device("cpu")
MOST_THREADS = 1024
TYPES: dict[_native.DType, torch.dtype] = {own: getattr(torch, own.name) for own in _native.DType}
_KNOWN_TYPES = frozenset(TYPES.values())


class Memory:
    """PyTorch's allocator for one device, as the library calls it."""

    def __init__(self, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda"):
            raise Error(f"blksprs_torch: expected tensors on the CPU or on CUDA, got {device}")
        self.device = device
        self.gpu = -1 if device.type == "cpu" else device.index
        # By the number of a type, and with no Python between the library and the allocator.
        self.empty = {
            own.value: functools.partial(torch.empty, dtype=dtype, device=device)
            for own, dtype in TYPES.items()
        }

    def note_stream(self, tensor: torch.Tensor) -> None:
        tensor.record_stream(torch.cuda.current_stream(self.device))


_memory_of = functools.cache(Memory)


def untraced(function: F) -> F:
    """`torch.compiler.disable`, which has no types."""
    return cast(F, torch.compiler.disable(function))


def device_named(device: torch.types.Device) -> torch.device:
    """The device with its index. None means PyTorch's default."""
    return torch.empty(0, device=device).device


def native_device(device: torch.device) -> _native.Device:
    return _native.Device(_memory_of(device).gpu)


def within(device: torch.device, work: Callable[[], T]) -> T:
    """Runs `work` with the library on the device's current stream, in memory of PyTorch's."""
    memory = _memory_of(device)
    _native.set_deterministic(torch.are_deterministic_algorithms_enabled())
    if memory.gpu >= 0:
        stream = torch._C._cuda_getCurrentRawStream(memory.gpu)  # as Triton gets it, and as quickly
        return _native.within(memory.gpu, stream, memory, work)
    _native.set_thread_count(min(torch.get_num_threads(), MOST_THREADS))
    return _native.within(memory.gpu, 0, memory, work)


def lent(x: torch.Tensor, learns: bool = False) -> _native.Tensor:
    """The library's view of x's memory."""
    if x.dtype not in _KNOWN_TYPES:
        names = ", ".join(own.name for own in TYPES)
        raise Error(f"blksprs_torch: expected a tensor of {names}, got one of {x.dtype}")
    return _native.borrowed(to_dlpack(x), learns)


def autocast(x: torch.Tensor, to_float32: bool = False) -> torch.Tensor:
    """x as an operand under `torch.autocast`, which leaves float64 alone."""
    kind = "cuda" if x.is_cuda else "cpu"
    if not torch.is_autocast_enabled(kind) or not x.is_floating_point() or x.dtype == torch.float64:
        return x
    return x.to(torch.float32 if to_float32 else torch.get_autocast_dtype(kind))


def synchronize(device: torch.types.Device = "cuda") -> None:
    """Waits for the device's current stream, and raises an Error if a kernel met a bad index."""
    own = device_named(device)
    within(own, lambda: _native.synchronize(native_device(own)))


def set_tf32(enabled: bool) -> None:
    """Lets float32 products and attention on CUDA use TF32, which is faster and less precise."""
    _native.set_tf32(enabled)


def set_autotuning(enabled: bool) -> None:
    """Lets the library time kernels in their first call, which it does by default."""
    _native.set_autotuning(enabled)


@contextlib.contextmanager
def NoValidation() -> Iterator[None]:
    """Inside this context, sparse gather and scatter do not wait for the GPU to check indices."""
    previous = _native.set_validation(False)
    try:
        yield
    finally:
        _native.set_validation(previous)
