"""Attention for the models of transformers, as `attn_implementation="blksprs"`."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from ._attention import attention
from ._expr import AttentionPair, PairFunction, lookup
from ._native import Error
from ._pattern import Pattern

try:
    import transformers.masking_utils as masks
    from transformers import AttentionInterface, AttentionMaskInterface
except ImportError:  # it is absent, or from before its present masks
    _is_installed = False
else:
    _is_installed = True

NAME = "blksprs"
_WHO = f'attn_implementation="{NAME}"'
# Arguments that would change the result, and have no counterpart here.
_REFUSED = ("head_mask", "cache", "indices", "block_indices")

PatternFor = Pattern | Callable[[int], Pattern]


class Settings(NamedTuple):
    pattern: PatternFor | None = None
    score: PairFunction | None = None


def configure_attention(
    model: torch.nn.Module, pattern: PatternFor | None = None, score: PairFunction | None = None
) -> None:
    """Gives a model of transformers, or a part of one, your pattern and your score.

    `pattern` is a function from the number of tokens so far to a Pattern, or a Pattern of a fixed
    length. It applies beside the model's own mask. In `score`, `p.position` and `p.key` count from
    the first token, whatever the cache holds. A later call replaces both.
    """
    for module in model.modules():
        if not getattr(module, "_supports_attention_backend", True):
            raise Error(f"configure_attention: {type(module).__name__} takes no outside attention")
    used = {
        getattr(getattr(own, "config", None), "_attn_implementation", None)
        for own in model.modules()
    }
    if NAME not in used:
        raise Error(f"configure_attention: expected a model that was loaded with {_WHO}")
    for module in model.modules():
        vars(module)["_blksprs_settings"] = Settings(pattern, score)


class ModelMask(BlockMask):
    """A Pattern in the one form, beside a tensor, that transformers hands on to every layer."""

    def __init__(self, pattern: Pattern, shape: tuple[int, ...], offsets: tuple[Any, Any]) -> None:
        self.pattern = pattern
        self.extents = shape
        self.offsets = offsets
        """The positions of the first query and the first key. A static cache gives tensors."""
        self.joined: dict[Any, Pattern] = {}

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override, unused-ignore]
        return self.extents

    def to(self, *_: Any, **__: Any) -> "ModelMask":
        return self

    def __repr__(self) -> str:
        return repr(self.pattern)

    def _refuse(self: Any, /, *_: Any, **__: Any) -> NoReturn:
        raise Error(
            f"{_WHO}: this model computes with its attention mask itself, so it needs a tensor"
        )

    __str__ = __repr__
    __getitem__ = __add__ = __radd__ = __invert__ = size = _refuse
    __torch_function__: Any = classmethod(_refuse)
    dtype = property(_refuse)


def _queries_are_last(queries: int, keys: int, q_offset: Any, kv_offset: Any) -> bool:
    are_numbers = not isinstance(q_offset, Tensor) and not isinstance(kv_offset, Tensor)
    return are_numbers and q_offset + queries == kv_offset + keys


def _mask(
    *,
    batch_size: int,
    kv_length: int,
    q_length: int = 0,
    q_offset: Any = 0,
    kv_offset: Any = 0,
    mask_function: Any = None,
    attention_mask: Tensor | None = None,
    use_vmap: bool = False,
    device: Any = "cpu",
    cache_position: Tensor | None = None,
    **_: Any,
) -> ModelMask:
    if q_length == 0 and cache_position is not None:  # as older versions give them
        q_length, first = len(cache_position), cache_position[0]
        q_offset = first if torch.compiler.is_compiling() else int(first)
    shape = (batch_size, 1, q_length, kv_length)
    if mask_function is None:
        mask_function = masks.causal_mask_function
    offsets = (q_offset, kv_offset)
    if mask_function is getattr(masks, "bidirectional_mask_function", None):
        pattern = Pattern.full(q_length, kv_length)
    elif mask_function is masks.causal_mask_function and _queries_are_last(
        q_length, kv_length, *offsets
    ):
        pattern = Pattern.causal(q_length, kv_length)
    elif use_vmap or torch.compiler.is_compiling():  # where the function cannot take an Expr
        arguments = (batch_size, q_length, kv_length, *offsets, mask_function)
        visible = masks.sdpa_mask(
            *arguments, allow_is_causal_skip=False, use_vmap=use_vmap, device=device
        )
        assert visible is not None
        pattern = Pattern.from_mask(visible)
    else:
        pattern = Pattern.from_function(
            shape, lambda p: mask_function(p.batch, p.head, p.query + q_offset, p.key + kv_offset)
        )
    if attention_mask is not None:
        unused = max(kv_offset + kv_length - attention_mask.shape[-1], 0)  # of a static cache
        flags = torch.nn.functional.pad(attention_mask.bool(), (0, unused))
        pattern &= Pattern.from_function(shape, lambda p: lookup(flags, p.batch, p.key + kv_offset))
    # A static cache goes on counting in place.
    kept = [x.clone() if isinstance(x, Tensor) else x for x in offsets]
    return ModelMask(pattern, shape, (kept[0], kept[1]))


def _as_model_mask(given: Any, is_causal: bool, queries: int, keys: int) -> ModelMask:
    """A floating mask is a bias, and hides nothing."""
    if isinstance(given, ModelMask):
        return given
    offsets = (keys - queries, 0)
    if given is None and is_causal and queries > 1:
        # As in sdpa, keys beyond the queries are then the empty end of a static cache.
        offsets = (0, 0)
        if queries == keys:
            pattern = Pattern.causal(queries)
        else:
            pattern = Pattern.from_function((queries, keys), lambda p: p.key <= p.query)
    elif given is not None and (not isinstance(given, Tensor) or given.dim() != 4):
        raise Error(f"{_WHO}: expected a mask of its own making, or a tensor with four axes")
    elif given is None or given.is_floating_point():
        pattern = Pattern.full(queries, keys)
    else:
        pattern = Pattern.from_mask(given[..., :keys].bool().expand(-1, -1, queries, keys))
    return ModelMask(pattern, (1, 1, queries, keys), offsets)


def _with_users_pattern(mask: ModelMask, given: PatternFor) -> Pattern:
    queries, keys = mask.shape[-2:]
    if not _queries_are_last(queries, keys, *mask.offsets) or mask.offsets[1] != 0:
        raise Error(
            f"{_WHO}: a pattern of your own needs self-attention with a cache that holds exactly "
            "the tokens so far, such as DynamicCache()"
        )
    # The layers share one result, so that it is planned once.
    joined = {} if torch.compiler.is_compiling() else mask.joined
    if given not in joined:
        own = given if isinstance(given, Pattern) else given(keys)
        joined[given] = mask.pattern & own.last_queries(queries)
    return joined[given]


def _from_first_token(score: PairFunction, q_offset: Any, kv_offset: Any) -> PairFunction:
    return lambda p: score(
        AttentionPair(p.score, p.batch, p.head, p.query, p.key + kv_offset, p.query + q_offset)
    )


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **extras: Any,
) -> tuple[Tensor, None]:
    if extras.get("output_attentions") or getattr(
        getattr(module, "config", None), "output_attentions", False
    ):
        raise Error(f"{_WHO} stores no weights, so it cannot honour output_attentions")
    for name in _REFUSED:
        if extras.get(name) is not None:
            raise Error(f"{_WHO} cannot honour the argument {name}")
    if attention_mask is None and extras.get("sliding_window") is not None:
        raise Error(f"{_WHO} cannot honour a sliding_window that comes without a mask")
    queries, keys = query.shape[-2], key.shape[-2]
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    mask = _as_model_mask(attention_mask, bool(is_causal), queries, keys)
    settings: Settings = getattr(module, "_blksprs_settings", Settings())
    pattern = (
        mask.pattern if settings.pattern is None else _with_users_pattern(mask, settings.pattern)
    )

    ends = extras.get("cu_seq_lens_q")
    if ends is not None:
        if len(query) != 1 or queries != keys:
            raise Error(f"{_WHO}: cu_seq_lens_q needs self-attention over one packed sequence")
        places = torch.arange(queries, device=ends.device)
        pattern &= Pattern.segments(torch.bucketize(places, ends, right=True))

    bias = extras.get("position_bias")
    if isinstance(attention_mask, Tensor) and attention_mask.is_floating_point():
        bias = attention_mask[..., :keys] if bias is None else bias + attention_mask[..., :keys]
    score = None if settings.score is None else _from_first_token(settings.score, *mask.offsets)
    out = attention(
        query,
        key,
        value,
        pattern,
        scale=scaling,
        bias=bias,
        dropout=dropout,
        soft_cap=extras.get("softcap"),
        score=score,
        sinks=extras.get("s_aux"),
    )
    return out.transpose(1, 2).contiguous(), None


if _is_installed:
    AttentionInterface.register(NAME, _attend)
    AttentionMaskInterface.register(NAME, _mask)
