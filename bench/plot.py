"""Draws throughput against size, from the --json files of the scale and scheduler benchmarks."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def draw(axes: Axes, title: str, rates: Mapping[int, float], target: float, target_name: str) -> None:
    axes.plot(list(rates), list(rates.values()), marker="o")
    for hosts, rate in rates.items():
        label = axes.annotate(f"{rate:,.0f}", (hosts, rate), xytext=(0, 7), textcoords="offset points", ha="center")
        label.set_bbox({"color": "white", "pad": 0})
    axes.axhline(target, color="grey", linestyle="--", linewidth=1, label=target_name)
    axes.set(title=title, xlabel="hosts", xscale="log", ylim=(0, 1.2 * max(target, *rates.values())))
    axes.set_xticks(list(rates), [f"{hosts:,}" for hosts in rates])
    axes.minorticks_off()
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench plot", description=__doc__)
    for name in ("scale", "scheduler"):
        parser.add_argument(name, type=Path, help=f"the JSON file of the {name} benchmark")
    parser.add_argument("picture", type=Path, help="the file to write, such as docs/reference/throughput.svg")
    options = parser.parse_args()
    boots = {
        cloud["hosts"]: cloud["figures"]["boots_per_s"] for cloud in json.loads(options.scale.read_text())["clouds"]
    }
    placed = {column["hosts"]: column["placed_per_s"] for column in json.loads(options.scheduler.read_text())}

    # Keep labels as SVG text, and make the output reproducible.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "wharfinger"})
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw(left, "Boots a second, whole cloud", boots, boots[min(boots)] / 2, "target: half of the smallest cloud's")
    draw(right, "Servers placed a second, scheduler alone", placed, 2000, "target")
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
