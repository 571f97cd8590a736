#!/usr/bin/env python3
"""Times the peers of blksprs-bench's workloads, one JSON line each.

Needs PyTorch, a GPU for all but the cpu/ rows, and for their own rows the Python library
blksprs, FlashAttention-4 and fla.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from peer_workloads import (
    attention,
    cpu,
    fuse,
    matmul,
    moe,
    options,
    scores,
    selected,
    stream,
    train,
)
from peer_workloads.support import measure

COMPILE_NOTHING = "^cpu/|cudnn|flash2|sdpa|cublas|copy"


def warm(names: list[str]) -> None:
    def compile_only(name: str) -> None:
        environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        command = [sys.executable, __file__, f"^{name}$"]
        subprocess.run(command, capture_output=True, check=False, env=environment)

    # Each process takes several GiB of the GPU's memory.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 14)) as pool:
        list(pool.map(compile_only, [n for n in names if not re.search(COMPILE_NOTHING, n)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--warm", action="store_true", help="only fill the compiler's cache, in parallel"
    )
    parser.add_argument("regex", nargs="?", default="", help="the workload/peer pairs to time")
    arguments = parser.parse_args()
    families = (attention, cpu, fuse, options, scores, selected, matmul, moe, stream, train)
    cases = {name: case for family in families for name, case in family.cases().items()}
    chosen = [name for name in cases if re.search(arguments.regex, name)]
    if not chosen:
        parser.error("no workload matches")
    os.environ.setdefault("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED", "1")  # for --warm
    os.environ.setdefault("FLA_CACHE_RESULTS", "0")  # or it keeps what it tuned on a busy GPU
    if arguments.warm:
        warm(chosen)
        return
    for name in chosen:
        print(json.dumps({"case": name, **measure(cases[name])}), flush=True)


if __name__ == "__main__":
    main()
