"""Learn Pendulum in a run that can be killed at any time, and started again.

The checkpoint holds the envs too, with their half-played episodes and their normalisers. So the
run ends with the same weights however often it was interrupted. Needs PyTorch.
"""

import argparse
import hashlib
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch

import envfarm

ENVS = 4
ROLLOUT = 30
DISCOUNT = 0.95
NOISE = 0.5


def make_env() -> gym.Env[Any, Any]:
    env = gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1"))
    return gym.wrappers.NormalizeReward(gym.wrappers.ClipAction(env), gamma=DISCOUNT)


def rollout_loss(
    model: torch.nn.Module, envs: envfarm.FarmVectorEnv, observations: Any
) -> tuple[torch.Tensor, Any]:
    """The actor-critic loss of one rollout, and the observations that follow it."""
    losses = []
    for _ in range(ROLLOUT):
        mean, value = model(torch.as_tensor(observations)).T
        actions = (mean + NOISE * torch.randn(ENVS)).detach()
        observations, rewards, terminated, truncated, _ = envs.step(actions[:, None].numpy())
        next_value = model(torch.as_tensor(observations))[:, 1].detach()
        error = torch.as_tensor(rewards) + DISCOUNT * next_value - value
        loss = error**2 + error.detach() * (actions - mean) ** 2 / (2 * NOISE**2)
        # After an episode's end, the observation is already the next episode's.
        losses.append(loss * torch.as_tensor(~(terminated | truncated)))
    return torch.stack(losses).mean(), observations


def save(checkpoint: dict[str, Any], path: Path) -> None:
    """A kill must never leave half a checkpoint under the real name."""
    unfinished = path.with_suffix(".part")
    torch.save(checkpoint, unfinished)
    unfinished.replace(path)


def train(envs: envfarm.FarmVectorEnv, updates: int, path: Path) -> torch.nn.Module:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Tanh(), torch.nn.Linear(64, 2))
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    done = 0
    if path.exists():
        checkpoint = torch.load(path, weights_only=True)
        model.load_state_dict(checkpoint["model"])
        optimiser.load_state_dict(checkpoint["optimiser"])
        torch.set_rng_state(checkpoint["generator"])
        observations, _ = envs.load_state_dict(checkpoint["envs"])
        done = checkpoint["updates"]
        print(f"Resuming after update {done}", flush=True)
    else:
        observations, _ = envs.reset(seed=0)

    for update in range(done + 1, updates + 1):
        loss, observations = rollout_loss(model, envs, observations)
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        checkpoint = {
            "model": model.state_dict(),
            "optimiser": optimiser.state_dict(),
            "generator": torch.get_rng_state(),
            "envs": envs.state_dict(),
            "updates": update,
        }
        save(checkpoint, path)
        if update % 10 == 0:
            print(f"Saved update {update} of {updates}", flush=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=500)
    parser.add_argument("--checkpoint", type=Path, default=Path("resume.pt"))
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    mode = gym.vector.AutoresetMode.SAME_STEP
    with envfarm.FarmVectorEnv([make_env] * ENVS, autoreset_mode=mode, snapshots=True) as envs:
        model = train(envs, arguments.updates, arguments.checkpoint)
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    print(f"The weights' SHA-256 is {hashlib.sha256(weights.tobytes()).hexdigest()}")


if __name__ == "__main__":
    main()
