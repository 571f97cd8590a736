import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_a_pages_samples_run_in_order(page):
    pytest.importorskip("transformers")
    samples = re.findall(
        r"^```python\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S
    )
    assert samples
    exec(compile("\n".join(samples), page, "exec"), {"__name__": __name__})
