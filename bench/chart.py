"""The throughput section as a picture."""

import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.report import format_number

COLUMNS = 4
OURS, PEERS, CEILING = "#1f6fb4", "#a3a9b0", "#e2e5e8"


def colour(system: str) -> str:
    if system == "no communication":
        return CEILING
    return OURS if system.startswith("envfarm") else PEERS


def draw_throughput(section: dict[str, Any], path: Path) -> None:
    """A panel for each row, a bar for each system's median, and a line from p10 to p90."""
    systems = list(dict.fromkeys(system for row in section.values() for system in row))
    systems.sort(key=lambda system: [OURS, PEERS, CEILING].index(colour(system)))
    columns = min(COLUMNS, len(section))
    lines = math.ceil(len(section) / columns)
    figure = Figure(figsize=(2 + 2.5 * columns, 0.4 + 2.6 * lines), layout="constrained")
    figure.suptitle("Steps per second, as a multiple of AsyncVectorEnv's")
    panels = list(figure.subplots(lines, columns, sharey=True, squeeze=False).flat)

    for axes, (name, row) in zip(panels, section.items(), strict=False):
        best = max(row[system][1]["p90"] for system in row if colour(system) != CEILING)
        for system, figures in row.items():
            place, multiple = systems.index(system), figures[1]
            if multiple["median"] > 5 * best:  # A bar this long would flatten the others.
                axes.text(0, place, f" {format_number(multiple['median'])}, off scale", va="center")
                continue
            axes.barh(place, multiple["median"], color=colour(system))
            axes.hlines(place, multiple["p10"], multiple["p90"], color="black", linewidth=0.8)
            axes.text(multiple["p90"], place, f" {format_number(multiple['median'])}", va="center")
        axes.margins(x=0.22)
        axes.set(title=name, ylim=(len(systems) - 0.4, -0.6))
        axes.set_yticks(range(len(systems)), systems)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels[len(section) :]:
        axes.set_visible(False)
    figure.savefig(path, dpi=100)
