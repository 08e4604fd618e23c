"""The paired method.

A machine's speed drifts by more than the differences we look for. So all systems stay alive in one
process and take short turns in shuffled order, and ratios are taken within a round.
"""

import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

SEED = 0
WARM_UP_ROUNDS = 2

# Works for about that many seconds, and returns its rate.
Runner = Callable[[float], float]


@dataclass(frozen=True)
class Settings:
    rounds: int = 25
    round_seconds: float = 0.08
    verified_steps: int = 200

    def __post_init__(self) -> None:
        if min(self.rounds, self.round_seconds, self.verified_steps) <= 0:
            raise ValueError("rounds, their length and verified steps must all be above 0")


@dataclass(frozen=True)
class Figure:
    """One sample from each round."""

    samples: Sequence[float]
    unit: str

    def summary(self) -> dict[str, float]:
        p10, median, p90 = np.percentile(self.samples, [10, 50, 90])
        return {"median": float(median), "p10": float(p10), "p90": float(p90)}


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


def compare(
    runners: Mapping[str, Runner], settings: Settings, unit: str = "steps/s", stretch: float = 1
) -> Row:
    """Give each runner's rate, and that rate as a multiple of the first runner's.

    `stretch` lengthens the turns, for work that comes in pieces too big for an ordinary one.
    """
    rates: dict[str, list[float]] = {name: [] for name in runners}
    shuffler = random.Random(SEED)
    for number in range(-WARM_UP_ROUNDS, settings.rounds):
        for name in shuffler.sample(list(runners), len(runners)):
            rate = runners[name](settings.round_seconds * stretch)
            if number >= 0:
                rates[name].append(rate)

    baseline = next(iter(rates.values()))
    return {
        name: [Figure(own, unit), Figure(np.divide(own, baseline).tolist(), "x")]
        for name, own in rates.items()
    }


def latency(trial: Callable[[], float], settings: Settings) -> list[Figure]:
    """Run a trial, which returns seconds, once in each round."""
    samples = [1000 * trial() for _ in range(WARM_UP_ROUNDS + settings.rounds)]
    return [Figure(samples[WARM_UP_ROUNDS:], "ms")]
