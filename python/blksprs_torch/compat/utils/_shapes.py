from collections.abc import Sequence

import torch
from torch import Tensor


def _batch_of(shape: Sequence[int]) -> int:
    if len(shape) < 2:
        raise ValueError(f"expected at least 2 dimensions, got the shape {tuple(shape)}")
    return torch.Size(shape[:-2]).numel()


def do_shape_blocksparse(x: Tensor) -> tuple[Tensor, torch.Size]:
    """Gives x with exactly one batch axis, and its former shape."""
    return x.reshape(_batch_of(x.shape), *x.shape[-2:]).contiguous(), x.shape


def undo_shape_blocksparse(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Gives x the batch axes of `shape` back. It keeps its own last two."""
    if x.dim() != 3:
        raise ValueError(f"expected exactly 3 dimensions, got the shape {tuple(x.shape)}")
    if len(x) != _batch_of(shape):
        raise ValueError(f"expected the batch dimension of {tuple(shape)}, got {len(x)}")
    return x.reshape(*shape[:-2], *x.shape[1:])
