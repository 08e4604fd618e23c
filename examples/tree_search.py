"""Fly LunarLander by beam search over clones, and compare that with random play.

Each node of the tree is a leased env. Needs Box2D: pip install "gymnasium[box2d]".
"""

import argparse
import random
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import envfarm

RANDOM_GAMES = 10
ACTIONS = 4
REPEAT = 10  # An action is held for this many steps, which keeps the tree shallow.


class Node(NamedTuple):
    env: envfarm.FarmEnv
    plan: list[int]
    score: float
    over: bool


def play(env: envfarm.FarmEnv, plan: Iterable[int]) -> tuple[float, bool]:
    """Returns the sum of the rewards, and whether the episode has ended."""
    score = 0.0
    for action in plan:
        for _ in range(REPEAT):
            _, reward, terminated, truncated, _ = env.step(action)
            score += float(reward)
            if terminated or truncated:
                return score, True
    return score, False


def expand(node: Node) -> list[Node]:
    """Returns a child for each action. The first takes over the node's own env."""
    if node.over:
        return [node]
    children = []
    for action, env in enumerate([node.env, *node.env.clone(ACTIONS - 1)]):
        score, over = play(env, [action])
        children.append(Node(env, [*node.plan, action], node.score + score, over))
    return children


def search(env: envfarm.FarmEnv, width: int, depth: int) -> Node:
    """Finds a good plan from where `env` is, and leaves `env` there."""
    beam = [Node(env.clone(1)[0], [], 0.0, False)]
    for _ in range(depth):
        children = [child for node in beam for child in expand(node)]
        children.sort(key=lambda child: -child.score)
        beam = children[:width]
        for child in children[width:]:
            child.env.close()
    for node in beam:
        node.env.close()
    return beam[0]


def play_randomly(env: envfarm.FarmEnv, game: int, depth: int) -> float:
    with env.clone(1)[0] as clone:
        score, _ = play(clone, random.Random(game).choices(range(ACTIONS), k=depth))
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=3)
    parser.add_argument("--width", type=int, default=2, help="nodes kept at each level")
    parser.add_argument("--depth", type=int, default=40, help="levels of the tree")
    options = parser.parse_args()

    capacity = options.width * ACTIONS + 1  # One level of the tree, and the root.
    with envfarm.Farmer.local(capacity) as farmer, farmer.acquire("LunarLander-v3") as env:
        for seed in range(options.episodes):
            env.reset(seed=seed)
            by_chance = statistics.mean(
                play_randomly(env, game, options.depth) for game in range(RANDOM_GAMES)
            )
            best = search(env, options.width, options.depth)
            played, _ = play(env, best.plan)
            print(
                f"seed {seed}: random {by_chance:.1f}, "
                f"search predicted {best.score:.1f} and got {played:.1f}"
            )


if __name__ == "__main__":
    main()
