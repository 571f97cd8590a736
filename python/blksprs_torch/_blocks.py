"""Sparse ops that move elements. Given a `target`, the result has exactly that layout."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native, _ops, _shapes
from ._layout import Layout
from ._program import CallDevice, Step
from ._sparse_tensor import BlksprsTensor, computed, computed_like, on


def to_sparse(dense: Tensor, layout: Layout) -> BlksprsTensor:
    """Keeps the blocks of `dense` that `layout` has. The layout's batch axes broadcast."""
    return computed(Step("to_sparse", dense, layout), dense.shape, layout.block_size, dense.dtype)


def to_dense(sparse: BlksprsTensor, fill: float = 0) -> Tensor:
    """Makes the dense tensor, with `fill` in the absent blocks."""
    return _ops.dense(Step("to_dense", sparse, float(fill)), sparse.shape, sparse.dtype)


def to_sparse_row_striped(dense: Tensor, layout: Layout) -> BlksprsTensor:
    """Works like `to_sparse`, but raises an Error unless every block row is full or empty."""
    step = Step("to_sparse_row_striped", dense, layout)
    return computed(step, dense.shape, layout.block_size, dense.dtype)


def to_dense_row_striped(sparse: BlksprsTensor, fill: float = 0) -> Tensor:
    """Works like `to_dense`, but raises an Error unless every block row is full or empty."""
    return _ops.dense(Step("to_dense_row_striped", sparse, float(fill)), sparse.shape, sparse.dtype)


def from_bsr(matrix: Tensor) -> BlksprsTensor:
    """Makes a sparse tensor from one of PyTorch's in the layout `torch.sparse_bsr`."""
    values = matrix.values()
    step = Step("from_bsr", values, matrix.crow_indices(), matrix.col_indices(), matrix.shape)
    return computed(step, matrix.shape, values.shape[-1], values.dtype)


def to_bsr(x: BlksprsTensor, index_type: torch.dtype = torch.int32) -> Tensor:
    """Gives x in the layout `torch.sparse_bsr`, with its shape rounded up to whole blocks."""
    offsets, columns = _ops.read(Step("to_bsr", x.layout, index_type, CallDevice()), x.device)
    size = x.layout.block_size
    shape = (*x.shape[:-2], *[-(-extent // size) * size for extent in x.shape[-2:]])
    values = x.values().reshape(*columns.shape, size, size)
    return torch.sparse_bsr_tensor(offsets, columns, values, shape, check_invariants=False)


def transpose(x: BlksprsTensor) -> BlksprsTensor:
    """Swaps the last two axes."""
    return on(x.layout.transposed(), computed_like(x, Step("transpose", x)).values())


def adapt_layout(x: BlksprsTensor, target: int | Layout) -> BlksprsTensor:
    """Stores the same elements in blocks of another size, or on another layout."""
    size = target.block_size if isinstance(target, Layout) else target
    return computed(Step("adapt_layout", x, target), x.shape, size, x.dtype)


def _moved(
    name: str, x: BlksprsTensor, shape: Sequence[int], target: Layout | None, *rest: Any
) -> BlksprsTensor:
    step = Step(name, x, *rest) if target is None else Step(name, x, *rest, target)
    return computed(step, shape, (x.layout if target is None else target).block_size, x.dtype)


def repeat(x: BlksprsTensor, counts: Sequence[int], target: Layout | None = None) -> BlksprsTensor:
    """Repeats the whole of x, `counts[n]` times along axis n."""
    own = _shapes.with_rank(x.shape, len(counts))
    return _moved("repeat", x, [own[n] * counts[n] for n in range(len(counts))], target, counts)


def repeat_interleave(x: BlksprsTensor, count: int, target: Layout | None = None) -> BlksprsTensor:
    """Repeats each entry of the last batch axis `count` times in a row."""
    shape = list(_shapes.with_rank(x.shape, 3))
    shape[-3] *= count
    return _moved("repeat_interleave", x, shape, target, count)


def _with_parts(op: str, x: BlksprsTensor, parts: int, dim: int, is_split: bool) -> BlksprsTensor:
    if parts < 1:
        raise _native.Error(f"{op}: expected parts to be positive, got {parts}")
    shape = list(_shapes.with_rank(x.shape, 3))
    axis = -1 if dim in (-1, x.dim() - 1) else -2
    shape[axis if is_split else -3] //= parts
    shape[-3 if is_split else axis] *= parts
    return _moved(op, x, shape, None, parts, dim)


def split(x: BlksprsTensor, parts: int, dim: int = -1) -> BlksprsTensor:
    """Cuts the columns or rows into equal parts. Part p of entry n becomes n × parts + p."""
    return _with_parts("split", x, parts, dim, is_split=True)


def merge(x: BlksprsTensor, parts: int, dim: int = -1) -> BlksprsTensor:
    """Undoes `split`, by joining each run of `parts` batch entries along `dim`."""
    return _with_parts("merge", x, parts, dim, is_split=False)


def gather(source: BlksprsTensor, dim: int, index: BlksprsTensor) -> BlksprsTensor:
    """Reads `source` at each stored position of `index`, with that index along `dim`."""
    return computed_like(index, Step("gather", source, dim, index), source.dtype)


def gather_mdi(
    source: BlksprsTensor, batch: BlksprsTensor, row: BlksprsTensor, col: BlksprsTensor
) -> BlksprsTensor:
    """Works like `gather`, with an index for each of the three coordinates."""
    return computed_like(col, Step("gather_mdi", source, batch, row, col), source.dtype)


def _scattered(
    name: str, source: BlksprsTensor, target: Layout, dim: int | None, *indices: Any
) -> BlksprsTensor:
    # A target without batch axes, or with an extent of 1 that no index addresses, serves them all.
    shape = list(target.shape)
    if len(shape) == 2:
        shape = [*source.shape[:-2], *shape]
    elif dim is not None and len(shape) == source.dim():
        for axis in range(len(shape) - 2):
            if shape[axis] == 1 and axis != dim % len(shape):
                shape[axis] = source.shape[axis]
    return computed(Step(name, source, *indices, target), shape, target.block_size, source.dtype)


def scatter_reduce(
    source: BlksprsTensor, dim: int, index: BlksprsTensor, target: Layout
) -> BlksprsTensor:
    """Adds each element at the place that its index addresses, from zeros on `target`."""
    return _scattered("scatter_reduce", source, target, dim, dim, index)


def scatter(source: BlksprsTensor, dim: int, index: BlksprsTensor, target: Layout) -> BlksprsTensor:
    """Works like `scatter_reduce`, but assigns. The last in storage order wins."""
    return _scattered("scatter", source, target, dim, dim, index)


def scatter_reduce_mdi(
    source: BlksprsTensor,
    batch: BlksprsTensor,
    row: BlksprsTensor,
    col: BlksprsTensor,
    target: Layout,
) -> BlksprsTensor:
    """Works like `scatter_reduce`, with an index for each of the three coordinates."""
    return _scattered("scatter_reduce_mdi", source, target, None, batch, row, col)


def scatter_mdi(
    source: BlksprsTensor,
    batch: BlksprsTensor,
    row: BlksprsTensor,
    col: BlksprsTensor,
    target: Layout,
) -> BlksprsTensor:
    """Works like `scatter`, with an index for each of the three coordinates."""
    return _scattered("scatter_mdi", source, target, None, batch, row, col)
