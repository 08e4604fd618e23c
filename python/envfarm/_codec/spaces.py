"""Gymnasium's spaces as the maps that docs/values.md describes, and back."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.spaces import Space
from numpy.typing import NDArray

from envfarm._codec import arrays, generators

Description = dict[str, Any]

_WIRE_DTYPES: dict[str, np.dtype[Any]] = {
    dtype.name: dtype for dtype in map(np.dtype, "?bhilBHILefd")
}
_MAX_RANK = 32
# Uniform bounds let a few bytes describe any amount of memory.
_MAX_ELEMENTS = 1 << 28
# Marks a leaf that C has no layout for.
_OPAQUE = "opaque_"


def _leaf(kind: str, space: Any, *, fits: bool = True, **fields: Any) -> Description:
    dtype = space.dtype
    if fits and dtype in _WIRE_DTYPES.values() and len(space.shape) <= _MAX_RANK:
        return {"type": kind, "dtype": dtype.name, **fields}
    return {"type": _OPAQUE + kind, "dtype": arrays.describe_dtype(dtype), **fields}


def _dtype(description: Description) -> Any:
    if description["type"].startswith(_OPAQUE):
        return arrays.rebuild_dtype(description["dtype"])
    return _WIRE_DTYPES[description["dtype"]]


def _shape(description: Description) -> tuple[int, ...]:
    shape = tuple(int(length) for length in description["shape"])
    if math.prod(shape) > _MAX_ELEMENTS:
        raise ValueError(f"a space of shape {shape} has more than {_MAX_ELEMENTS} elements")
    return shape


def _pack_elements(array: Any, dtype: Any) -> bytes:
    """The bytes of every element, or of only one if all are equal."""
    data = np.asarray(array, dtype).tobytes()
    first = data[: np.dtype(dtype).itemsize]
    return first if data == first * np.size(array) else data


def _elements(description: Description, key: str, dtype: Any) -> NDArray[Any]:
    elements = np.frombuffer(description[key], dtype)
    shape = _shape(description)
    if elements.size == 1:
        return np.full(shape, elements[0], dtype)
    return elements.reshape(shape).copy()


def _describe_box(space: Any, pickles: bool) -> Description:
    fields: Description = {
        "shape": list(space.shape),
        "low": _pack_elements(space.low, space.dtype),
        "high": _pack_elements(space.high, space.dtype),
    }
    # An integer box stores an infinite bound as its dtype's limit, and samples it differently.
    for key, bound in (("bounded_below", space.low), ("bounded_above", space.high)):
        if space.dtype.kind == "i" and not np.array_equal(getattr(space, key), np.isfinite(bound)):
            fields[key] = _pack_elements(getattr(space, key), bool)
    return _leaf("box", space, **fields)


def _rebuild_box(description: Description) -> Space[Any]:
    dtype = _dtype(description)
    low, high = (_elements(description, key, dtype) for key in ("low", "high"))
    box = spaces.Box(low, high, low.shape, dtype)
    for key in ("bounded_below", "bounded_above"):
        if key in description:
            setattr(box, key, _elements(description, key, bool))
    return box


def _describe_discrete(space: Any, pickles: bool) -> Description:
    n, start = int(space.n), int(space.start)
    return _leaf("discrete", space, fits=max(n, start + n) < 1 << 63, n=n, start=start)


def _rebuild_discrete(description: Description) -> Space[Any]:
    dtype = _dtype(description)
    space: Any = spaces.Discrete(1)
    # Before 1.2.2 the constructor takes no dtype.
    space.dtype = dtype
    space.n, space.start = dtype.type(description["n"]), dtype.type(description["start"])
    if dtype.kind not in "iu" or space.n <= 0:
        raise ValueError("a discrete space needs an integer dtype and a positive n")
    discrete: Space[Any] = space
    return discrete


def _describe_multi_discrete(space: Any, pickles: bool) -> Description:
    nvec, start = (_pack_elements(array, space.dtype) for array in (space.nvec, space.start))
    return _leaf("multi_discrete", space, shape=list(space.shape), nvec=nvec, start=start)


def _rebuild_multi_discrete(description: Description) -> Space[Any]:
    dtype = _dtype(description)
    nvec, start = (_elements(description, key, dtype) for key in ("nvec", "start"))
    return spaces.MultiDiscrete(nvec, dtype=dtype, start=start)


def _describe_multi_binary(space: Any, pickles: bool) -> Description:
    description = _leaf("multi_binary", space, shape=list(space.shape))
    if len(space.shape) == 1 and isinstance(space.n, tuple):
        description["n_is_tuple"] = True  # MultiBinary([3]) does not equal MultiBinary(3).
    return description


def _rebuild_multi_binary(description: Description) -> Space[Any]:
    shape = _shape(description)
    flat = len(shape) == 1 and not description.get("n_is_tuple")
    return spaces.MultiBinary(shape[0] if flat else shape)


def _describe_parts(parts: Any, pickles: bool) -> list[Description]:
    return [describe_space(part, pickles) for part in parts]


def _parts(description: Description) -> list[Space[Any]]:
    return [_rebuild(part) for part in description["parts"]]


def _describe_dict(space: Any, pickles: bool) -> Description:
    parts = _describe_parts(space.spaces.values(), pickles)
    description: Description = {"type": "dict", "keys": list(space.spaces), "parts": parts}
    if not getattr(space, "sort_keys", True):
        description["sort_keys"] = False
    return description


def _rebuild_dict(description: Description) -> Space[Any]:
    # Pairs keep their order, where a dict would be sorted.
    space: Any = spaces.Dict(list(zip(description["keys"], _parts(description), strict=True)))
    if description.get("sort_keys") is False:
        space.sort_keys = False
    ordered: Space[Any] = space
    return ordered


def _describe_text(space: Any, pickles: bool) -> Description:
    return {
        "type": "text",
        "min_length": space.min_length,
        "max_length": space.max_length,
        "charset": "".join(space.character_list),
    }


def _describe_graph(space: Any, pickles: bool) -> Description:
    edges = None if space.edge_space is None else describe_space(space.edge_space, pickles)
    return {"type": "graph", "nodes": describe_space(space.node_space, pickles), "edges": edges}


def _rebuild_graph(description: Description) -> Space[Any]:
    nodes: Any = _rebuild(description["nodes"])
    edges: Any = None if description["edges"] is None else _rebuild(description["edges"])
    return spaces.Graph(nodes, edges)


def _rebuild_custom(description: Description) -> Space[Any]:
    space = description["value"]
    if not isinstance(space, Space):
        raise TypeError(f"a custom space holds a {type(space).__name__}")
    return space


_DESCRIBERS: dict[type, Callable[[Any, bool], Description]] = {
    spaces.Box: _describe_box,
    spaces.Discrete: _describe_discrete,
    spaces.MultiDiscrete: _describe_multi_discrete,
    spaces.MultiBinary: _describe_multi_binary,
    spaces.Dict: _describe_dict,
    spaces.Text: _describe_text,
    spaces.Graph: _describe_graph,
    spaces.Tuple: lambda space, pickles: {
        "type": "tuple",
        "parts": _describe_parts(space.spaces, pickles),
    },
    spaces.OneOf: lambda space, pickles: {
        "type": "one_of",
        "parts": _describe_parts(space.spaces, pickles),
    },
    spaces.Sequence: lambda space, pickles: {
        "type": "sequence",
        "feature": describe_space(space.feature_space, pickles),
        "stack": bool(space.stack),
    },
}

_BUILDERS: dict[str, Callable[[Description], Space[Any]]] = {
    "box": _rebuild_box,
    "discrete": _rebuild_discrete,
    "multi_discrete": _rebuild_multi_discrete,
    "multi_binary": _rebuild_multi_binary,
    "dict": _rebuild_dict,
    "graph": _rebuild_graph,
    "custom": _rebuild_custom,
    "tuple": lambda fields: spaces.Tuple(_parts(fields)),
    "one_of": lambda fields: spaces.OneOf(_parts(fields)),
    "sequence": lambda fields: spaces.Sequence(_rebuild(fields["feature"]), stack=fields["stack"]),
    "text": lambda fields: spaces.Text(
        fields["max_length"], min_length=fields["min_length"], charset=fields["charset"]
    ),
}


def is_built_in(space: Space[Any]) -> bool:
    """Whether the space's class is exactly one of Gymnasium's, whatever its parts are."""
    return type(space) in _DESCRIBERS


def describe_space(space: Space[Any], pickles: bool = False) -> Description:
    """With `pickles`, a custom space stays in the description for the codec to pickle."""
    if pickles and isinstance(space, Space) and not is_built_in(space):
        return {"type": "custom", "value": space}
    for kind in type(space).__mro__:
        if kind in _DESCRIBERS:
            return _DESCRIBERS[kind](space, pickles)
    name = f"{type(space).__module__}.{type(space).__qualname__}"
    if not isinstance(space, Space):
        raise TypeError(f"{name} is not a Gymnasium space")
    raise TypeError(
        f"{name} is a custom space, which can travel only from a farm that runs the trainer's code"
    )


def _rebuild(description: Description) -> Space[Any]:
    builder = _BUILDERS.get(description["type"].removeprefix(_OPAQUE))
    if builder is None:
        raise ValueError(f"unknown type {description['type']!r}")
    return builder(description)


def rebuild_space(description: Description) -> Space[Any]:
    """Raises ValueError for a description that makes no sense."""
    try:
        return _rebuild(description)
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"malformed space: {error!r}") from error


def walk(space: Any, path: str = "") -> Iterator[tuple[str, Space[Any]]]:
    """The space and all those inside it, each with a name that is the same in every process."""
    yield path, space
    if isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        for index, part in enumerate(parts):
            yield from walk(part, f"{path}/{index}")
    elif isinstance(space, spaces.Graph | spaces.Sequence):
        for name, part in vars(space).items():
            if isinstance(part, Space):
                yield from walk(part, f"{path}/{name}")


def generators_of(parts: Any) -> dict[str, Any]:
    """The generators that exist so far among `parts`, which are pairs as walk() gives them."""
    found = ((path, getattr(part, "_np_random", None)) for path, part in parts)
    return {path: generator for path, generator in found if generators.is_plain(generator)}


def adopt_generators(parts: Any, by_path: dict[str, Any]) -> None:
    """The reverse of generators_of()."""
    for path, part in parts:
        if generators.is_plain(by_path.get(path)):
            part._np_random = by_path[path]
