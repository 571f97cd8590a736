#!/usr/bin/env python3
"""Plots time against density, from the output of `blksprs-bench density/`. Needs matplotlib."""

import argparse
import pathlib
import re
from dataclasses import dataclass, field

from matplotlib import pyplot, ticker

LINE = re.compile(r"density/(\S+) (?:dense|percent=(\d+)) .*fwd_bwd_ms=(\S+)")
PANELS = {
    "Attention, 16,384 tokens, head size 128": ["random-b128", "random-b64"],
    "Attention, 8,192 tokens, head size 64": ["random-b32", "random-b16"],
    "Sparse × dense, 8,192²": ["dsd-b128", "dsd-b64", "dsd-b32", "dsd-b16"],
}
COLOURS = {"128": "tab:blue", "64": "tab:green", "32": "tab:orange", "16": "tab:red"}


@dataclass
class Curve:
    dense_ms: float = 0
    points: list[tuple[int, float]] = field(default_factory=list)  # percent, ms

    def break_even(self) -> float | None:
        """The density below which sparse is faster, or None if too few points show that.

        Attention's curves flatten at the dense time, so this extends the line from below.
        """
        faster = [(percent, ms) for percent, ms in self.points if ms < 0.95 * self.dense_ms]
        if len(faster) < 2:
            return None
        (low, fast), (high, slow) = faster[-2:]
        return min(low + (high - low) * (self.dense_ms - fast) / (slow - fast), 100)


def read(path: pathlib.Path) -> dict[str, Curve]:
    curves: dict[str, Curve] = {}
    for name, percent, ms in LINE.findall(path.read_text()):
        curve = curves.setdefault(name, Curve())
        if percent:
            curve.points.append((int(percent), float(ms)))
        else:
            curve.dense_ms = float(ms)
    return curves


def draw(curves: dict[str, Curve], path: pathlib.Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "blksprs"})
    figure, panels = pyplot.subplots(1, len(PANELS), figsize=(12, 4.8), layout="constrained")
    for panel, (title, names) in zip(panels, PANELS.items(), strict=True):
        for name in names:
            curve, size = curves[name], name.rsplit("-b", 1)[1]
            label = f"blocks of {size}"
            if (even := curve.break_even()) is not None:
                label += f": faster below {even:.0f}%"
                panel.plot(
                    even,
                    curve.dense_ms,
                    "o",
                    color=COLOURS[size],
                    markerfacecolor="white",
                    zorder=3,
                )
            panel.loglog(*zip(*curve.points, strict=True), ".-", color=COLOURS[size], label=label)
        panel.axhline(curves[names[0]].dense_ms, color="grey", linestyle="--", label="dense")
        panel.set(
            title=title, xlabel="blocks off the diagonal, %", ylabel="ms, forward and backward"
        )
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
        panel.minorticks_off()
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=pathlib.Path)
    parser.add_argument("picture", type=pathlib.Path, help="an SVG or PNG file to write")
    arguments = parser.parse_args()
    curves = read(arguments.results)
    if missing := [name for names in PANELS.values() for name in names if name not in curves]:
        parser.error(f"{arguments.results} lacks density/{missing[0]}")
    draw(curves, arguments.picture)


if __name__ == "__main__":
    main()
