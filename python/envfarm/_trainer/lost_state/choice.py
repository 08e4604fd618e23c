"""Pickles factories, or has workers inherit them, and says what a pickle would lose."""

import logging
import sys
from collections.abc import Callable
from typing import Any

from envfarm._trainer import inherit, ship_code
from envfarm._trainer.lost_state import losses
from envfarm._trainer.lost_state.reach import Reach
from envfarm._trainer.notices import threads
from envfarm._trainer.options import VectorOptions
from envfarm.errors import UsageError

_log = logging.getLogger("envfarm")

_LARGEST_PICKLE = 4 << 20
_REMEDIES = {
    True: 'Pass context="inherit", or make that object inside the factory.',
    False: "Make that object inside the factory, or use a private farm, which can inherit it.",
}


def _fork_is_risky() -> bool:
    """Whether the trainer uses a library that is known not to work in a fork."""
    cuda = sys.modules.get("torch.cuda")
    return "jax" in sys.modules or bool(cuda and cuda.is_initialized())


def _report(loss: losses.Loss, private: bool) -> None:
    other = 'pass context="inherit"' if private else "use a private farm, which can inherit it"
    level = logging.WARNING if loss.certain else logging.INFO
    _log.log(level, "%s. %s, or %s.", loss.cause, loss.remedy, other)


def _ship_or_inherit(
    factories: list[Callable[[], Any]], reach: Reach, options: VectorOptions
) -> ship_code.ShippedCode:
    # Size alone is not worth a risk, since large data also travels well in pickles. Those
    # keep the envs of one worker from writing to each other's data, and show spares to be alike.
    packed = options.get("envs_per_worker") not in (None, 1)
    prefers_pickles = packed or options.get("spares") or _fork_is_risky()
    largest = None if prefers_pickles else _LARGEST_PICKLE
    try:
        code = ship_code.ship(factories, ship_code.Terms(True, strict=True, largest=largest))
    except ship_code.Unshippable as refusal:
        reason = str(refusal)
    else:
        for loss in losses.of_state(reach, private=True):
            if not _fork_is_risky() and (loss.certain or not prefers_pickles):
                break
            _report(loss, private=True)
        else:
            return code
        code.close()
        reason = loss.cause
    _log.info('workers are forks of the trainer, as with context="inherit": %s', reason)
    # What a factory happens to hold must not make every worker draw the same numbers.
    return inherit.by_index(factories, bool(options.get("spares")))._replace(reseeds=True)


def _ship_or_warn(
    factories: list[Callable[[], Any]], reach: Reach, private: bool
) -> ship_code.ShippedCode:
    try:
        code = ship_code.ship(factories, ship_code.Terms(same_host=private))
    except ship_code.Unshippable as reason:
        raise UsageError(f"{reason}. {_REMEDIES[private]}") from reason.__cause__
    for warning in code.warnings:
        _log.warning("%s. %s", warning, _REMEDIES[private])
    for loss in losses.of_state(reach, private):
        _report(loss, private)
    return code


def to_code(
    factories: list[Callable[[], Any]], context: str | None, private: bool, options: VectorOptions
) -> ship_code.ShippedCode:
    """As `factories.to_code`, for the contexts that may pickle."""
    reach = Reach(factories)
    if seeding := losses.of_seeding(reach):
        _report(seeding, private)
    if context is None and private:
        code = _ship_or_inherit(factories, reach, options)
    else:
        code = _ship_or_warn(factories, reach, private)
    if private:
        threads.note_one_thread(reach, inherits=bool(code.inherited))
    return code
