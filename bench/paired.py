"""The paired method.

A machine's speed drifts by more than the differences we look for. So all systems stay alive in one
process and take short turns in shuffled order, and ratios are taken within a round.
"""

import functools
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

SEED = 0
WARM_UP_ROUNDS = 2

# Works for about that many seconds, and returns its rate.
Runner = Callable[[float], float]
# Takes one turn, and returns a measurement for each of the units.
Trial = Callable[[], Sequence[float]]


@dataclass(frozen=True)
class Settings:
    rounds: int = 25
    round_seconds: float = 0.08
    verified_steps: int = 200
    only: str = ""  # The whole loop's contenders, with commas between them. Empty means all.

    def __post_init__(self) -> None:
        if min(self.rounds, self.round_seconds, self.verified_steps) <= 0:
            raise ValueError("rounds, their length and verified steps must all be above 0")

    def at_most(self, **limits: int) -> "Settings":
        """For work of which each round or verified step is costly."""
        lower: dict[str, Any] = {
            name: min(limit, getattr(self, name)) for name, limit in limits.items()
        }
        return replace(self, **lower)


@dataclass(frozen=True)
class Figure:
    """One sample from each round."""

    samples: Sequence[float]
    unit: str

    def summary(self) -> dict[str, float]:
        p10, median, p90 = np.percentile(self.samples, [10, 50, 90])
        return {"median": float(median), "p10": float(p10), "p90": float(p90)}

    @property
    def median(self) -> float:
        return float(np.median(self.samples))

    def over(self, other: "Figure", unit: str = "x") -> "Figure":
        return Figure(np.divide(self.samples, other.samples).tolist(), unit)


# A row of the report: for each thing that was measured, what was found.
Row = dict[str, list[Figure]]


def repeat(work: Callable[[], int]) -> Runner:
    """Make a runner of `work`, which returns how many things it has done."""

    def run(seconds: float) -> float:
        count, elapsed, start = 0, 0.0, time.perf_counter()
        while elapsed < seconds:
            count += work()
            elapsed = time.perf_counter() - start
        return count / elapsed

    return run


def take_turns(
    trials: Mapping[str, Trial],
    settings: Settings,
    units: Sequence[str],
    warm_up: int = WARM_UP_ROUNDS,
) -> Row:
    """Give each trial's measurements, each followed by its multiple of the first trial's."""
    results: dict[str, list[Sequence[float]]] = {name: [] for name in trials}
    shuffler = random.Random(SEED)
    for number in range(-warm_up, settings.rounds):
        for name in shuffler.sample(list(trials), len(trials)):
            result = trials[name]()
            if number >= 0:
                results[name].append(result)

    row: Row = {name: [] for name in trials}
    for place, unit in enumerate(units):
        figures = [Figure([result[place] for result in own], unit) for own in results.values()]
        for name, figure in zip(trials, figures, strict=True):
            row[name] += [figure, figure.over(figures[0])]
    return row


def compare(
    runners: Mapping[str, Runner], settings: Settings, unit: str = "steps/s", stretch: float = 1
) -> Row:
    """Give each runner's rate, and that rate as a multiple of the first runner's.

    `stretch` lengthens the turns, for work that comes in pieces too big for an ordinary one.
    """

    def turn(runner: Runner) -> list[float]:
        return [runner(settings.round_seconds * stretch)]

    trials = {name: functools.partial(turn, runner) for name, runner in runners.items()}
    return take_turns(trials, settings, [unit])


def latency(trial: Callable[[], float], settings: Settings) -> list[Figure]:
    """Run a trial, which returns seconds, once in each round."""
    samples = [1000 * trial() for _ in range(WARM_UP_ROUNDS + settings.rounds)]
    return [Figure(samples[WARM_UP_ROUNDS:], "ms")]
