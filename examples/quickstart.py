"""Step eight CartPoles at random, each in a process of its own. Needs only envfarm."""

import envfarm

STEPS = 1000

with envfarm.make_vec("CartPole-v1", num_envs=8) as envs:
    envs.reset(seed=0)
    episodes = 0
    for _ in range(STEPS):
        terminated, truncated = envs.step(envs.action_space.sample())[2:4]
        episodes += int((terminated | truncated).sum())
    print(f"{envs.num_envs} envs took {STEPS} steps each, and finished {episodes} episodes")
