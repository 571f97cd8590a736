#!/usr/bin/env python3
"""Writes kernel files, and all that they include, as the C++ table of sources.hpp.

usage: embed.py OUTPUT DEPFILE SRC_FOLDER FILE...
"""

import hashlib
import re
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path


@cache
def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8")


def with_includes(root: Path, names: Iterable[str]) -> list[str]:
    found: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += re.findall(r'^#include "(.+)"', text_of(root / name), re.MULTILINE)
    return sorted(found)


def entry(root: Path, name: str) -> str:
    texts = "\0".join(text_of(root / part) for part in with_includes(root, [name]))
    digest = hashlib.sha256(texts.encode()).hexdigest()
    return f'{{"{name}", R"embedded({text_of(root / name)})embedded", "{digest}"}},\n'


def main() -> None:
    output, depfile, root, *files = map(Path, sys.argv[1:])
    root = root.resolve()
    names = with_includes(root, (file.resolve().relative_to(root).as_posix() for file in files))
    entries = "".join(entry(root, name) for name in names)
    output.write_text(
        '#include "cuda/runtime/compiler/sources.hpp"\n'
        "std::span<const blksprs::cuda::EmbeddedFile> blksprs::cuda::embedded_files() {\n"
        f"static constexpr EmbeddedFile kFiles[] = {{\n{entries}}};\n"
        "return kFiles;\n}\n",
        encoding="utf-8",
    )
    target, *read = (
        str(path).replace(" ", "\\ ") for path in [output, *(root / name for name in names)]
    )
    depfile.write_text(f"{target}: {' '.join(read)}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
