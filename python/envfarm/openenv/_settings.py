"""The gateway's command line."""

import argparse
import ipaddress
import json
import math
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envfarm.errors import ConfigError

_SHORTEST_TOKEN = 16
# A hang is waited out twice with replay, and both waits must fit in one reply's time.
_SHARE_FOR_A_REPLAYED_STEP = 0.4


@dataclass(frozen=True)
class Settings:
    name: str
    farms: str | None
    key_file: str | None
    env_kwargs: dict[str, Any] | None
    listen: tuple[str, int]
    token_file: Path | None
    insecure: bool
    tls_cert: str | None
    tls_key: str | None
    replay: bool
    reply_timeout: float
    step_timeout: float | None
    idle_timeout: float
    max_sessions: int
    max_message: int

    def lease_options(self) -> dict[str, Any]:
        deadline = self.step_timeout
        if self.replay and deadline is None:
            deadline = _SHARE_FOR_A_REPLAYED_STEP * self.reply_timeout
        return {
            "env_kwargs": self.env_kwargs,
            "on_fault": "replay" if self.replay else "raise",
            "step_timeout": deadline,
            "reset_timeout": deadline,
        }

    def read_token(self) -> bytes | None:
        if not self.token_file:
            return None
        token = self.token_file.read_bytes().strip()
        if len(token) < _SHORTEST_TOKEN or not all(0x20 < byte < 0x7F for byte in token):
            raise ConfigError(
                f"{self.token_file} must hold one word of at least {_SHORTEST_TOKEN} ASCII "
                "characters: make one with `openssl rand -hex 32`"
            )
        return token

    def check_certificate(self) -> None:
        if self.tls_cert:
            try:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.tls_cert, self.tls_key)
            except OSError as error:
                raise ConfigError(
                    f"{self.tls_cert} and {self.tls_key or 'the key in it'} are not a certificate "
                    f"and its key, in PEM: {error}"
                ) from None

    def open_listener(self) -> socket.socket:
        where = "{}:{}".format(*self.listen)
        try:
            family, *_, address = socket.getaddrinfo(*self.listen, type=socket.SOCK_STREAM)[0]
            if not (
                self.token_file or self.insecure or ipaddress.ip_address(address[0]).is_loopback
            ):
                raise ConfigError(
                    f"whoever reaches {where} could use the farms: give --token-file, or --insecure"
                )
            listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            raise ConfigError(f"cannot listen on {where}: {error.strerror}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return listener


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8000")
    return host.strip("[]"), int(port)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a JSON object")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m envfarm.openenv",
        description="Serve OpenEnv's clients, with each session a lease on a listed farm.",
        allow_abbrev=False,
    )

    def add(flag: str, metavar: str, meaning: str, **details: Any) -> None:
        shown = " (default: %(default)s)" if "default" in details else ""
        parser.add_argument(flag, metavar=metavar, help=meaning + shown, **details)

    add("name", "NAME", "an env that the farms offer")
    add("--list", "FILE", "the farms; by default $ENVFARM_LIST, or farmlist.json", dest="farms")
    add("--key-file", "FILE", "the farms' key; by default $ENVFARM_KEY_FILE")
    add("--env-kwargs", "JSON", "keywords for the env's constructor", type=_json_object)
    add("--listen", "HOST:PORT", "port 0 picks a free one", type=_address, default="127.0.0.1:8000")
    access = parser.add_mutually_exclusive_group()
    access.add_argument(
        "--token-file", metavar="FILE", type=Path, help="clients must send this bearer token"
    )
    access.add_argument(
        "--insecure", action="store_true", help="listen beyond loopback without a token"
    )
    add("--tls-cert", "FILE", "serve https and wss with this certificate chain")
    add("--tls-key", "FILE", "the certificate's key, unless it is in the same file")
    parser.add_argument(
        "--replay", action="store_true", help="rebuild an episode whose worker or farm is lost"
    )
    add("--reply-timeout", "SECONDS", "answer every message by then", type=_seconds, default=55)
    add("--step-timeout", "SECONDS", "kill an env whose step or reset takes longer", type=_seconds)
    add("--idle-timeout", "SECONDS", "take back a silent client's slot", type=_seconds, default=600)
    add("--max-sessions", "N", "open at once, waiting ones included", type=_count, default=4096)
    add("--max-message", "BYTES", "the most that a client sends", type=_count, default=16 << 20)
    return parser


def parse(arguments: list[str]) -> Settings:
    parser = make_parser()
    settings = Settings(**vars(parser.parse_args(arguments)))
    if settings.tls_key and not settings.tls_cert:
        parser.error("--tls-key needs --tls-cert")
    if (settings.step_timeout or 0) > settings.reply_timeout:
        parser.error(
            f"--step-timeout is over --reply-timeout, which is {settings.reply_timeout:g}: "
            "raise that too, and the clients' message_timeout_s"
        )
    return settings
