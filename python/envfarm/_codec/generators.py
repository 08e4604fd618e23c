"""NumPy's random generators as plain data."""

from typing import Any

import numpy as np

_BIT_GENERATORS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        np.random.MT19937,
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.Philox,
        np.random.SFC64,
    )
}
_MAX_POOL_SIZE = 256
_MT19937_WORDS = 624
_PHILOX_WORDS = 4


def is_plain(generator: object) -> bool:
    """Whether the value is a generator that this module can turn into plain data."""
    if type(generator) is np.random.Generator:
        return type(generator.bit_generator) in _BIT_GENERATORS.values()
    return type(generator) is np.random.RandomState


def reduce_generator(generator: np.random.Generator) -> list[Any]:
    bits = generator.bit_generator
    if not is_plain(generator):
        raise TypeError(f"its bit generator is a {type(bits).__name__}")
    # NumPy before 1.25 has only the private name.
    seeds = getattr(bits, "seed_seq" if hasattr(bits, "seed_seq") else "_seed_seq")
    # The seed sequence decides what spawn() gives.
    sequence = seeds.state if isinstance(seeds, np.random.SeedSequence) else None
    return ["generator", bits.state, sequence]


def _new_bits(state: dict[str, Any], sequence: dict[str, Any] | None) -> Any:
    # NumPy uses these two as indexes without checking them.
    if not (
        0 <= state["state"].get("pos", 0) <= _MT19937_WORDS
        and 0 <= state.get("buffer_pos", 0) <= _PHILOX_WORDS
    ):
        raise ValueError("a generator's position is outside its state")
    if sequence is not None and sequence["pool_size"] > _MAX_POOL_SIZE:
        raise ValueError(f"a seed sequence's pool is larger than {_MAX_POOL_SIZE}")
    seeds = None if sequence is None else np.random.SeedSequence(**sequence)
    return _BIT_GENERATORS[state["bit_generator"]](seeds)


def rebuild_generator(
    state: dict[str, Any], sequence: dict[str, Any] | None
) -> np.random.Generator:
    bits = _new_bits(state, sequence)
    bits.state = state
    return np.random.Generator(bits)


def rebuild_random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_new_bits(state, None))
    generator.set_state(state)
    return generator


def diverged(generator: Any) -> Any:
    """A generator of the same kind on another stream, which the given one's state decides."""
    seed = int.from_bytes(generator.bytes(16), "little")
    if isinstance(generator, np.random.RandomState):
        return np.random.RandomState(np.random.MT19937(seed))
    return np.random.Generator(type(generator.bit_generator)(seed))


def reseed(generator: Any, entropy: list[int]) -> None:
    """Puts a generator on another stream in place, so that whatever refers to it follows."""
    bits = getattr(generator, "bit_generator", None) or generator._bit_generator
    bits.state = type(bits)(entropy).state
