"""Saved sections as Markdown tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from bench.pools.contenders import AUTO, DEFAULT, SYNC, YARDSTICK
from bench.report import format_number

SATURATION_ROWS = ("slots", "farms-tls", "bytes-tls")
ENVS_ON_A_MEASURED_FARM = 8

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


def transposed(section: Section) -> Section:
    labels = dict.fromkeys(label for row in section.values() for label in row)
    return {
        label: {name: row[label] for name, row in section.items() if label in row}
        for label in labels
    }


def headline_table(loop: Section, spread: bool = False) -> str:
    """envfarm against the best other choice, which its last figure's unit names."""
    lines = []
    for name, row in loop.items():
        figures = [row[AUTO][-1], row[DEFAULT][-1], row[AUTO][1]]
        cells = [cell(figure) if spread else format_number(figure["median"]) for figure in figures]
        lines.append([f"`{name}`", figures[0]["unit"].removeprefix("x "), *cells])
    heading = ["Envs", "Best other choice", '`"auto"` against it', "No options against it"]
    return table([*heading, f'`"auto"` against {SYNC}'], lines)


def loop_tables(loop: Section) -> str:
    by_pool = transposed(loop)
    peers = {label: rows for label, rows in by_pool.items() if label != SYNC}
    tables = [
        headline_table(loop, spread=True),
        wide_table(loop, f"x {YARDSTICK}", "Multiple of the yardstick"),
        wide_table(peers, "x", f"Multiple of {SYNC}"),
        wide_table(by_pool, "steps/s", "Env steps per second", spread=False),
    ]
    return "\n\n".join(tables)


def saturation_table(scaling: Section) -> str:
    """Extrapolate from the largest of each kind of row. Empty unless all three were measured."""
    try:
        slots, farms, sizes = ([*scaling[row].values()][-1] for row in SATURATION_ROWS)
    except KeyError:
        return ""
    per_env, per_byte = slots[2]["median"] / 1e6, sizes[-1]["median"] / 1e9
    per_farm = farms[2]["median"] / 1e6 - ENVS_ON_A_MEASURED_FARM * per_env
    lines = []
    for count in 10, 100, 1000:
        envs = 32 * count
        line = [f"{count:,}", f"{envs:,}"]
        for size in 0, 100_000:
            seconds = count * per_farm + envs * (per_env + size * per_byte)
            line += [format_number(1000 * seconds), f"{float(f'{envs / seconds:.2g}'):,.0f}"]
        lines.append(line)
    most = "Most steps a second"
    return table(
        ["Farms", "Envs", "ms, small observations", most, "ms, 100 KB images", most], lines
    )
