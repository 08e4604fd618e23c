"""Classes in the form that TRL takes as an `environment_factory`."""

import asyncio
import os
from pathlib import Path
from typing import Literal


class Documented:
    def double(self) -> int:
        """Double the total."""
        raise NotImplementedError


class Abacus(Documented):
    total = -1

    def __init__(self, start=0):
        self.start = start

    def reset(self, target=0, **row):
        self.total, self.target = self.start, target
        return f" Reach {target}."

    def add(self, n: int, sign: Literal["+", "-"] = "+") -> int:
        """Add to the total.

        Args:
            n: How much.
            sign: Which way.

        Returns:
            The new total.
        """
        if n < 0:
            raise ValueError("n must not be negative")
        self.total += n if sign == "+" else -n
        return self.total

    def double(self) -> int:
        return self.add(self.total)

    async def peek(self) -> str:
        """Look at the total."""
        await asyncio.sleep(0)
        return f"It is {self.total}."

    @staticmethod
    def square(n: int) -> int:
        """Square a number.

        Args:
            n: The number.
        """
        return n * n

    def step(self) -> dict:
        """End the turn."""
        return {"done": True}

    def close(self) -> str:
        """Put the abacus away."""
        return f"Closed at {self.total}."

    def crash(self, mark: str) -> str:
        """End the process, unless that has been done.

        Args:
            mark: A file that shows it.
        """
        if not Path(mark).exists():
            Path(mark).touch()
            os._exit(3)
        return "Survived."

    async def crash_later(self, mark: str) -> str:
        """The same, awaited.

        Args:
            mark: A file that shows it.
        """
        return self.crash(mark)

    def get_reward(self) -> float:
        return -abs(self.target - self.total)

    @property
    def pid(self):
        return os.getpid()

    def _distance(self, scale):
        return scale * (self.target - self.total)
