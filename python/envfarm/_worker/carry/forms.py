"""Changed attributes as plain data that keeps which of their parts are the same object.

A scalar's form is itself. Any other is a list that begins with a tag:

    ["built", place]                      an object of the new env's own, as it is
    ["again", number]                     one that an earlier form has given
    [tag, number, place, head, contents]  the contents, put into the object at `place` if it has one

A place says where the constructor put an object. A record may come from any peer, so no form runs
code, and a class is only ever looked up among those that the env's own packages have loaded.
"""

import enum
import functools
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import gymnasium
import numpy as np

from envfarm import _host
from envfarm._codec import arrays
from envfarm._codec.objects import type_name
from envfarm._codec.spaces import is_built_in
from envfarm._worker.carry import streams, values

_MOST_DEPTH = 14  # Each level takes up to three of those that the codec allows.
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, list, dict, set, str)}
_CONTAINERS: dict[str, Any] = {
    kind.__name__: kind for kind in (list, set, dict, OrderedDict, Counter, bytearray)
}


class Uncarriable(Exception):
    def __init__(self, value: object, reason: str = "") -> None:
        super().__init__(reason or f"a {type(value).__name__} cannot be carried")
        self.is_resource = values.is_resource(type(value))


class Places(Protocol):
    def place_of(self, value: object) -> tuple[Any, bool]:
        """Where the constructor put the object, or None, and whether its contents are needed."""

    def find(self, place: Any) -> Any:
        """The object at that place, or MISSING."""

    def may_make(self, kind: type) -> bool: ...


class Encoder:
    def __init__(self, places: Places) -> None:
        self._places = places
        self._numbers: dict[int, tuple[int, object]] = {}
        self._depth = 0

    def encode(self, value: Any, is_flat: bool) -> Any:
        """The form of one attribute. After a failure, the encoder is as it was."""
        known, self._depth = len(self._numbers), 0
        try:
            return self._form(value, is_flat)
        except Exception as error:  # Looking into a foreign object must not fail the env's reset.
            self._numbers = dict(list(self._numbers.items())[:known])
            if isinstance(error, Uncarriable):
                raise
            raise Uncarriable(value, f"it cannot be carried: {error}") from None

    def _form(self, value: Any, is_flat: bool = False) -> Any:
        if values.is_scalar(value):
            return value
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)][0]]
        place, needs_contents = self._places.place_of(value)
        if place is not None and not needs_contents:
            return ["built", place]
        if self._depth == _MOST_DEPTH:
            raise Uncarriable(value)
        number = len(self._numbers)
        self._numbers[id(value)] = number, value
        self._depth += 1
        is_flat &= type(value) is not np.ndarray
        described = ("flat", None, value) if is_flat else self._describe(value, place is not None)
        self._depth -= 1
        if described is not None:
            return [described[0], number, place, *described[1:]]
        if place is None:
            raise Uncarriable(value)
        del self._numbers[id(value)]
        return ["built", place]

    def _forms(self, items: Any) -> list[Any]:
        # The copy is made in one step, as another thread of the env may be adding to the items.
        return [self._form(each) for each in list(items)]

    def _describe(self, value: Any, is_built: bool) -> tuple[str, Any, Any] | None:
        """The tag, head and contents."""
        kind = type(value)
        if kind is np.ndarray:
            if arrays.is_in_shared_memory(value):  # Other processes may have moved on.
                return None
            if value.dtype.hasobject:
                return "object_array", list(value.shape), self._forms(value.flat)
            return self._describe_array(value, is_built)
        if values.is_simple(kind):
            return self._describe_object(value, is_built)
        if kind in (list, tuple, deque):
            return kind.__name__, getattr(value, "maxlen", None), self._forms(value)
        if kind in (set, frozenset):
            return self._describe_set(value)
        if kind in values.MAPPINGS:
            return self._describe_mapping(value)
        if kind is bytearray:
            return "bytearray", None, bytes(value)
        if kind is range:
            return "range", None, [value.start, value.stop, value.step]
        if generator := streams.kind_of(value):
            return "generator", generator, streams.state_of(generator, value)
        if library := values.array_library(value):
            elements = values.as_numpy(library, value)
            arrays.describe_dtype(elements.dtype)  # It raises for one that cannot travel.
            return "tensor", library, elements
        return self._describe_instance(value, is_built)

    def _describe_array(self, array: Any, is_built: bool) -> tuple[str, Any, Any]:
        """A view stays one, so that what is written through it still reaches the whole."""
        if array.dtype.kind not in "biuf":
            arrays.describe_dtype(array.dtype)  # It raises for one that cannot travel.
        whole = array.base
        if is_built or type(whole) is not np.ndarray or not _is_view_of(array, whole):
            return "flat", None, array
        offset = array.ctypes.data - whole.ctypes.data
        return "view", [list(array.shape), offset, list(array.strides)], self._form(whole)

    def _describe_set(self, members: Any) -> tuple[str, Any, Any] | None:
        if not _host.digest(list(members), _nothing, values.MOST_COMPARED)[2]:
            return None
        return type(members).__name__, None, self._forms(sorted(members, key=_host.pack))

    def _describe_mapping(self, mapping: Any) -> tuple[str, Any, Any]:
        factory = getattr(mapping, "default_factory", None)
        name = getattr(factory, "__name__", "")
        head = [name] if factory is not None and _FACTORIES.get(name) is factory else None
        if factory is not None and head is None:
            head = [None, self._form(factory)]
        pairs = (part for pair in list(mapping.items()) for part in pair)
        return type(mapping).__name__, head, self._forms(pairs)

    def _describe_instance(self, value: Any, is_built: bool) -> tuple[str, Any, Any] | None:
        kind = type(value)
        if values.is_a(value, enum.Enum):
            return "enum", type_name(kind), self._form(value.value)
        if values.is_a(value, tuple) and hasattr(kind, "_fields"):
            return "named_tuple", type_name(kind), self._forms(value)
        if kind is types.MethodType and value.__func__ is _method(value.__self__, value.__name__):
            return "method", value.__name__, self._form(value.__self__)
        if not is_built and _is_plain_space(value):
            return "flat", None, value
        return None

    def _describe_object(self, value: Any, is_built: bool) -> tuple[str, Any, Any] | None:
        if not (is_built or self._places.may_make(type(value))):
            return None
        forms = values.attributes_of(value)
        for name, each in forms.items():
            if type(each) not in values.SCALARS:  # Most are, and a call for each would show.
                forms[name] = self._form(each)
        return "object", type_name(type(value)), forms


def _is_view_of(array: Any, whole: Any) -> bool:
    is_small = whole.nbytes <= _host.SMALL and 0 < array.size <= whole.size
    return bool(is_small and whole.flags.c_contiguous and whole.dtype == array.dtype)


def _view(whole: Any, shape: list[int], offset: int, strides: list[int]) -> Any:
    """NumPy refuses a view that reaches outside its buffer."""
    if type(whole) is not np.ndarray or whole.dtype.hasobject or offset < 0:
        raise TypeError("a view must be of a plain array")
    view = np.ndarray(shape, whole.dtype, whole, offset, strides)
    if not _is_view_of(view, whole):
        raise ValueError("a view does not fit its array")
    return view


def _nothing(value: object) -> None:
    return None


def _method(owner: object, name: str) -> Any:
    member = getattr(type(owner), name, None)
    return member if isinstance(member, types.FunctionType) and name[:2] != "__" else None


def _is_plain_space(value: Any) -> bool:
    return values.is_a(value, gymnasium.Space) and is_built_in(value)


def _subclasses(kind: type, seen: set[int]) -> Iterator[type]:
    each: type
    for each in type.__subclasses__(kind):
        if id(each) not in seen:
            seen.add(id(each))
            yield each
            yield from _subclasses(each, seen)


@functools.cache
def _loaded_class(name: str) -> Any:
    """Classes that came in a pickle are in no module, so all of them are searched."""
    found = [kind for kind in _subclasses(object, set()) if _name_of(kind) == name]
    if not found:
        raise LookupError(f"the class {name} is not loaded")
    module, _, last = name.rpartition(".")
    exported = getattr(sys.modules.get(module), "__dict__", {}).get(last)
    return next((kind for kind in found if kind is exported), found[-1])


def _name_of(kind: type) -> str | None:
    return type_name(kind) if hasattr(kind, "__module__") else None


def _overwrite(present: Any, value: Any) -> Any:
    """Gives a list, dict or array that the constructor made the contents of `value`."""
    if type(present) is not type(value):
        return value
    if isinstance(value, np.ndarray):
        if (present.shape, present.dtype) != (value.shape, value.dtype):
            return value
        if present.flags.writeable:
            present[...] = value
    elif isinstance(value, list | bytearray):
        present[:] = value
    elif isinstance(value, dict):
        present.clear()
        present.update(value)
    else:
        return value
    return present


def set_attribute(owner: object, name: str, value: Any) -> None:
    """Stores or deletes as the object itself did, and so without running a property's code."""
    if not isinstance(name, str) or (name.startswith("__") and name.endswith("__")):
        raise ValueError(f"{name!r} is not an attribute that can be carried")
    if slot := values.slots_of(type(owner)).get(name):
        slot.__delete__(owner) if value is values.MISSING else slot.__set__(owner, value)
    elif value is values.MISSING:
        vars(owner).pop(name, None)
    else:
        vars(owner)[name] = value


class Decoder:
    def __init__(self, places: Places, diverge: bool) -> None:
        self._places = places
        self._diverge = diverge
        self._made: dict[int, Any] = {}
        self._filled: set[int] = set()

    def decode(self, form: Any) -> Any:
        """A malformed form, or one that does not fit this env, raises any kind of exception."""
        if not isinstance(form, list):
            return form
        if form[0] == "again":
            return self._made[form[1]]
        if form[0] == "built":
            found = self._places.find(form[1])
            if found is values.MISSING:
                raise LookupError("the new env lacks an object that it refers to")
            return found
        tag, number, place, head, contents = form
        empty, fill = self._start(tag, head, contents, self._claim(place))
        self._made[number] = empty  # Its contents may refer back to it.
        if fill is not None:
            fill(empty, contents)
        return empty

    def _claim(self, place: Any) -> Any:
        """The object to fill. Two places of the old env may hold one and the same in this."""
        present = None if place is None else self._places.find(place)
        if id(present) in self._filled:
            return None
        self._filled.add(id(present))
        return present

    def _all(self, forms: list[Any]) -> list[Any]:
        return [self.decode(each) for each in forms]

    def _start(
        self, tag: str, head: Any, contents: Any, present: Any
    ) -> tuple[Any, Callable[[Any, Any], None] | None]:
        """The object, and what puts its contents into it unless it has them."""
        if tag == "object":
            return self._instance(head, present), self._fill_instance
        if tag == "object_array":
            empty = np.empty(len(contents), object).reshape(head)
            return _overwrite(present, empty), self._fill_array
        if tag in ("list", "set", "deque", "dict", "OrderedDict", "Counter", "defaultdict"):
            empty = self._container(tag, head)
            fits = type(present) is type(empty) and getattr(present, "maxlen", None) == (
                getattr(empty, "maxlen", None)
            )
            return present if fits else empty, self._fill_container
        return self._whole(tag, head, contents, present), None

    def _container(self, tag: str, head: Any) -> Any:
        if tag == "deque":
            return deque(maxlen=head)
        if tag == "defaultdict":
            return defaultdict(head and (_FACTORIES.get(head[0]) or self.decode(head[1])))
        return _CONTAINERS[tag]()

    def _fill_container(self, container: Any, contents: list[Any]) -> None:
        items = self._all(contents)
        container.clear()
        if isinstance(container, dict):
            for key, item in zip(items[::2], items[1::2], strict=True):
                container[key] = item
        else:
            (container.update if isinstance(container, set) else container.extend)(items)

    def _fill_array(self, array: Any, contents: list[Any]) -> None:
        for index, item in zip(np.ndindex(array.shape), self._all(contents), strict=True):
            array[index] = item

    def _instance(self, name: str, present: Any) -> Any:
        kind = type(present) if type_name(type(present)) == name else _loaded_class(name)
        if not values.is_simple(kind) or not (type(present) is kind or self._places.may_make(kind)):
            raise TypeError(f"a start record cannot make a {name}")
        if type(present) is kind:
            return present
        return kind() if kind is types.SimpleNamespace else object.__new__(kind)

    def _fill_instance(self, instance: Any, contents: dict[str, Any]) -> None:
        attributes = {name: self.decode(form) for name, form in contents.items()}
        dropped = dict.fromkeys(values.attributes_of(instance), values.MISSING)
        for name, value in (dropped | attributes).items():
            set_attribute(instance, name, value)

    def _whole(self, tag: str, head: Any, contents: Any, present: Any) -> Any:
        match tag:
            case "flat":
                return _overwrite(present, contents)
            case "view":
                return _view(self.decode(contents), *head)
            case "bytearray":
                return _overwrite(present, bytearray(b"" + contents))
            case "tuple" | "frozenset":
                return (tuple if tag == "tuple" else frozenset)(self._all(contents))
            case "range":
                return range(*contents)
            case "generator":
                generator = streams.load(head, contents, present)
                return streams.moved(generator) if self._diverge else generator
            case "tensor":
                return _tensor(head, contents, present)
            case "enum" if issubclass(kind := _loaded_class(head), enum.Enum):
                return kind(self.decode(contents))
            case "named_tuple" if hasattr(kind := _loaded_class(head), "_fields"):
                return tuple.__new__(kind, self._all(contents))
            case "method" if function := _method(owner := self.decode(contents), head):
                return types.MethodType(function, owner)
        raise ValueError(f"{tag!r} is not a form that fits")


def _tensor(library: str, elements: Any, present: Any) -> Any:
    if library == "jax":
        return sys.modules["jax"].numpy.asarray(elements)
    if values.array_library(present) == "torch":
        own = values.as_numpy("torch", present)
        if _overwrite(own, elements) is own:
            return present
    return sys.modules["torch"].from_numpy(elements)
