"""Which keys each query sees."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import _ops
from ._drawn import Drawn
from ._expr import PairFunction, function_of
from ._handles import entry_of
from ._layout import Layout, measured
from ._program import Step
from ._runtime import CPU


class Pattern(Drawn):
    """Says for each query i and each key j whether i sees j. It is immutable.

    Make one with the static methods, and combine them with &, | and ~. A pattern without batch
    axes serves every batch entry. Otherwise it has those of q, heads included, and each has q's
    extent or 1. `global_`, `segments`, `padded` and `prefix` may leave out the heads.
    """

    def __init__(self, layout: Layout | Step) -> None:
        """Shows the pairs that lie in the layout's present blocks."""
        self._handle = _ops.handle(
            layout if isinstance(layout, Step) else Step("pattern_of", layout)
        )

    @staticmethod
    def full(queries: int, keys: int) -> "Pattern":
        """Every query sees every key."""
        return _made("full", queries, keys)

    @staticmethod
    def causal(queries: int, keys: int | None = None) -> "Pattern":
        """Each query sees itself and all earlier keys. The last query sees every key."""
        return _made("causal", queries, queries if keys is None else keys)

    @staticmethod
    def window(length: int, width: int) -> "Pattern":
        """Each query sees the last `width` keys, itself included."""
        return _made("window", length, width)

    @staticmethod
    def band(length: int, before: int, after: int) -> "Pattern":
        """Each query sees its neighbours on both sides: i - before <= j <= i + after."""
        return _made("band", length, before, after)

    @staticmethod
    def dilated_window(length: int, width: int, dilation: int) -> "Pattern":
        """A window of `width` keys that lie `dilation` apart."""
        return _made("dilated_window", length, width, dilation)

    @staticmethod
    def dilated_band(length: int, before: int, after: int, dilation: int) -> "Pattern":
        """A band of keys that lie `dilation` apart."""
        return _made("dilated_band", length, before, after, dilation)

    @staticmethod
    def prefix(length: int, count: int | Tensor) -> "Pattern":
        """Every query sees the first `count` keys. A tensor [batch...] has one a sequence."""
        return _made("prefix", length, count)

    @staticmethod
    def random_blocks(length: int, count: int, block_size: int, seed: int) -> "Pattern":
        """Each row of blocks sees `count` blocks, which are drawn from `seed`."""
        return _made("random_blocks", length, count, block_size, seed)

    @staticmethod
    def global_(is_global: Tensor) -> "Pattern":
        """The tokens that are true in [batch..., length] see all others, and are seen by all."""
        return _made("global", is_global)

    @staticmethod
    def segments(ids: Tensor) -> "Pattern":
        """Tokens with equal ids, [batch..., length], see each other. A negative id is padding."""
        return _made("segments", ids)

    @staticmethod
    def documents(lengths: Sequence[int]) -> "Pattern":
        """Tokens of the same document see each other. The documents lie end to end."""
        return _made("documents", lengths.tolist() if isinstance(lengths, Tensor) else lengths)

    @staticmethod
    def padded(lengths: Tensor, *rest: Tensor | int) -> "Pattern":
        """Hides the padding at the end of each sequence, whose `lengths` are [batch...].

        Call it as `padded(lengths, length)`, or for cross-attention as
        `padded(query_lengths, key_lengths, queries, keys)`.
        """
        return _made("padded", lengths, *rest)

    @staticmethod
    def from_mask(visible: Tensor) -> "Pattern":
        """Shows the true entries of a boolean tensor [batch..., queries, keys]."""
        return _made("from_mask", visible)

    @staticmethod
    def from_function(shape: Sequence[int], sees: PairFunction) -> "Pattern":
        """Shows the pairs for which the expression that `sees` returns is true.

        `shape` is [batch..., heads, queries, keys] or [queries, keys]. The function is called
        once, with an AttentionPair, and the tensors that it looks up are copied.
        """
        return _made("from_function", shape, function_of(sees))

    @staticmethod
    def from_predicate(queries: int, keys: int, sees: Callable[[int, int], bool]) -> "Pattern":
        """Shows the pairs for which `sees(i, j)` holds. It is called once for each pair."""
        flags = [bool(sees(i, j)) for i in range(queries) for j in range(keys)]
        return Pattern.from_mask(
            torch.tensor(flags, dtype=torch.bool, device=CPU).view(queries, keys)
        )

    @staticmethod
    def selected(blocks: Tensor, block_size: int, keys: int) -> "Pattern":
        """Gives each query its own blocks of keys, as integers [batch..., heads, queries, count].

        Entry n shows the keys from n × block_size up to (n + 1) × block_size. The order is free, a
        negative entry shows nothing, and a repeated one counts once.
        """
        return _made("selected", blocks, block_size, keys)

    @staticmethod
    def neighborhood(
        grid: Sequence[int],
        window: Sequence[int],
        *,
        stride: Sequence[int] = (),
        dilation: Sequence[int] = (),
        box: Sequence[int] = (),
    ) -> "Pattern":
        """Each token on a grid of 1 to 3 axes sees a box of `window` around it.

        Groups of `stride` neighbours share a window, and its tokens lie `dilation` apart. With a
        `box`, the tokens are in the order that `to_boxes` gives, which is faster.
        """
        return _made(
            "neighborhood", grid, window, Step("neighborhood_options", stride, dilation, box)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The pattern's shape, [batch..., queries, keys]."""
        return entry_of(self._handle).value.shape

    def last_queries(self, count: int) -> "Pattern":
        """Keeps only the rows of the last `count` queries, as decoding needs them."""
        return _made("last_queries", self, count)

    def layout(self, block_size: int) -> Layout:
        """The layout of the blocks that hold at least one visible pair."""
        return measured(_ops.handle(Step("pattern_layout", self, block_size)))

    def mask(self) -> Tensor:
        """The pattern as a boolean CPU tensor, in which true means visible."""
        visible: Tensor = _ops.read(Step("pattern_mask", self), CPU)
        return visible

    def __and__(self, other: "Pattern | Layout") -> "Pattern":
        return _made("and", self, other)

    def __or__(self, other: "Pattern | Layout") -> "Pattern":
        return _made("or", self, other)

    # `torch.compile` does not fall back from `a &= b` to `a & b`.
    __rand__ = __iand__ = __and__
    __ror__ = __ior__ = __or__

    def logical_not(self) -> "Pattern":
        """`~self`, which shows the hidden pairs, in a form that `torch.compile` can trace."""
        return _made("not", self)

    __invert__ = logical_not

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Pattern cannot be pickled: keep what it is made from, and make it again")


def _made(name: str, *arguments: Any) -> Pattern:
    return Pattern(Step(f"pattern_{name}", *arguments))
