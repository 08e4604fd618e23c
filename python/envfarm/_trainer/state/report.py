"""What `envfarm.check` has found."""

import dataclasses
import textwrap

_WIDTH = 100
_MARGIN = 16


@dataclasses.dataclass(frozen=True)
class Finding:
    """The answer to one question. `holds` is None if it does not apply or cannot be told."""

    holds: bool | None
    detail: str = ""
    remedy: str = ""


def _row(heading: str, text: str) -> str:
    # An env's own text must not be able to steer the terminal.
    printable = "".join(each if each.isprintable() else " " for each in text)
    first, later = f"  {heading}".ljust(_MARGIN), " " * _MARGIN
    return textwrap.fill(printable, _WIDTH, initial_indent=first, subsequent_indent=later)


@dataclasses.dataclass(frozen=True)
class Report:
    """Print it. `ok` says whether nothing was found.

    Attributes:
        findings: By "deterministic", "packed", "recycled", "replayed" and "cloned".
        warnings: What envfarm logged meanwhile, such as state that it knows it leaves behind.
    """

    title: str
    findings: dict[str, Finding]
    warnings: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self.warnings and all(each.holds is not False for each in self.findings.values())

    def __str__(self) -> str:
        answers = {True: "yes.", False: "NO.", None: "not tried."}
        rows = [self.title]
        for name, finding in self.findings.items():
            rows.append(_row(name, f"{answers[finding.holds]} {finding.detail}"))
        rows += [_row("warning", text) for text in self.warnings]
        remedies = dict.fromkeys(each.remedy for each in self.findings.values() if each.remedy)
        rows += [_row("to mend it", text) for text in remedies]
        return "\n".join(rows)
