"""The workloads of blksprs-bench, as PyTorch and the Python library blksprs run them."""

import os
import tempfile

# Before PyTorch reads them. Compiled kernels are kept from run to run, but never a choice among
# them, which may have been tuned on a busy GPU.
_choices = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ["TORCHINDUCTOR_CACHE_DIR"] = _choices.name
os.environ.setdefault("TRITON_CACHE_DIR", os.path.join(tempfile.gettempdir(), "peers-triton"))
