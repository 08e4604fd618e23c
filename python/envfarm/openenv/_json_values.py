"""Arrays and the values of Gymnasium's spaces, to and from JSON's values."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

_ARRAYS = spaces.Box, spaces.MultiBinary, spaces.MultiDiscrete


def to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biufU" else to_json(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [to_json(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    return value


def _array(space: spaces.Space[Any], value: Any) -> Any:
    given = np.asarray(value)
    if given.dtype.kind not in "biuf" or given.shape != space.shape:
        raise ValueError(f"expected numbers in the shape {space.shape}, for {space}")
    with np.errstate(all="ignore"):
        array = given.astype(space.dtype)
    if array.dtype.kind != "f" and not np.array_equal(array, given):
        raise ValueError(f"expected whole numbers that fit {array.dtype}, for {space}")
    if np.isinf(array).sum() > np.isinf(given).sum():
        raise ValueError(f"expected numbers that fit {array.dtype}, for {space}")
    if not isinstance(space, spaces.Box) and not space.contains(array):
        raise ValueError(f"expected whole numbers in {space}")
    return array


def from_json(space: spaces.Space[Any], value: Any) -> Any:
    """The value in the space's own types, or a ValueError. A Box's bounds are the env's affair."""
    if isinstance(space, _ARRAYS):
        return _array(space, value)
    if isinstance(space, spaces.Discrete):
        if type(value) is not int or not space.start <= value < space.start + space.n:
            raise ValueError(f"expected a whole number in {space}")
        return value
    if isinstance(space, spaces.Dict):
        if not isinstance(value, dict) or value.keys() != space.keys():
            raise ValueError(f"expected an object with the keys {', '.join(map(str, space))}")
        return {key: from_json(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        if not isinstance(value, list) or len(value) != len(space):
            raise ValueError(f"expected an array of {len(space)} values, for {space}")
        return tuple(map(from_json, space, value))
    if isinstance(space, spaces.Text) and isinstance(value, str):
        return value
    raise ValueError(f"expected text, for {space}")


def takes_json(space: spaces.Space[Any]) -> bool:
    """Whether `from_json` knows the space and all its parts."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(takes_json, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, (*_ARRAYS, spaces.Discrete, spaces.Text))


def schema_of(space: spaces.Space[Any]) -> dict[str, Any]:
    """The JSON Schema of the space's values."""
    schema: dict[str, Any] = {}
    if isinstance(space, _ARRAYS):
        kind = np.dtype(space.dtype).kind
        schema = {"type": {"f": "number", "b": "boolean"}.get(kind, "integer")}
        for length in reversed(space.shape):
            schema = {"type": "array", "items": schema, "minItems": length, "maxItems": length}
    elif isinstance(space, spaces.Discrete):
        first = int(space.start)
        schema = {"type": "integer", "minimum": first, "maximum": first + int(space.n) - 1}
    elif isinstance(space, spaces.Dict):
        parts = {str(key): schema_of(part) for key, part in space.items()}
        schema = {"type": "object", "properties": parts, "required": list(parts)}
    elif isinstance(space, spaces.Tuple):
        schema = {"type": "array", "prefixItems": list(map(schema_of, space)), "items": False}
    elif isinstance(space, spaces.Text):
        schema = {"type": "string"}
    return schema | {"description": str(space)}
