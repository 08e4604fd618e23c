"""Env steps per second of the whole collection loop: the policy's turn, then a step of every env.

The policy is PPO's usual one, in PyTorch on one thread: an actor and a critic of two tanh layers of
64, a sample, and its log-probability. envfarm runs a private farm. The best other choice is the
pool with the highest median rate on the row, apart from envfarm and the yardstick.
"""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from bench.paired import Row, Runner, Settings, compare
from bench.pools.contenders import AUTO, DEFAULT, YARDSTICK, Contender, chosen_contenders
from bench.workload import Workload

ROWS = {
    "cartpole-8": Workload("CartPole-v1", 8),
    "cartpole-64": Workload("CartPole-v1", 64),
    "halfcheetah-8": Workload("HalfCheetah-v5", 8),
    "halfcheetah-64": Workload("HalfCheetah-v5", 64),
    "humanoid-8": Workload("Humanoid-v5", 8),
}
VERIFIED_STEPS = 50
TRYOUT_ROUNDS = 5


def fastest_runner(
    contender: Contender,
    workload: Workload,
    settings: Settings,
    act: Callable[[Any], Any],
    stack: ExitStack,
) -> Runner:
    """Start the contender with each of its options, and choose among them in a few rounds."""
    runners = {}
    for options in contender.options:
        pool = stack.enter_context(contender.start(workload, settings, **options))
        runners[str(options)] = pool.collector(act)
    if len(runners) == 1:
        return runners.popitem()[1]
    tryout = compare(runners, settings.at_most(rounds=TRYOUT_ROUNDS))
    best = max(tryout, key=lambda options: tryout[options][1].median)
    print(f"{contender.label} does best with {best}", flush=True)
    return runners[best]


def add_multiples(figures: Row) -> None:
    """Give envfarm's rates as multiples of the yardstick's, and last of the best other choice's."""
    rates = {label: own[0] for label, own in figures.items()}
    others = [label for label in rates if label not in (DEFAULT, AUTO, YARDSTICK)]
    best = max(others, key=lambda label: rates[label].median, default=None)
    for ours, reference in itertools.product((DEFAULT, AUTO), (YARDSTICK, best)):
        if ours in rates and reference in rates:
            figures[ours].append(rates[ours].over(rates[reference], f"x {reference}"))


def measure(row: str, settings: Settings) -> Row:
    from bench.policy import Policy

    workload, settings = ROWS[row], settings.at_most(verified_steps=VERIFIED_STEPS)
    act = Policy(workload).act
    with ExitStack() as stack:
        runners = {
            contender.label: fastest_runner(contender, workload, settings, act, stack)
            for contender in chosen_contenders(workload.count, settings)
        }
        figures = compare(runners, settings)
    add_multiples(figures)
    return figures
