"""Random generators of each library: their states as plain data, and moving to another stream."""

import ctypes
import os
import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from envfarm._codec import generators

_MT19937_BYTES = 625 * 4


def is_jax_array(value: object) -> bool:
    is_of_jax = "jax" in sys.modules and str(type(value).__module__).startswith("jax")
    return is_of_jax and isinstance(value, sys.modules["jax"].Array)


def _is_typed_key(array: Any) -> bool:
    jax = sys.modules["jax"]
    return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))


def _is_key(array: Any) -> bool:
    return _is_typed_key(array) or (array.shape == (2,) and array.dtype == np.uint32)


def kind_of(value: Any) -> str | None:
    """The name under which a generator travels. None for any other value."""
    if generators.is_plain(value):
        return "numpy"
    if type(value) is random.Random:
        return "python"
    torch = sys.modules.get("torch")
    if torch is not None and type(value) is torch.Generator and value.device.type == "cpu":
        return "torch"
    return "jax" if is_jax_array(value) and _is_key(value) else None


def state_of(kind: str, generator: Any) -> Any:
    if kind == "numpy":
        if isinstance(generator, np.random.RandomState):
            return [generator.get_state(legacy=False)]
        return generators.reduce_generator(generator)[1:]
    if kind == "python":
        version, words, gauss = generator.getstate()
        return [version, np.array(words, np.uint32), gauss]
    if kind == "torch":
        return generator.get_state().numpy()
    keys = sys.modules["jax"].random
    if _is_typed_key(generator):
        return [np.asarray(keys.key_data(generator)), str(keys.key_impl(generator))]
    return [np.asarray(generator), None]


def _load_numpy(state: list[Any], present: Any) -> Any:
    if len(state) == 1:
        loaded = generators.rebuild_random_state(state[0])
        if type(present) is not type(loaded):
            return loaded
        present.set_state(state[0])
        return present
    rebuilt = generators.rebuild_generator(*state)
    bits = getattr(present, "bit_generator", None)
    if type(bits) is not type(rebuilt.bit_generator):
        return rebuilt
    present.bit_generator.state = state[0]
    # The seed sequence, which decides what spawn() gives, can be set only as a pickle would.
    if isinstance(whole := rebuilt.bit_generator.__getstate__(), tuple):
        present.bit_generator.__setstate__(whole)
    return present


def load(kind: str, state: Any, present: Any = None) -> Any:
    """A generator in that state. It is `present` itself, if that is of the right type."""
    if kind == "numpy":
        return _load_numpy(state, present)
    if kind == "python":
        present = present if type(present) is random.Random else random.Random()
        present.setstate((state[0], tuple(state[1].tolist()), state[2]))
        return present
    if kind == "torch":
        torch = sys.modules["torch"]
        present = present if type(present) is torch.Generator else torch.Generator()
        return present.set_state(torch.from_numpy(state))
    jax = sys.modules["jax"]
    data = jax.numpy.asarray(state[0])
    return data if state[1] is None else jax.random.wrap_key_data(data, impl=state[1])


def _draw(kind: str, generator: Any) -> int:
    if kind == "numpy":
        return int.from_bytes(generator.bytes(8), "little")
    if kind == "python":
        return int(generator.getrandbits(64))
    state = state_of(kind, generator)
    return zlib.crc32(state if kind == "torch" else state[0])


def moved(generator: Any, seed: int | None = None) -> Any:
    """Moves to the stream that the seed decides, or else the state. Only a JAX key is replaced."""
    kind = kind_of(generator)
    assert kind is not None
    seed = (_draw(kind, generator) if seed is None else seed) % 2**63
    if kind == "jax":
        data, impl = state_of(kind, generator)
        words = np.random.default_rng(seed).integers(2**32, size=data.shape, dtype=np.uint32)
        return load(kind, [words, impl])
    if kind == "torch":
        generator.manual_seed(seed)
    elif kind == "python":
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):
        generators.reseed(generator, [seed])
    else:
        other = np.random.Generator(type(generator.bit_generator)(seed))
        load(kind, state_of(kind, other), generator)
    return generator


class _Global:
    """One of the process's global generators, and whether anything has drawn from it."""

    def __init__(self, generator: Any, memory: Any) -> None:
        self.generator = generator
        self._memory = memory
        self.is_used = False
        self._before = self._read()
        self._seeded: tuple[int, bytes] | None = None

    def seed(self, seed: int) -> None:
        if isinstance(self.generator, random.Random):
            self.generator.seed(seed)
        elif self._memory is None:
            self.generator.manual_seed(seed)
        else:
            self.generator.seed(divmod(seed, 2**32))
        self.overlook()
        self._seeded = seed, self._before

    def save(self) -> Any:
        """Until something draws from it, its seed stands for some kilobytes of state."""
        if self._seeded and self._seeded[1] and self._seeded[1] == self._read():
            return self._seeded[0]
        return state_of(kind_of(self.generator) or "", self.generator)

    def restore(self, state: Any) -> None:
        if isinstance(state, int):
            self.seed(state)
        else:
            load(kind_of(self.generator) or "", state, self.generator)

    def _read(self) -> bytes:
        if self._memory is None:
            return bytes(self.generator.get_state().numpy().data)
        return self._memory.raw  # type: ignore[no-any-return]

    def look(self) -> bool:
        self.is_used = self.is_used or self._read() != self._before
        return self.is_used

    def overlook(self) -> None:
        self._before = self._read()


class GlobalGenerators:
    """`random`, `numpy.random` and PyTorch's default generator.

    The first two are watched through their memory, because asking each for its state would take
    longer than all the rest of a start record.
    """

    NAMES = "random", "numpy.random", "torch"

    def __init__(self) -> None:
        self._watched: dict[str, _Global] = {}

    def _watch_new(self) -> None:
        if not self._watched:
            python = vars(random)["_inst"]
            size = random.Random.__mro__[1].__basicsize__ - object.__basicsize__
            memory = (ctypes.c_char * size).from_address(id(python) + object.__basicsize__)
            self._watched["random"] = _Global(python, memory)
            numpy = vars(np.random.mtrand)["_rand"]
            self._bits = bits = numpy._bit_generator  # This keeps the memory alive.
            size = _MT19937_BYTES if isinstance(bits, np.random.MT19937) else 0
            memory = (ctypes.c_char * size).from_address(bits.ctypes.state_address)
            self._watched["numpy.random"] = _Global(numpy, memory)
            self._watched["numpy.random"].is_used = not size
        default = getattr(sys.modules.get("torch"), "default_generator", None)
        if default is not None and "torch" not in self._watched:
            self._watched["torch"] = _Global(default, None)

    def seed_afresh(self) -> None:
        if torch := sys.modules.get("torch"):
            torch.seed()  # This reaches the generators of its devices too.
        self._watch_new()
        for each in self._watched.values():
            each.seed(int.from_bytes(os.urandom(8), "little"))

    def forget_draws(self) -> None:
        """For a fork of the trainer, whose draws were not an env's. A fork reseeds `random` too."""
        self._watched.clear()

    def overlook_draws(self) -> None:
        """What has been drawn since the last look, as by a constructor, does not count as a use."""
        self._watch_new()
        for each in self._watched.values():
            each.overlook()

    def used(self) -> list[str]:
        if self._watched and "torch" not in self._watched and "torch" in sys.modules:
            self._watch_new()
            if late := self._watched.get("torch"):  # Nobody saw what was drawn after the import.
                late.is_used = True
        return [name for name, each in self._watched.items() if each.look()]

    def save(self, names: list[str] | None = None) -> dict[str, Any]:
        """The states of these, or of all."""
        return {name: self._watched[name].save() for name in names or self._watched}

    def restore(self, states: dict[str, Any], used: list[str], diverge: bool) -> None:
        for name, each in self._watched.items():
            if name in states:
                each.restore(states[name])
                if diverge:
                    each.seed(_draw(kind_of(each.generator) or "", each.generator))
                each.overlook()
                each.is_used = name in used

    def reseed(self, seeds: Iterator[int]) -> None:
        self.used()
        for each in self._watched.values():
            each.seed(next(seeds))


global_generators = GlobalGenerators()
