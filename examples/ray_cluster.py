"""Play CartPole on farms that a Ray cluster hosts.

Run it on a node of the cluster, or with `ray job submit`. With no cluster, Ray starts a local one.
"""

import argparse
from collections import Counter

import gymnasium as gym
import ray

import envfarm
import envfarm.ray

ENVS_PER_FARM = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--farms", type=int, default=2)
    parser.add_argument("--cpus-per-farm", type=int, default=1)
    parser.add_argument("--steps", type=int, default=1000)
    arguments = parser.parse_args()

    ray.init()
    env_fns = [lambda: gym.make("CartPole-v1")] * (arguments.farms * ENVS_PER_FARM)
    with (
        envfarm.ray.launch(
            num_farms=arguments.farms, cpus_per_farm=arguments.cpus_per_farm, capacity=ENVS_PER_FARM
        ) as farms,
        envfarm.FarmVectorEnv(env_fns, farms=farms, envs_per_worker="auto") as envs,
    ):
        print(f"Watch with: farmer status --list {farms}")
        for farm, count in Counter(envs.farms).items():
            print(f"{count} envs on {farm}")

        episodes = 0
        envs.reset(seed=0)
        for _ in range(arguments.steps):
            _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
            episodes += int((terminated | truncated).sum())
        print(f"{episodes} episodes")


if __name__ == "__main__":
    main()
