"""The examples of docs/trainers.md, as they stand there."""

import asyncio
import re

import pytest
from support import ROOT

import envfarm

pytestmark = pytest.mark.agents


def example(page, containing):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)


def test_the_verl_style_tool_plays_an_episode(start_for_module, tmp_path, monkeypatch):
    guess = example("agents.md", "class Guess").partition("with envfarm")[0]
    (tmp_path / "my_envs.py").write_text(guess)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    farm = start_for_module.farm("--factory", "guess=my_envs:Guess", "--capacity", 1)
    names = {}
    exec(example("trainers.md", "class GuessTool"), names)

    async def play(tool):
        instance, prompt = await tool.create(highest=1)
        mistake, reward, _ = await tool.execute(instance, {"text": "one"})
        assert ("invalid literal" in mistake, reward) == (True, 0.0)
        answer = await tool.execute(instance, {"text": "1"})
        await tool.release(instance)
        return prompt, answer

    async def main():
        tool = names["GuessTool"]([farm.address])
        async with tool.farmer:
            return await asyncio.gather(play(tool), play(tool))

    assert asyncio.run(main()) == [("Guess a number from 1 to 1.", ("Right.", 1.0, {}))] * 2


def test_the_class_for_trl_scores_an_episode():
    lines = example("trainers.md", "class Counter").splitlines()
    names = {"__name__": "__main__"}
    exec("\n".join(line for line in lines if "GRPOTrainer" not in line), names)
    exec(example("trainers.md", "def reward("), names)
    with names["factory"] as factory:
        env = factory()
        env.reset(target=2, prompt="Count.")
        assert (env.add(n=2), env.get_reward(), names["reward"]([env])) == (2, 1.0, [2])
        assert envfarm.trl.fault(env) is None
