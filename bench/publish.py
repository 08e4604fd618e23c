"""Put one saved run's tables and chart into the documentation.

Each section's definition and table replace what is between `<!-- bench:NAME -->` and
`<!-- /bench -->`. The names `conditions` and `chart` work likewise. A block whose markers are
missing is added at the end.
"""

import argparse
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from bench.chart import draw_throughput
from bench.report import format_number

# As saved: row, then what was measured, then its figures.
Section = dict[str, dict[str, list[dict[str, Any]]]]


def table(heading: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(
        f"| {' | '.join(line)} |" for line in [heading, ["---"] * len(heading), *lines]
    )


def cell(figure: dict[str, Any]) -> str:
    median, p10, p90 = (format_number(figure[key]) for key in ("median", "p10", "p90"))
    return median if p10 == p90 else f"{median} ({p10} to {p90})"


def by_column(figures: list[dict[str, Any]]) -> dict[str, str]:
    """Each figure under its unit. A multiple belongs to the figure before it."""
    cells, unit = {}, ""
    for figure in figures:
        if figure["unit"] == "x":
            cells[f"{unit}, as a multiple"] = cell(figure)
        else:
            unit = figure["unit"]
            cells[unit] = cell(figure)
    return cells


def long_table(section: Section) -> str:
    """A line for each thing measured. Multiples are of the first line of the same row."""
    lines = [
        {"Row": f"`{name}`" if place == 0 else "", "Measured": label} | by_column(figures)
        for name, row in section.items()
        for place, (label, figures) in enumerate(row.items())
    ]
    heading = list(dict.fromkeys(column for line in lines for column in line))
    return table(heading, ([line.get(column, "") for column in heading] for line in lines))


def wide_table(section: Section, unit: str, title: str, spread: bool = True) -> str:
    """A column for each system that has figures in `unit`."""
    cells = {
        (name, label): cell(figure) if spread else format_number(figure["median"])
        for name, row in section.items()
        for label, figures in row.items()
        for figure in figures
        if figure["unit"] == unit
    }
    names, labels = (list(dict.fromkeys(key[part] for key in cells)) for part in (0, 1))
    lines = [[f"`{name}`", *(cells.get((name, label), "") for label in labels)] for name in names]
    return table([title, *labels], lines) if cells else ""


def throughput_tables(section: Section) -> str:
    peers = {
        name: {label: figures for label, figures in row.items() if label != "AsyncVectorEnv"}
        for name, row in section.items()
    }
    tables = [
        wide_table(peers, "x", "Multiple of AsyncVectorEnv"),
        wide_table(section, "steps/s", "Env steps per second", spread=False),
        wide_table(section, "x Ray", "Multiple of Ray"),
    ]
    return "\n\n".join(filter(None, tables))


def conditions(run: dict[str, Any]) -> str:
    machine, settings = run["machine"], run["settings"]
    facts = {
        "Command": f"`{run['command']}`, which took {run['seconds']:.0f} s",
        "Hardware": f"{machine['cpu']}, {machine['memory']}",
        "System": f"{machine['system']}, with a load of {machine['load']} at the start",
        "Versions": ", ".join(f"{name} {version}" for name, version in run["versions"].items()),
        "Figures": f"Median (p10 to p90) over up to {settings['rounds']} rounds",
    }
    if run["failures"]:
        facts["Failed"] = ", ".join(f"`{row}`" for row in run["failures"])
    return table(["Run", ""], facts.items())


def make_blocks(run: dict[str, Any], chart: Path) -> dict[str, str]:
    blocks = {"conditions": conditions(run)}
    for name, section in run["sections"].items():
        if section and name == "throughput":
            draw_throughput(section, chart)
            blocks["chart"] = (
                f"![Each system's speed as a multiple of AsyncVectorEnv's]({chart.name})"
            )
        if section:
            tables = throughput_tables(section) if name == "throughput" else long_table(section)
            blocks[name] = f"{run['definitions'][name]}\n\n{tables}"
    return blocks


def fill(page: str, blocks: dict[str, str]) -> str:
    """Blocks that this run lacks are emptied, so that a page never mixes two runs."""
    unplaced = dict(blocks)

    def marked(name: str) -> str:
        unplaced.pop(name, None)
        text = blocks.get(name, "Not measured in this run.")
        return f"<!-- bench:{name} -->\n\n{text}\n\n<!-- /bench -->"

    pattern = r"<!-- bench:(\w+) -->((?!<!-- bench:).)*?<!-- /bench -->"
    page = re.sub(pattern, lambda match: marked(match[1]), page, flags=re.DOTALL)
    return page + "".join(f"\n## {name}\n\n{marked(name)}\n" for name in list(unplaced))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument("run", type=Path, help="a run's JSON file, or a directory for its newest")
    parser.add_argument("--page", type=Path, default=Path("docs/performance.md"))
    arguments = parser.parse_args()
    path = max(arguments.run.glob("*.json"), default=arguments.run)
    try:
        run = json.loads(path.read_text())
        blocks = make_blocks(run, arguments.page.with_suffix(".png"))
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot publish {path}: {error!r}")
    page = arguments.page.read_text() if arguments.page.exists() else "# Performance\n"
    arguments.page.write_text(fill(page, blocks))
    print(f"{arguments.page} now shows {path}")


if __name__ == "__main__":
    main()
