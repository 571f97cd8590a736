"""The API of Felix Schön's Python library blksprs 2.6, on this library's kernels.

    import blksprs_torch.compat as blksprs

A sparse tensor is here a pair: its blocks, [present blocks, size, size], and a boolean layout
[batch, block rows, block cols]. Tensors may be on the CPU too.
"""

from . import layouting, ops, utils
from ._bridge import BlksprsTensor

__version__ = "2.6.0"
__all__ = ["BlksprsTensor", "__version__", "layouting", "ops", "utils"]
