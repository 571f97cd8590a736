#!/usr/bin/env python3
"""Times random calls of one family of ops against PyTorch, and prints the worst first.

Exits 1 if any is slower than its family allows. Needs PyTorch and a GPU.
"""

import argparse
import random
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from sweeps import PROCESSES, Times, attention, dense, sparse

FAMILIES = {"attention": attention, "dense": dense, "sparse": sparse}


def our_times(command: list[str], calls: Sequence[object]) -> list[Times]:
    def timed(some: Sequence[object]) -> list[Times]:
        lines = "".join(f"{call}\n" for call in some)
        answer = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True)
        return [[float(word) for word in line.split()] for line in answer.stdout.splitlines()]

    # The first round fills the cache of kernels, in parallel.
    with ThreadPoolExecutor(PROCESSES) as pool:
        list(pool.map(timed, [calls[n::PROCESSES] for n in range(PROCESSES)]))
    return timed(calls)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", nargs="?", default="attention", choices=FAMILIES)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--program", default="build/bench/blksprs-time-calls")
    arguments = parser.parse_args()
    family = FAMILIES[arguments.family]
    dice = random.Random(arguments.seed)
    calls = [family.random_call(dice) for _ in range(arguments.count)]
    mine = our_times([arguments.program, arguments.family], calls)
    both = zip(calls, mine, family.pytorch_times(calls), strict=True)
    rows = [
        (ours / theirs, part, ours, theirs, call)
        for call, *times in both
        for part, ours, theirs in zip(("forward", "with backward"), *times, strict=False)
    ]
    print(f"ratio  {'':13} {'ours':>8} {'PyTorch':>8}  {' '.join(family.Call._fields)}")
    for ratio, part, ours, theirs, call in sorted(rows, reverse=True):
        print(f"{ratio:5.2f}  {part:13} {ours:8.4f} {theirs:8.4f}  {call}")
    slow = sum(row[0] > family.MOST_RATIO for row in rows)
    print(f"{slow} of {len(rows)} times are over {family.MOST_RATIO} times PyTorch's")
    return 1 if slow else 0


if __name__ == "__main__":
    sys.exit(main())
