"""Stands where your trainer will: plays at random on the farms that ENVFARM_LIST names."""

import argparse
import os
from collections import Counter

import envfarm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole-v1", help="a name that the farms offer")
    parser.add_argument("--envs", type=int, default=os.environ.get("NUM_ENVS", "8"))
    parser.add_argument("--steps", type=int, default=1000, help="for each env")
    arguments = parser.parse_args()

    episodes = 0
    with (
        envfarm.Farmer() as farmer,  # Reads ENVFARM_LIST and ENVFARM_KEY_FILE.
        # Farms may have to wait for a node or an image.
        envfarm.make_vec(arguments.env, arguments.envs, farms=farmer, acquire_timeout=300) as envs,
    ):
        envs.reset(seed=0)
        for farm, count in sorted(Counter(envs.farms).items()):
            print(f"{farm} has {count} envs", flush=True)
        for _ in range(arguments.steps):
            _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
            episodes += int((terminated | truncated).sum())
        steps = arguments.steps * arguments.envs
        print(f"{steps} steps, {episodes} episodes, {envs.fault_counts['faults']} faults")


if __name__ == "__main__":
    main()
