"""The whole loop as a picture."""

import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.pools.contenders import YARDSTICK
from bench.report import format_number

COLUMNS = 3
OURS, PEERS, REFERENCE = "#1f6fb4", "#a3a9b0", "#e2e5e8"


def colour(system: str) -> str:
    if system == YARDSTICK:
        return REFERENCE
    return OURS if system.startswith("envfarm") else PEERS


def draw_loop(section: dict[str, Any], path: Path) -> None:
    """A panel for each row, a bar for each system's median, and a line from p10 to p90."""
    systems = list(dict.fromkeys(system for row in section.values() for system in row))
    systems.sort(key=lambda system: [OURS, PEERS, REFERENCE].index(colour(system)))
    columns = min(COLUMNS, len(section))
    lines = math.ceil(len(section) / columns)
    figure = Figure(figsize=(2 + 3 * columns, 0.4 + 3 * lines), layout="constrained")
    figure.suptitle("The whole collection loop's speed, as a multiple of SyncVectorEnv's")
    panels = list(figure.subplots(lines, columns, sharey=True, squeeze=False).flat)

    for axes, (name, row) in zip(panels, section.items(), strict=False):
        for system, figures in row.items():
            place, multiple = systems.index(system), figures[1]
            axes.barh(place, multiple["median"], color=colour(system))
            axes.hlines(place, multiple["p10"], multiple["p90"], color="black", linewidth=0.8)
            axes.text(multiple["p90"], place, f" {format_number(multiple['median'])}", va="center")
        axes.axvline(1, color=PEERS, linewidth=0.8, zorder=0)
        axes.margins(x=0.22)
        axes.set(title=name, ylim=(len(systems) - 0.4, -0.6))
        axes.set_yticks(range(len(systems)), systems)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels[len(section) :]:
        axes.set_visible(False)
    figure.savefig(path, dpi=100)
