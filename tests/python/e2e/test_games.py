"""One leased PettingZoo game."""

import asyncio
import copy
import functools
import subprocess
import sys

import numpy as np
import pettingzoo
import pytest
from envs.games import Chat, Leaky, Skirmish, Unlisted, Unruly, skirmish_by_turns
from oracles import assert_same
from playing import assert_same_steps, kill
from support import BUILD, ROOT

import envfarm
import envfarm.aio

KINDS = pytest.mark.parametrize("make", [Skirmish, skirmish_by_turns])


@pytest.fixture(scope="module")
def farm(start_module_farm):
    names = "Skirmish", "skirmish_by_turns", "Unruly", "Unlisted", "Chat"
    flags = [f"--factory={name}=envs.games:{name}" for name in names]
    return start_module_farm(*flags, "--capacity", 4)


@pytest.fixture(scope="module")
def listed(farm):
    with envfarm.Farmer([farm.address]) as farmer:
        yield farmer


@pytest.fixture(scope="module")
def local():
    with envfarm.Farmer.local(capacity=3) as farmer:
        yield farmer


def begin(ours, make, seed=1, **kwargs):
    theirs = make(**kwargs)
    assert_same(ours.reset(seed=seed), theirs.reset(seed=seed))
    for place, agent in enumerate(theirs.possible_agents):
        theirs.action_space(agent).seed(place)
    return theirs


@pytest.mark.parametrize("make", [Skirmish, skirmish_by_turns, Unruly, Unlisted, Chat])
def test_a_leased_game_gives_what_the_game_itself_does(listed, make):
    with listed.acquire(make.__name__) as ours:
        theirs = begin(ours, make)
        kind = pettingzoo.AECEnv if make is skirmish_by_turns else pettingzoo.ParallelEnv
        assert isinstance(ours, kind)
        assert ours.possible_agents == theirs.possible_agents
        assert_same_steps(ours, theirs, 100)
        for agent in theirs.agents:
            assert ours.observation_space(agent) == theirs.observation_space(agent)
            assert ours.action_space(agent) == theirs.action_space(agent)


@KINDS
def test_state_rendering_options_and_attributes_reach_the_game_under_its_wrappers(listed, make):
    with listed.acquire(make.__name__) as game:
        game.set_attr("games", 41)
        game.reset(options={"total": 5})
        assert game.state().tolist() == [42, 0, 5] and game.state() in game.state_space
        assert (game.render(), game.get_attr("limit")) == ("scout_0 archer_0", 8)
        assert (str(game), game.render_mode) == ("skirmish", "ansi")


def test_a_wrong_set_of_actions_is_refused_by_name_and_the_game_does_not_step(listed):
    with listed.acquire("Skirmish") as game:
        good = {"scout_0": 1, "archer_0": np.zeros(2, np.float32)}
        with pytest.raises(envfarm.UsageError, match="reset first"):
            game.step(good)
        game.reset(seed=0)
        for actions, message in [
            (good | {"ghost": 0}, "'ghost', which is no agent"),
            ({"scout_0": 1}, "no action for 'archer_0'"),
            (good | {"scout_0": None}, "no action for 'scout_0'"),
            (good | {"archer_0": np.zeros(5)}, r"archer_0.*shape is \(5,\)"),
        ]:
            with pytest.raises(envfarm.UsageError, match=message):
                game.step(actions)
        assert game.get_attr("steps") == 0
        game.step(good | {"medic_0": 2})  # It is not born yet, so its action is dropped.


def test_a_reward_of_several_numbers_is_refused_by_the_agents_name(listed):
    with listed.acquire("Chat") as game:
        game.reset()
        game.set_attr("prize", np.float32([3]))
        assert game.step({0: "", 1: ""})[1] == {1: 3, 0: 0}
        game.set_attr("prize", np.float32([3, 4]))
        with pytest.raises(TypeError, match="reward of 1 is not one real number"):
            game.step({0: "", 1: ""})


def test_a_turn_is_refused_if_its_action_does_not_suit_the_agents_life(listed):
    with listed.acquire("skirmish_by_turns", env_kwargs={"equal": True, "danger": 1}) as game:
        game.reset()
        with pytest.raises(envfarm.UsageError, match="no action for 'scout_0'"):
            game.step(None)
        game.step(0)
        game.step(0)
        with pytest.raises(envfarm.UsageError, match="only valid action is None"):
            game.step(0)


def test_a_turn_needs_only_the_round_trip_of_its_step(listed):
    with listed.acquire("skirmish_by_turns") as game:
        theirs = begin(game, skirmish_by_turns)
        assert_same(game.observe("archer_0"), theirs.observe("archer_0"))
        game.step(0)
        theirs.step(0)
    assert_same(game.last(), theirs.last())  # It is closed, so nothing can have been asked.


@KINDS
def test_a_game_goes_on_exactly_through_recycling_and_kills(listed, make):
    with listed.acquire(make.__name__, on_fault="replay", recycle_episodes=2) as ours:
        theirs, pids = begin(ours, make), set()
        for _ in range(3):
            assert_same_steps(ours, theirs, 31)
            pids.add(pid := ours.call("pid"))
            kill(pid)
        assert_same_steps(ours, theirs, 10)
        assert (len(pids), ours.fault_counts["replays"]) == (3, 3)


@KINDS
def test_a_snapshot_brings_another_lease_to_the_same_turn(listed, make):
    acquire = functools.partial(listed.acquire, make.__name__, snapshots=True)
    with acquire() as first, acquire() as second:
        theirs = begin(first, make)
        assert_same_steps(first, theirs, 23)
        second.restore(first.snapshot())
        assert_same_steps(second, theirs, 30)


@KINDS
def test_a_clone_goes_on_from_the_same_turn_and_leaves_its_parent_alone(listed, make):
    with listed.acquire(make.__name__) as parent:
        theirs = begin(parent, make)
        assert_same_steps(parent, theirs, 23)
        twin = copy.deepcopy(theirs)
        with parent.clone(1)[0] as clone:
            assert_same_steps(clone, twin, 30)
        assert_same_steps(parent, theirs, 30)


def test_a_fault_that_cannot_be_replayed_truncates_the_live_agents(listed):
    options = {"on_fault": "replay", "replay_limit": 1, "env_kwargs": {"equal": True, "danger": 0}}
    with listed.acquire("Skirmish", **options) as game:
        before, _ = game.reset()
        kill(game.call("pid"))
        after, rewards, terminations, truncations, infos = game.step(dict.fromkeys(before, 0))
        assert_same(after, before)
        assert (rewards, terminations) == (dict.fromkeys(before, 0),) * 2
        assert truncations == dict.fromkeys(before, True) and game.agents == []
        assert all("fault" in infos[agent] for agent in before)
        assert list(game.reset()[0]) == list(before)

    with listed.acquire("skirmish_by_turns", **options) as game:
        game.reset()
        kill(game.call("pid"))
        game.step(0)
        seen = []
        for agent in game.agent_iter():
            *_, terminated, truncated, info = game.last()
            seen.append((agent, terminated, truncated, "fault" in info))
            game.step(None)
        assert seen == [("scout_0", False, True, True), ("archer_0", False, True, True)]
        game.reset()
        game.step(0)


def test_asyncio_plays_both_kinds(listed):
    async def play():
        farmer = envfarm.aio.Farmer(listed)
        async with farmer.acquire("Skirmish") as game:
            theirs = Skirmish()
            assert_same(await game.reset(seed=3), theirs.reset(seed=3))
            while game.agents:
                actions = {agent: game.action_space(agent).sample() for agent in game.agents}
                assert_same(await game.step(actions), theirs.step(actions))
            assert_same(await game.state(), theirs.state())
            with pytest.raises(envfarm.UsageError, match="has no last"):
                await game.last()
        async with farmer.acquire("skirmish_by_turns") as game:
            theirs = skirmish_by_turns()
            assert await game.reset(seed=3) is theirs.reset(seed=3)
            assert_same(await game.observe("archer_0"), theirs.observe("archer_0"))
            async with (await game.clone(1))[0] as clone:
                assert_same(await clone.last(), theirs.last())
            for agent in game.agent_iter():
                assert_same(turn := await game.last(), theirs.last())
                action = None if any(turn[2:4]) else game.action_space(agent).sample()
                assert await game.step(action) is theirs.step(action)
            assert not theirs.agents

    asyncio.run(play())


C_TRAINER = r"""
#include <farmer.h>
#include <stdio.h>
#include <string.h>

static size_t offset_of(const struct farmer_space *space, const char *name)
{
    const char *key;
    size_t offset = 0;
    for (size_t i = 0; farmer_space_part(space, i, &key, &offset) && strcmp(key, name); i++) {}
    return offset;
}

int main(int argc, char **argv)
{
    struct farmer *farmer;
    struct farmer_lease *game;
    struct farm_error err;
    const struct farmer_result *result;
    const uint64_t seed = 4;
    const int64_t actions[] = {2, 1, 2};
    const struct farmer_option options[] = {{"env_kwargs", argv[3]}, {NULL, NULL}};

    if (farmer_open(argv[1], NULL, &farmer, &err) ||
        farmer_acquire(farmer, argv[2], 60, options, &game, &err) ||
        farmer_reset(game, &seed, NULL, &result, &err))
        return puts(err.message);
    const struct farmer_space *frame = farmer_observation_space(game);
    while (!result->terminated && !result->truncated) {
        if (farmer_step(game, actions, sizeof actions, &result, &err))
            return puts(err.message);
        const char *at = result->observation;
        const float(*seen)[3] = (const void *)(at + offset_of(frame, "observation"));
        const double *rewards = (const void *)(at + offset_of(frame, "rewards"));
        const bool *alive = (const void *)(at + offset_of(frame, "alive"));
        for (int agent = 0; agent < 3; agent++)
            printf("%a %a %d\n", seen[agent][2], rewards[agent], alive[agent]);
    }
    farmer_release(game);
    farmer_close(farmer);
}
"""


def test_a_c_program_plays_a_game(start_farm, tmp_path):
    births = "pettingzoo.test.example_envs.generated_agents_parallel_v0:parallel_env"
    farm = start_farm("--factory=skirmish=envs.games:Skirmish", f"--factory=births={births}")
    (tmp_path / "trainer.c").write_text(C_TRAINER)
    link = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lfarmer"]
    subprocess.run(["cc", "trainer.c", f"-I{ROOT}/include", *link], cwd=tmp_path, check=True)

    def run(*args):
        command = [tmp_path / "a.out", f'["{farm.address}"]', *args]
        return subprocess.run(command, capture_output=True, text=True).stdout

    theirs, expected = Skirmish(equal=True), []
    actions = dict(zip(theirs.possible_agents, [2, 1, 2], strict=True))
    theirs.reset(seed=4)
    while theirs.agents:
        seen, rewards, *_ = theirs.step({agent: actions[agent] for agent in theirs.agents})
        for agent in actions:
            last = seen[agent][2] if agent in seen else 0
            expected += [last, rewards.get(agent, 0), agent in theirs.agents]
    assert list(map(float.fromhex, run("skirmish", '{"equal": true}').split())) == expected
    assert "without possible_agents" in run("births", "{}")


def test_envfarm_and_its_workers_do_not_import_pettingzoo():
    script = """if True:
        import sys, envfarm, envfarm.aio, envfarm._worker.source
        envfarm.Farmer, envfarm.FarmVectorEnv
        assert "pettingzoo" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_check_passes_a_sound_game_and_finds_what_a_flawed_one_shares():
    report = envfarm.check("aec/classic/tictactoe-v3", episodes=2)
    assert [finding.holds for finding in report.findings.values()] == [True] * 5, report
    findings = envfarm.check(Leaky, episodes=2).findings
    assert findings["deterministic"].holds
    assert findings["packed"].holds is findings["recycled"].holds is False
    assert "observation['scout_0']" in findings["recycled"].detail


EXAMPLES = "pettingzoo.test.example_envs"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name",
    [
        "aec/classic/tictactoe-v3",
        "mpe2:aec/mpe/simple_speaker_listener-v4",
        "mpe2:parallel/mpe/simple_speaker_listener-v4",
        f"{EXAMPLES}.generated_agents_parallel_v0.parallel_env",
        f"{EXAMPLES}.generated_agents_env_v0.env",
        f"{EXAMPLES}.generated_agents_env_action_mask_info_v0.env",
    ],
)
def test_pettingzoos_own_api_and_seed_tests_pass(local, name):
    import pkgutil

    from pettingzoo import test

    source = pkgutil.resolve_name(name) if name.startswith(EXAMPLES) else name
    with local.acquire(source) as game:
        is_aec = isinstance(game, pettingzoo.AECEnv)
        (test.api_test if is_aec else test.parallel_api_test)(game, num_cycles=30)
    (test.seed_test if is_aec else test.parallel_seed_test)(lambda: local.acquire(source), 30)


@pytest.mark.slow
def test_check_finds_nothing_lost_in_a_game_whose_constructor_places_its_agents_at_random():
    report = envfarm.check("mpe2:parallel/mpe/simple_speaker_listener-v4")
    assert report.ok, report


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["parallel/mpe/simple_spread-v4", "aec/classic/tictactoe-v3"])
def test_torchrls_wrapper_rolls_out_a_leased_game_as_it_does_the_game_itself(local, name):
    import mpe2  # noqa: F401
    import torch
    from torchrl.envs import PettingZooWrapper, check_env_specs

    def rollout(game):
        env = PettingZooWrapper(game, use_mask=True, categorical_actions=True, seed=0)
        torch.manual_seed(0)
        return env, env.rollout(20, break_when_any_done=False)

    with local.acquire(f"mpe2:{name}") as game:
        env, ours = rollout(game)
        assert (ours == rollout(pettingzoo.make(*name.split("/", 1)))[1]).all()
        check_env_specs(env)
