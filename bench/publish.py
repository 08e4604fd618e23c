"""Put saved runs' tables and chart into the documentation.

Each section's definition and table replace what is between `<!-- bench:NAME -->` and
`<!-- /bench -->`. The names `conditions`, `chart` and `saturation` work likewise, and so does
`headline` in the README. A block whose markers are missing is added at the end. A row that several
runs have is taken from the last of them.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from bench import tables
from bench.chart import draw_loop

Run = dict[str, Any]
LAYOUTS = {"loop": tables.loop_tables, "throughput": tables.throughput_tables}


def load(path: Path) -> Run:
    """A directory stands for its newest run."""
    path = max(path.glob("*.json"), default=path)
    run: Run = json.loads(path.read_text())
    if run["settings"].get("only") and "loop" in run["sections"]:
        raise ValueError(
            f"{path} was run with --only, so its best other choice may not be the best"
        )
    print(f"Publishing {path}")
    return run


def attempted_rows(run: Run) -> set[str]:
    measured = {f"{name}:{row}" for name, section in run["sections"].items() for row in section}
    return measured | set(run["failures"])


def merge(runs: list[Run]) -> dict[str, tables.Section]:
    """A later run's failure removes the row, so that older figures cannot hide it."""
    sections: dict[str, tables.Section] = {}
    for run in runs:
        for name, section in run["sections"].items():
            sections.setdefault(name, {}).update(section)
        for failure in run["failures"]:
            name, _, row = failure.partition(":")
            sections[name].pop(row, None)
    return {name: section for name, section in sections.items() if section}


def conditions(run: Run, later_runs: list[Run]) -> str:
    machine, settings = run["machine"], run["settings"]
    facts = {
        "Command": f"`{run['command']}`, which took {run['seconds']:.0f} s",
        "Hardware": f"{machine['cpu']}, {machine['memory']}",
        "System": f"{machine['system']}, with a load of {machine['load']} at the start",
        "Versions": ", ".join(f"{name} {version}" for name, version in run["versions"].items()),
        "Figures": f"Median (p10 to p90) over up to {settings['rounds']} rounds",
    }
    repeated = {row for later in later_runs for row in attempted_rows(later)}
    if failures := [row for row in run["failures"] if row not in repeated]:
        facts["Failed"] = ", ".join(f"`{row}`" for row in failures)
    return tables.table(["Run", ""], facts.items())


def make_blocks(
    runs: list[Run], sections: dict[str, tables.Section], chart: Path
) -> dict[str, str]:
    described = (conditions(run, runs[place + 1 :]) for place, run in enumerate(runs))
    blocks = {"conditions": "\n\n".join(described)}
    definitions = {name: text for run in runs for name, text in run["definitions"].items()}
    for name, section in sections.items():
        blocks[name] = f"{definitions[name]}\n\n{LAYOUTS.get(name, tables.long_table)(section)}"
    if "loop" in sections:
        draw_loop(sections["loop"], chart)
        blocks["chart"] = (
            f"![Each pool's whole loop, as a multiple of SyncVectorEnv's]({chart.name})"
        )
    if saturation := tables.saturation_table(sections.get("scaling", {})):
        blocks["saturation"] = saturation
    return blocks


def fill(page: str, blocks: dict[str, str]) -> str:
    """Blocks that are not given are emptied, so that no figure outlives its run's conditions."""
    unplaced = dict(blocks)

    def marked(name: str) -> str:
        unplaced.pop(name, None)
        text = blocks.get(name, "Not measured.")
        return f"<!-- bench:{name} -->\n\n{text}\n\n<!-- /bench -->"

    pattern = r"<!-- bench:(\w+) -->((?!<!-- bench:).)*?<!-- /bench -->"
    page = re.sub(pattern, lambda match: marked(match[1]), page, flags=re.DOTALL)
    return page + "".join(f"\n## {name}\n\n{marked(name)}\n" for name in list(unplaced))


def rewrite(path: Path, blocks: dict[str, str]) -> None:
    path.write_text(fill(path.read_text() if path.exists() else "", blocks))
    print(f"Wrote {path}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.publish", description=__doc__)
    parser.add_argument(
        "runs", nargs="+", type=Path, help="a run's JSON file, or a directory for its newest"
    )
    parser.add_argument("--page", type=Path, default=Path("docs/performance.md"))
    parser.add_argument("--readme", type=Path, default=Path("README.md"))
    arguments = parser.parse_args()
    try:
        runs = [load(path) for path in arguments.runs]
        sections = merge(runs)
        blocks = make_blocks(runs, sections, arguments.page.with_suffix(".png"))
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot publish: {error!r}")
    rewrite(arguments.page, blocks)
    loop = sections.get("loop")
    rewrite(arguments.readme, {"headline": tables.headline_table(loop)} if loop else {})


if __name__ == "__main__":
    main()
