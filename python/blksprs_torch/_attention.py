"""Attention, and its options."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, overload

import torch
from torch import Tensor

from . import _ops
from ._blocks import to_dense, to_sparse
from ._expr import PairFunction, function_of
from ._layout import Layout
from ._pattern import Pattern
from ._program import CallDevice, Step
from ._runtime import autocast, device_named
from ._sparse_tensor import BlksprsTensor, computed

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Relation(NamedTuple):
    """Gives each query and each key an integer coordinate, [length] or with q's batch axes.

    Their difference, clamped to [lo, hi], picks one of the relation's hi - lo + 1 rows of the
    table. Where a boolean in `query_valid` or `key_valid` is false, the relation adds nothing.
    """

    query: Tensor
    key: Tensor
    lo: int = 0
    hi: int = 0
    query_valid: Tensor | None = None
    key_valid: Tensor | None = None


class RelativeEmbeddings(NamedTuple):
    """Each of 1 to 8 relations picks a row of `table`, and adds its product with q to the score."""

    table: Tensor
    relations: Sequence[Relation]


class AttentionOptions(TypedDict, total=False):
    """The keywords that `attention` describes."""

    scale: float | None
    bias: Tensor | BlksprsTensor | None
    masked_out: BlksprsTensor | None
    relative: RelativeEmbeddings | None
    dropout: float
    alibi_slopes: Tensor | None
    soft_cap: float | None
    score: PairFunction | None
    sinks: Tensor | None
    softmax: bool


class AttentionResults(NamedTuple):
    """What `attention_with_log_sum_exp` gives."""

    out: Tensor
    log_sum_exp: Tensor


def _options_step(
    *,
    scale: float | None = None,
    bias: Tensor | BlksprsTensor | None = None,
    masked_out: BlksprsTensor | None = None,
    relative: RelativeEmbeddings | None = None,
    dropout: float = 0.0,
    alibi_slopes: Tensor | None = None,
    soft_cap: float | None = None,
    score: PairFunction | None = None,
    sinks: Tensor | None = None,
    softmax: bool = True,
) -> Step:
    embeddings = None
    if relative is not None:
        relations = [Step("relation", *relation) for relation in relative.relations]
        embeddings = Step("relative", autocast(relative.table), relations)
    first = (scale, bias, masked_out, embeddings, dropout, alibi_slopes, soft_cap)
    return Step("options", *first, function_of(score), sinks, softmax)


def operands(op: str, pattern: Pattern | Layout, *heads: Tensor) -> list[Any]:
    """q, k and v under autocast, and then the pattern."""
    if not isinstance(pattern, (Pattern, Layout)):
        raise TypeError(f"{op}: expected a Pattern or a Layout, got {type(pattern)}")
    for x in heads:
        if not isinstance(x, Tensor):
            raise TypeError(f"{op}: expected q, k and v to be tensors, got {type(x)}")
    return [*(map(autocast, heads) if torch._C._is_any_autocast_enabled() else heads), pattern]


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pattern: Pattern | Layout,
    options: AttentionOptions,
    has_log_sum_exp: bool,
) -> tuple[Tensor, Tensor]:
    first = operands("attention", pattern, q, k, v)
    seed = torch.randint(1 << 62, (2,), device=q.device) if options.get("dropout", 0) > 0 else None
    given = _options_step(**options) if options else None
    return _ops.attend(Step("attention", *first, given, seed, has_log_sum_exp))


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pattern: Pattern | Layout,
    **options: "Unpack[AttentionOptions]",
) -> Tensor: ...
@overload
def attention(
    q: BlksprsTensor,
    k: BlksprsTensor,
    v: BlksprsTensor,
    pattern: Pattern | Layout,
    out: Layout | None = None,
    **options: "Unpack[AttentionOptions]",
) -> BlksprsTensor: ...
def attention(
    q: Any,
    k: Any,
    v: Any,
    pattern: Pattern | Layout,
    out: Layout | None = None,
    **options: "Unpack[AttentionOptions]",
) -> Tensor | BlksprsTensor:
    """Computes softmax(scores) v over the pairs that `pattern` shows, without storing the scores.

    q is [batch..., heads, queries, d], k is [batch..., kv heads, keys, d] and v is
    [batch..., kv heads, keys, dv], with any strides. Each kv head serves an equal group of heads.
    A query that sees no key gives zeros. For sparse q, k and v the result is sparse, on the layout
    `out` if that is given.

    A pair's score is `soft_cap(scale × q · k) + bias + relative + ALiBi`, and `score` may then
    change that. Every floating tensor among these options gets a gradient:

    - scale: the factor on each product, 1 / sqrt(d) by default.
    - bias: a dense or sparse term for each score, [batch..., queries, keys].
    - masked_out: a sparse boolean mask, in which true hides a pair.
    - relative: RelativeEmbeddings.
    - dropout: the probability of dropping a weight. It draws from PyTorch's generator.
    - alibi_slopes: [heads]. Each score loses its slope times the distance.
    - soft_cap: a bound. Each scaled product x becomes cap × tanh(x / cap).
    - score: your function from an AttentionPair to the pair's new score.
    - sinks: [heads]. One more score in each row's softmax, whose value is zero.
    - softmax: if it is false, the scores themselves weigh the values.
    """
    if not isinstance(q, BlksprsTensor):
        if out is not None:
            raise TypeError("attention: `out` is a layout for the result of sparse q, k and v")
        return _attend(q, k, v, pattern, options, False)[0]
    result = _attend(to_dense(q), to_dense(k), to_dense(v), pattern, options, False)[0]
    if out is None:
        handle = _ops.handle(Step("attention_layout", pattern, result.shape, v.layout))
        out = Layout(handle, result.shape, v.layout.block_size)
    return to_sparse(result, out)


def attention_with_log_sum_exp(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    pattern: Pattern | Layout,
    **options: "Unpack[AttentionOptions]",
) -> AttentionResults:
    """Computes `attention`, and the logarithm of each query's softmax denominator.

    Gradients flow through both, so results over separate parts of the keys can be merged.
    """
    return AttentionResults(*_attend(q, k, v, pattern, options, True))


def attention_weights(
    q: Tensor,
    k: Tensor,
    pattern: Pattern | Layout,
    block_size: int = 16,
    **options: "Unpack[AttentionOptions]",
) -> BlksprsTensor:
    """The weight of each pair before dropout, [batch..., heads, queries, keys], for inspection."""
    first = operands("attention_weights", pattern, q, k)
    step = Step("attention_weights", *first, _options_step(**options), block_size)
    return computed(step, (*q.shape[:-1], *k.shape[-2:-1]), block_size, first[0].dtype)


def alibi_slopes(heads: int, device: torch.types.Device = None) -> Tensor:
    """The usual ALiBi slopes, from Press, Smith and Lewis (2022)."""
    slopes: Tensor = _ops.read(Step("alibi_slopes", heads, CallDevice()), device_named(device))
    return slopes
