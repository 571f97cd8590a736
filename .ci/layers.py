#!/usr/bin/env python3
"""Checks that includes point one way.

distributed -> nn, io -> ops -> autograd -> core <- cpu, cuda.
Device code, in .cuh files, includes only device code.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

BELOW: dict[str, set[str]] = {
    "core": set(),
    "cpu": {"core"},
    "cuda": {"core"},
    "autograd": {"core"},
    "ops": {"autograd", "core"},
    "nn": {"ops", "autograd", "core"},
    "io": {"ops", "autograd", "core"},
    "distributed": {"nn", "io", "ops", "autograd", "core"},
    "everything": {"distributed", "nn", "io", "ops", "autograd", "core"},
    "pch": {"core"},  # every file of the library gets it
}

# The first match gives a public header's layer.
PUBLIC_LAYERS = {
    r"blksprs\.hpp": "everything",
    r"distributed/": "distributed",
    r"nn/": "nn",
    r"(io|dlpack|eigen|sparse/bsr)\.hpp": "io",
    r"ops/|sparse/|check\.hpp": "ops",
    r"(autograd|captured_step|checkpoint)\.hpp": "autograd",
    r"": "core",
}

# These stand in for the system's headers, which the run-time compiler does not have.
PRELUDES = {"core/runtime/portable.cuh", "cuda/tile/prelude.cuh"}


def layer_of(name: str) -> str:
    """For a file as it is included, such as blksprs/tensor.hpp or core/tensor/copy.hpp."""
    folder, _, rest = name.partition("/")
    if folder != "blksprs":
        return folder
    return next(layer for start, layer in PUBLIC_LAYERS.items() if re.match(start, rest))


def objection(top: str, name: str, included: str) -> str | None:
    """Why the file `name` in the folder `top` may not include that."""
    if name.endswith(".cuh") and not included.endswith(".cuh"):
        is_the_systems = "/" not in included and not included.endswith(".hpp")
        return None if name in PRELUDES and is_the_systems else "is not device code"
    if "/" not in included:
        return None
    target = layer_of(included)
    if target not in BELOW:
        return "is no layer's" if top == "src" and ".." in included else None
    if top != "src" and not included.startswith("blksprs/"):
        return "is internal"
    if top in ("src", "include") and target not in BELOW[own := layer_of(name)] | {own}:
        return f"is in {target}, which {own} may not use"
    return None


def main() -> int:
    faults = [
        f"{top}/{name}: {included} {reason}"
        for top in ("include", "src", "examples", "bench")
        for path in sorted((ROOT / top).rglob("*.[ch][pu]*"))
        for name in [path.relative_to(ROOT / top).as_posix()]
        if path.suffix in (".cpp", ".hpp", ".cu", ".cuh")
        for included in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE)
        if (reason := objection(top, name, included))
    ]
    print("\n".join(faults) or "includes point one way, and device code stands alone")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
