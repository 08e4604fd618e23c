"""One vector env in a worker, as the host in C sees it."""

import traceback
import zlib
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from envfarm import _host
from envfarm._codec.exceptions import is_plain
from envfarm._codec.spaces import describe_space
from envfarm._worker import calls, project, shutdown
from envfarm._worker.calls import InvalidRequest
from envfarm._worker.hosted_env import plain_items

Extras = dict[str, NDArray[Any]]


def _comes_from(value: object, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


class HostedShard:
    """It is its own `env`, whose reset and step give the usual tuple and the extras."""

    episode_return = episode_length = float

    def __init__(self, vector: Any, rows: int, pickles: bool) -> None:
        self.env = self
        self._vector = vector
        self._core = core = getattr(vector, "unwrapped", vector)
        self._pickles = pickles
        self._is_envpool = _comes_from(core, "envpool")
        if not isinstance(vector, VectorEnv) and not self._is_envpool:
            raise TypeError(f"the factory returned {type(vector)}, which is not a vector env")
        self._is_ale = _comes_from(core, "ale_py")
        self._has_envs = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
        self._rows = int(core.config["num_envs"] if self._is_envpool else vector.num_envs)
        self._check_rows(rows)
        self._flags: Extras | None = None  # Of the last step. None before the first reset.
        self._settings: dict[str, bytes] = {}
        self._spare_seed: int | None = None

    def _check_rows(self, wanted: int) -> None:
        if self._rows < 1 or wanted not in (0, self._rows):
            raise ValueError(f"the vector env has {self._rows} envs, not {wanted or 'one or more'}")
        config = self._core.config if self._is_envpool else {}
        batch_size = self._core.batch_size if self._is_ale else config.get("batch_size")
        if batch_size not in (None, 0, self._rows):
            raise ValueError(
                f"a shard steps all of its {self._rows} envs at once, so it cannot have a "
                f"batch_size of {batch_size}: use send and recv over several shards"
            )
        if config.get("max_num_players", 1) != 1:
            raise ValueError("a shard has one row for each env, so max_num_players must be 1")

    def _single_space(self, role: str) -> Any:
        name = f"single_{role}_space"
        if self._is_envpool and not hasattr(self._vector, name):
            name = f"{role}_space"
        return describe_space(getattr(self._vector, name), self._pickles)

    def describe(self) -> dict[str, Any]:
        metadata = dict(self._vector.metadata or {})
        mode = AutoresetMode(metadata.pop("autoreset_mode", AutoresetMode.NEXT_STEP))
        render_mode = getattr(self._vector, "render_mode", None)
        return {
            "observation_space": self._single_space("observation"),
            "action_space": self._single_space("action"),
            "project_warnings": project.warnings(),
            "rows": self._rows,
            "autoreset": mode.name.lower(),
            "has_extras": True,
            "metadata": plain_items(metadata),
            "render_mode": render_mode if is_plain(render_mode) else None,
            "takes_reset_masks": self._has_envs or self._is_ale,
            "takes_seed_lists": self._has_envs or self._is_ale,
            "gives_env_ids": self._is_envpool or self._is_ale,
            "fixed_seeds": self._fixed_seeds(),
        }

    def _fixed_seeds(self) -> list[int] | None:
        if not self._is_envpool:
            return None
        config = self._core.config
        return list(config.get("env_seed") or range(config["seed"], config["seed"] + self._rows))

    def reset(self, seed: Any, options: dict[str, Any] | None) -> tuple[Any, Extras]:
        mask = (options or {}).get("reset_mask")
        if mask is not None and self._flags is None:
            raise InvalidRequest("a shard's first reset must be of all its rows: drop reset_mask")
        if seed is None and self._flags is None:
            seed = self._spare_seed
        result = self._reset(seed, options, mask)
        # A replacement starts from this seed, so that a seeded run stays repeatable.
        if (source := self._spare_seed if seed is None else seed) is not None:
            self._spare_seed = zlib.crc32(_host.pack(source)) >> 2
        # The trainer must know which rows have still ended, should a fault come next.
        kept = {} if mask is None else self._flags or {}
        self._flags = {name: flags & ~np.asarray(mask) for name, flags in kept.items()}
        return result, self._flags

    def _reset(self, seed: Any, options: dict[str, Any] | None, mask: Any) -> Any:
        if self._is_envpool:
            return self._vector.reset(options=options) if options else self._vector.reset()
        if self._is_ale and isinstance(seed, list):
            seeds = np.array([-1 if each is None else each for each in seed])
            seed = seeds if mask is None else seeds[mask]
        return self._vector.reset(seed=seed, options=options)

    def step(self, actions: Any) -> tuple[Any, Extras]:
        observations, rewards, terminations, truncations, infos = self._vector.step(actions)
        rewards = np.asarray(rewards)
        terminations, truncations = np.asarray(terminations, bool), np.asarray(truncations, bool)
        if not rewards.shape[:1] == terminations.shape == truncations.shape == (self._rows,):
            raise ValueError(
                f"step() of {self._rows} envs returned rewards, terminations and truncations of "
                f"the shapes {rewards.shape}, {terminations.shape} and {truncations.shape}"
            )
        self._flags = {"terminations": terminations, "truncations": truncations}
        summary = observations, rewards.sum(), False, False, infos
        return summary, {"rewards": rewards, **self._flags}

    def call(self, request: object) -> list[Any] | None:
        """Gives a value for each row. That of "set" is a list with a value for each row too."""
        verb, name, args, kwargs = calls.read_request(request, self._pickles)
        if verb == "set":
            self._set(name, args[0])
            return None
        if verb == "render":
            return self._render()
        if verb != "call":
            raise InvalidRequest(f"a shard takes the verbs call, set and render, not {verb}")
        if self._has_envs:
            return list(self._core.call(name, *args, **kwargs))
        found = getattr(self._owner_of(name), name)
        return [found(*args, **kwargs) if callable(found) else found] * self._rows

    def _owner_of(self, name: str) -> Any:
        """The outermost wrapper that has the attribute, or else the vector env itself."""
        layer = self._vector
        while layer is not self._core and not hasattr(layer, name):
            layer = layer.env
        return layer

    def _set(self, name: str, values: Any) -> None:
        if not isinstance(values, list) or len(values) != self._rows:
            raise InvalidRequest(f"set takes a list of {self._rows} values, one for each row")
        packed = _host.pack(values, self._pickles)
        if self._has_envs:
            self._core.set_attr(name, values)
        elif packed == _host.pack(values[:1] * self._rows, self._pickles):
            setattr(self._owner_of(name), name, values[0])
        else:
            raise InvalidRequest(f"this shard has one {name} for all rows, not a value for each")
        self._settings.pop(name, None)
        self._settings[name] = packed

    def _render(self) -> list[Any]:
        arguments = {"env_ids": np.arange(self._rows)} if self._is_envpool else {}
        frames = self._vector.render(**arguments)
        if frames is not None and len(frames) != self._rows:
            raise ValueError(f"render() of {self._rows} envs returned {len(frames)} frames")
        return [None] * self._rows if frames is None else list(frames)

    def save(self) -> bytes:
        return _host.pack([self._spare_seed, self._settings])

    hand_over = save

    def warning(self) -> str:
        """A new shard is known to begin afresh, so there is nothing to add."""
        return ""

    def restore(self, state: object, diverge: bool) -> None:
        match state:
            case [int() | None as seed, dict() as settings] if diverge:
                self._spare_seed = seed
                for name, packed in settings.items():
                    self.call(["set", name, [_host.unpack(packed, self._pickles)]])
            case _:
                raise InvalidRequest("a shard can take over only another shard's seed and settings")

    def close(self) -> None:
        try:
            self._vector.close()
        except SystemExit as request:
            shutdown.end(request.code)
        except Exception:
            traceback.print_exc()
        shutdown.flush()
