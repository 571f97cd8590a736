#!/usr/bin/env python3
"""Turns the C++ samples of Markdown pages into doctest cases: OUTPUT PAGE...

A sample with a `main` is a program, which must return 0. A page's other samples run in order, each
in the scope of the one before, inside the Surroundings of doc_samples.hpp.
"""

import pathlib
import re
import sys

pages = [pathlib.Path(name).resolve() for name in sys.argv[2:]]
for page in set(pages[-1].parent.glob("*.md")) - set(pages):
    if "```cpp" in page.read_text(encoding="utf-8"):
        sys.exit(f"{page} has samples, so tests/meson.build must list it")

includes = {'#include "docs/doc_samples.hpp"'}
cases = []
for page in pages:
    text = page.read_text(encoding="utf-8")
    fragments = []
    for sample in re.finditer(r"^```cpp\n(.*?)^```$", text, re.M | re.S):
        line = text.count("\n", 0, sample.start()) + 2
        includes.update(re.findall(r"^#include.*", sample[1], re.M))
        code = f'#line {line} "{page}"\n' + re.sub(r"^#include.*", "", sample[1], flags=re.M)
        if "int main()" not in code:
            fragments.append(code)
            continue
        space = f"program_{len(cases)}"
        cases.append(
            f"namespace {space} {{\n{code}}}\n"
            f'#line {line}\nTEST_CASE("the program in {page.name}, line {line}") {{\n'
            f"const Sandbox sandbox;\nCHECK({space}::main() == 0);\n}}"
        )
    if fragments:
        body = "".join("{\n" + code for code in fragments) + "}" * len(fragments)
        cases.append(f'#line 1 "{page}"')
        cases.append(f'TEST_CASE_FIXTURE(Surroundings, "the samples in {page.name}") {body}')
pathlib.Path(sys.argv[1]).write_text("\n".join(sorted(includes) + cases) + "\n", encoding="utf-8")
