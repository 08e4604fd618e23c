"""python -m envfarm.openenv NAME"""

import importlib.util
import logging
import resource
import signal
import sys

from envfarm.errors import FarmError, raised_by_env
from envfarm.openenv._settings import Settings, parse


def _run(settings: Settings) -> None:
    token = settings.read_token()
    settings.check_certificate()
    with settings.open_listener() as listener:
        if not importlib.util.find_spec("openenv"):
            sys.exit("envfarm.openenv: OpenEnv is missing: pip install 'envfarm[openenv]'")
        # OpenEnv does without its web interface, whose import takes most of its time and memory.
        sys.modules["gradio"] = None  # type: ignore[assignment]
        from envfarm.openenv._serve import serve

        serve(settings, token, listener)


def main() -> None:
    settings = parse(sys.argv[1:])
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The server raises a signal again once it has stopped, and the leases must then be given back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _run(settings)
    except KeyboardInterrupt:
        pass
    except Exception as error:
        if raised_by_env(error) or not isinstance(error, FarmError | OSError):
            raise
        sys.exit(f"envfarm.openenv: {error}")


if __name__ == "__main__":
    main()
