"""Find out whether an env is deterministic, and can be packed, recycled, replayed and cloned."""

import argparse
import importlib
import json
import sys
import types
from typing import Any

from envfarm._trainer.handles.lease_plan import EnvSource
from envfarm._trainer.state.checks import check


def _source(name: str) -> EnvSource:
    """`module:name` is a factory if the module has one of that name, and otherwise an id."""
    module, _, attribute = name.partition(":")
    if not attribute.isidentifier():
        return name
    source: EnvSource = getattr(importlib.import_module(module), attribute, name)
    return source


def _json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError(f'{text} is no JSON object, as {{"g": 9.8}} is') from None


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m envfarm.check",
        description=__doc__,
        epilog="The exit status is 0 if nothing was found, 1 if something was, and 2 for an error.",
    )
    parser.add_argument("env", metavar="ID", help="a Gymnasium id, MODULE:FACTORY, or a C env")
    parser.add_argument("--env-kwargs", type=_json_object, metavar="JSON", help="for the env")
    parser.add_argument("--episodes", type=int, default=4, help="default: 4")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    options = vars(parser.parse_args())
    name = options.pop("env")
    try:
        report = check(_source(name), **options)
    except Exception as error:
        parser.exit(2, f"{name} could not be played: {type(error).__name__}: {error}\n")
    print(report)
    return 0 if report.ok else 1


class _CallableModule(types.ModuleType):
    """Importing this module makes it `envfarm.check`, which must still be callable."""

    __call__ = staticmethod(check)


if __name__ == "__main__":
    sys.exit(main())
sys.modules[__name__].__class__ = _CallableModule
