"""Play a tool-using task in groups of clones, as GRPO does, with a script in place of a model.

Each task is a question about a database. One env reads the schema, and is then cloned, so that
a group's rollouts all start from that point. What one does to its database, no other sees.
"""

import argparse
import asyncio
import random
import sqlite3
import statistics
from typing import Any

import envfarm
from envfarm import aio

GROUPS_AT_ONCE = 4
MOST_TURNS = 6

TOTAL = "SELECT sum(price) FROM orders"
# What a model might try. The second forgets the refunds, the third has to correct itself, and the
# last two ruin the table, one of them with the right answer.
PLANS = [
    [f"{TOTAL} WHERE NOT refunded"],
    [TOTAL],
    ["SELECT sum(cost) FROM orders", f"{TOTAL} WHERE NOT refunded"],
    ["DELETE FROM orders WHERE refunded", TOTAL],
    ["DELETE FROM orders", TOTAL],
]


class Shop:
    """The env. It needs no base class, and `sql` is its tool."""

    def reset(self, task: int) -> str:
        generator = random.Random(task)
        orders = [(generator.randint(1, 99), number % 5 == 0) for number in range(50)]
        self.revenue = sum(price for price, refunded in orders if not refunded)
        self.database = sqlite3.connect(":memory:")
        self.database.execute("CREATE TABLE orders (price INTEGER, refunded BOOLEAN)")
        self.database.executemany("INSERT INTO orders VALUES (?, ?)", orders)
        return "What is the revenue, after refunds?"

    def sql(self, query: str) -> str:
        rows = self.database.execute(query)
        return "\n".join(", ".join(map(str, row)) for row in rows)

    def step(self, answer: str) -> dict[str, Any]:
        return {"reward": float(answer == str(self.revenue)), "done": True}


async def policy(replies: list[str], plan: list[str]) -> tuple[str, str]:
    """The next query, or the last reply as the answer. A model's server would be awaited here."""
    await asyncio.sleep(0.01)
    return ("sql", plan[len(replies)]) if len(replies) < len(plan) else ("answer", replies[-1])


async def use_tool(env: aio.Env, query: str) -> str:
    try:
        return str(await env.call("sql", query))
    except Exception as error:
        if not envfarm.raised_by_env(error):
            raise  # A lost worker is not the model's mistake.
        return f"{type(error).__name__}: {error}"


async def roll_out(env: aio.Env, plan: list[str]) -> float:
    replies: list[str] = []
    async with env:
        for _ in range(MOST_TURNS):
            kind, text = await policy(replies, plan)
            if kind == "answer":
                return float((await env.step(text))["reward"])
            replies.append(await use_tool(env, text))
    return 0.0


async def play_group(farmer: aio.Farmer, task: int, size: int) -> None:
    # A confined env is cloned by a snapshot, and any other by a fork.
    async with farmer.acquire(Shop, snapshots=True, step_timeout=10) as env:
        await env.reset(task=task)
        await use_tool(env, "SELECT sql FROM sqlite_schema")
        clones = await env.clone(size, timeout=60)
    plans = random.Random(task).choices(PLANS, k=size)
    rewards = await asyncio.gather(*map(roll_out, clones, plans))
    advantages = [round(reward - statistics.mean(rewards), 2) for reward in rewards]
    print(f"Task {task}: rewards {rewards}, advantages {advantages}")


async def play(tasks: int, size: int, confine: bool) -> None:
    waiting = iter(range(tasks))

    async def play_groups() -> None:
        for task in waiting:
            await play_group(farmer, task, size)

    # If every task began at once, the parents would take the slots that their clones need.
    async with aio.Farmer.local(GROUPS_AT_ONCE * (1 + size), confine=confine) as farmer:
        await asyncio.gather(*(play_groups() for _ in range(GROUPS_AT_ONCE)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=16)
    parser.add_argument("--group", type=int, default=4, help="rollouts for each task")
    parser.add_argument("--confine", action="store_true", help="needs Linux 6.12 or later")
    arguments = parser.parse_args()
    asyncio.run(play(arguments.tasks, arguments.group, arguments.confine))


if __name__ == "__main__":
    main()
