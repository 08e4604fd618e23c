"""Keeps an episode that a fault cut short from counting as a whole one in SB3's evaluations.

SB3 tells an env nothing of being evaluated, so after a fault the call stack is searched for it.
"""

import inspect
import math
import warnings
from typing import Any

from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, is_vecenv_wrapped
from stable_baselines3.common.vec_env import unwrap_vec_normalize as normalizer_of

from envfarm._trainer import notices
from envfarm.errors import EnvFault

# Without a limit, the evaluation of an env that faults in every episode would never end.
MAX_LEFT_OUT = 10

_ADVICE = 'Give an eval env on_fault="replay", or "raise"'


def _evaluated_env() -> VecEnv | None:
    """The outermost vector env of the `evaluate_policy` that is running, if one is."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "evaluate_policy":
        frame = frame.f_back
    env = None if frame is None else frame.f_locals.get("env")
    return env if isinstance(env, VecEnv) else None


class EvaluationGuard:
    def __init__(self) -> None:
        self._left_out = 0

    def begin(self) -> None:
        self._left_out = 0

    def discount(
        self, env: int, rewards: NDArray[Any], info: dict[str, Any], monitored: bool
    ) -> None:
        """Change the results of the step in which `env` had a fault, if it is being evaluated.

        With `monitored`, the envs have SB3's Monitor, whose "episode" is all that counts.
        """
        outermost = _evaluated_env()
        if outermost is None:
            notices.warn_of_cut_episode()
            return
        problem = f"a fault cut short an evaluation episode of env {env} ({info['fault']})"
        normalizer = normalizer_of(outermost)
        by_monitor = (
            monitored and "episode" in info and not is_vecenv_wrapped(outermost, VecMonitor)
        )
        if by_monitor and self._left_out < MAX_LEFT_OUT:
            self._left_out += 1
            del info["episode"]
            outcome = "It is left out, and another is played"
        elif by_monitor:
            info["episode"]["r"] = math.nan
            outcome = f"{MAX_LEFT_OUT} have been left out already, so its return is NaN"
        elif normalizer is not None and normalizer.training:  # NaN would ruin its statistics.
            raise EnvFault(f"{problem}. {_ADVICE}")
        else:
            rewards[env] = math.nan
            outcome = "Its return is NaN"
        warnings.warn(f"{problem}. {outcome}. {_ADVICE}", RuntimeWarning, stacklevel=3)
