"""PyTorch's ops take only tensors and numbers, so a pattern or a layout travels as a *handle*.

That is a CPU tensor of one integer, the key of an entry in this process. The entry lives for as
long as the memory of one of its handles does. A compiled graph can so take patterns as inputs,
make them and save them, and it is not compiled again for each new one.
"""

import dataclasses
import os
import struct
import weakref

import torch

from . import _native


@dataclasses.dataclass(eq=False)
class Entry:
    value: _native.Pattern | _native.Layout
    device: torch.device
    """Where it was made. Reading it may need that device's stream."""


class _Bytes(bytearray):
    entry: Entry


_entries: weakref.WeakValueDictionary[int, Entry] = weakref.WeakValueDictionary()
_PROCESS = int.from_bytes(os.urandom(7), "little")


def handle_for(value: _native.Pattern | _native.Layout, device: torch.device) -> torch.Tensor:
    """Values that the library knows to be equal get equal handles, as a pure op must give."""
    key = hash((_PROCESS, isinstance(value, _native.Layout), value.id, value.shape))
    memory = _Bytes(struct.pack("q", key))
    memory.entry = _entries.setdefault(key, Entry(value, device))
    if not torch.is_inference_mode_enabled():
        return torch.frombuffer(memory, dtype=torch.int64)
    with torch.inference_mode(False):  # so that training can use it later
        return torch.frombuffer(memory, dtype=torch.int64)


def entry_at(key: int) -> Entry:
    entry = _entries.get(key)
    if entry is None:
        raise _native.Error(
            "blksprs_torch: this pattern or layout is gone, or is another process's"
        )
    return entry


def entry_of(handle: torch.Tensor) -> Entry:
    return entry_at(int(handle))


class Held:
    """An immutable value of the library's."""

    _handle: torch.Tensor

    def __deepcopy__(self, memo: object) -> "Held":
        return self

    def __copy__(self) -> "Held":
        return self
