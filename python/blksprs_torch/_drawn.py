"""What patterns and layouts share: they print and draw themselves."""

import os
import pathlib
import tempfile

from ._handles import Held, entry_of
from ._runtime import within


class Drawn(Held):
    def __repr__(self) -> str:
        entry = entry_of(self._handle)
        return within(entry.device, entry.value.text)

    def _repr_svg_(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "picture.svg")
            save_svg(path, self)
            return path.read_text(encoding="utf-8")


def save_svg(path: str | os.PathLike[str], pattern: Drawn) -> None:
    """Draws the first batch entry of a Pattern or a Layout, with queries going down."""
    entry = entry_of(pattern._handle)
    within(entry.device, lambda: entry.value.save_svg(path))
