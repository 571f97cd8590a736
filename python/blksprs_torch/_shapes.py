"""The shapes of results, which a compiled graph must know ahead. The library checks arguments."""

import math
from collections.abc import Sequence

Shape = tuple[int, ...]


def broadcast(a: Sequence[int], b: Sequence[int]) -> Shape:
    rank = max(len(a), len(b))
    left, right = with_rank(a, rank), with_rank(b, rank)
    return tuple([right[n] if left[n] == 1 else left[n] for n in range(rank)])


def with_rank(shape: Sequence[int], rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + tuple(shape)


def of_product(a: Sequence[int], b: Sequence[int]) -> Shape:
    """A vector loses its axis, as in `torch.matmul`."""
    columns = b[-1:] if len(b) > 1 else ()
    return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *columns)


def transposed(shape: Sequence[int]) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2])


def of_grid(grid: Sequence[int], block_size: int) -> Shape:
    return (*grid[:-2], *[extent * block_size for extent in grid[-2:]])


def filled_in(shape: Sequence[int], source: Sequence[int]) -> Shape:
    """`shape`, whose -1 takes what the other extents leave of the elements of `source`."""
    others = math.prod([extent for extent in shape if extent != -1])
    return tuple([math.prod(source) // others if extent == -1 else extent for extent in shape])
