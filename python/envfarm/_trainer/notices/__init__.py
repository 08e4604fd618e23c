"""Warnings for the places where envfarm differs from the original vector envs on purpose."""

import inspect
import warnings

_BETWEEN = "envfarm.", "gymnasium.", "stable_baselines3.common.vec_env."


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the trainer's own line, above any wrappers. Python shows a text once for each."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and str(frame.f_globals.get("__name__")).startswith(_BETWEEN):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_cut_episode() -> None:
    """Nothing tells an env that it is being scored, so each loop that meets a fault is told."""
    warn(
        "a fault cut an episode short, so its return is partial. An evaluation must leave out the "
        'episodes with "fault" in their info, or give its env on_fault="replay" or "raise"',
        RuntimeWarning,
    )


def warn_of_tensor(actions: object) -> None:
    warn(
        f"actions of type {type(actions).__name__} reach the envs as NumPy arrays, whereas "
        "AsyncVectorEnv passes them on as they are. Convert them yourself, or pass "
        "check_actions=False to do as it does. This is said only once"
    )
