"""Ops on sparse tensors. None needs a `layout_cache`, since the library keeps its own tables."""

from . import misc
from ._attention import (
    flash_attention,
    flash_attention_build_layout_cache,
    flash_attention_relative_embedding,
    flash_attention_relative_embeddings,
)
from ._blocks import (
    adapt_layout,
    from_blksprs,
    is_row_striped_layout,
    merge,
    repeat,
    repeat_interleave,
    split,
    to_blksprs,
    to_dense,
    to_dense_row_striped,
    to_dense_shaped,
    to_sparse,
    to_sparse_row_striped,
    to_sparse_shaped,
    transpose,
)
from ._maths import gather, matmul, scatter, scatter_reduce, softmax, softmax_fused

__all__ = [
    "adapt_layout",
    "flash_attention",
    "flash_attention_build_layout_cache",
    "flash_attention_relative_embedding",
    "flash_attention_relative_embeddings",
    "from_blksprs",
    "gather",
    "is_row_striped_layout",
    "matmul",
    "merge",
    "misc",
    "repeat",
    "repeat_interleave",
    "scatter",
    "scatter_reduce",
    "softmax",
    "softmax_fused",
    "split",
    "to_blksprs",
    "to_dense",
    "to_dense_row_striped",
    "to_dense_shaped",
    "to_sparse",
    "to_sparse_row_striped",
    "to_sparse_shaped",
    "transpose",
]
