"""Many PettingZoo games, and their flat views."""

import functools

import gymnasium
import numpy as np
import pettingzoo
import pytest
from envs.games import Chat, Skirmish, Unlisted, Unruly, skirmish_by_turns
from oracles import assert_same
from playing import SerialGames, info_in, kill, row_of, sample

import envfarm
from envfarm.pettingzoo import FarmAECVectorEnv, FarmParallelVectorEnv

MODES = pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
EQUAL = functools.partial(Skirmish, equal=True)


@pytest.fixture(scope="module")
def local():
    with envfarm.Farmer.local(capacity=16) as farmer:
        yield farmer


@pytest.fixture
def lease(local):
    opened = []

    def open_games(make, count, kind=FarmParallelVectorEnv, **options):
        opened.append(kind([make] * count, farms=local, **{"envs_per_worker": 2, **options}))
        return opened[-1]

    yield open_games
    for games in opened:
        games.close()


@MODES
def test_games_equal_a_serial_loop_through_deaths_births_and_recycling(lease, mode):
    games = lease(Skirmish, 4, autoreset_mode=mode, recycle_episodes=4)
    serial, first_pids = SerialGames(Skirmish, games, seed=5), games.call("pid")
    for _ in range(60):
        serial.step()
    assert serial.deaths > 10 and serial.ends > 10
    assert_same(games.state(), np.stack([game.state() for game in serial.theirs]))
    assert not set(first_pids) & set(games.call("pid"))


@pytest.mark.slow
def test_16_games_equal_a_serial_loop_over_1000_steps_through_kills():
    with FarmParallelVectorEnv([Skirmish] * 16, on_fault="replay", envs_per_worker=4) as games:
        serial = SerialGames(Skirmish, games, seed=0)
        for step in range(1000):
            if step % 300 == 150:
                kill(games.get_attr("pid")[step % 16])
            serial.step()
        assert games.fault_counts["replays"] >= 12 and not games.fault_counts["fallbacks"]
    assert serial.deaths > 1000


def test_first_ready_games_equal_a_serial_loop_on_a_listed_farm(start_farm):
    farm = start_farm("--factory=skirmish=envs.games:Skirmish", "--capacity", 3)
    with FarmParallelVectorEnv.from_name("skirmish", 3, farms=[farm.address]) as games:
        serial = SerialGames(Skirmish, games, seed=0)
        actions, ids = games.action_space.sample(), np.arange(3)
        for _ in range(40):
            games.send({agent: rows[ids] for agent, rows in actions.items()}, ids)
            *results, ids = games.recv(2)
            serial.compare(actions, results, ids)
            for agent, rows in games.action_space.sample().items():
                actions[agent][ids] = rows[ids]
        assert serial.ends > 3


def test_a_flat_view_takes_none_only_for_the_dead(lease):
    flat = lease(functools.partial(EQUAL, danger=0), 2).flat()
    flat.reset(seed=0)
    with pytest.raises(envfarm.UsageError, match="no action for 'archer_0'.* alive in game 1"):
        flat.step([1, 1, None, 1, None, None])
    flat.step([1, 1, None, 2, 2, None])
    assert flat.games.get_attr("total") == (3, 6)


@pytest.mark.oldest_gymnasium
@MODES
def test_a_fault_truncates_the_live_agents_of_one_game(lease, mode):
    make = functools.partial(Skirmish, equal=True, danger=0)
    games = lease(make, 2, autoreset_mode=mode, envs_per_worker=1)
    games.reset(seed=0)
    before, *_ = games.step(games.action_space.sample())
    kill(games.call("pid")[1])
    seen, rewards, terminated, truncated, infos = games.step(games.action_space.sample())
    assert games.ended.tolist() == infos["_fault"].tolist() == [False, True]
    for agent in games.possible_agents:
        was_alive = agent != "medic_0"
        assert truncated[agent].tolist() == [False, was_alive] and not terminated[agent].any()
        assert rewards[agent][0] > 0 and rewards[agent][1] == 0
        assert ("fault" in info_in(infos[agent], 1)) == was_alive
        assert games.alive[agent].tolist() == [True, was_alive and mode == "SameStep"]
    last = infos["scout_0"]["final_obs"] if mode == "SameStep" else seen["scout_0"]
    assert_same(last[1], before["scout_0"][1])
    games.step(games.action_space.sample())
    assert games.alive["scout_0"].all()


def test_a_wrong_set_of_actions_is_refused_by_name_before_any_game_steps(lease):
    games = lease(Skirmish, 2)
    good = {"scout_0": [0, 1], "archer_0": np.zeros((2, 2), np.float32)}
    with pytest.raises(envfarm.UsageError, match="reset first"):
        games.step(good)
    games.reset(seed=0)
    for actions, message in [
        (good | {"ghost": [0, 0]}, "'ghost', which is no agent"),
        ({"scout_0": [0, 1]}, "no action for 'archer_0', which is alive in game 0"),
        (good | {"scout_0": [0, None]}, "no action for 'scout_0', which is alive in game 1"),
        (good | {"scout_0": [0]}, "got 1 actions of 'scout_0' for 2 games"),
        (good | {"scout_0": 0}, "of 'scout_0' must have a row for each game"),
        (good | {"archer_0": [np.zeros(2), np.zeros(3)]}, "archer_0.*shape"),
    ]:
        with pytest.raises(envfarm.UsageError, match=message):
            games.step(actions)
    assert games.get_attr("steps") == (0, 0)
    games.step(good | {"medic_0": [None, 1]})
    assert games.get_attr("steps") == (1, 1)


def test_action_masks_come_from_observations_and_infos_and_are_empty_for_the_dead(lease):
    games = lease(functools.partial(Skirmish, danger=0), 2)
    games.reset()
    for _ in range(2):
        games.step(games.action_space.sample())
    _, infos = games.reset(options={"reset_mask": np.array([False, True])})
    assert infos["scout_0"]["_steps"].tolist() == [False, True]
    masks = {agent: rows.tolist() for agent, rows in games.action_masks().items()}
    assert masks == {"scout_0": [[1, 1, 0], [0, 1, 1]], "medic_0": [[1, 1, 0], [0, 0, 0]]}


def test_games_resume_from_a_state_dict_and_from_one_snapshot(lease):
    first, second = (lease(Skirmish, 2, snapshots=True) for _ in range(2))
    serial = SerialGames(Skirmish, first, seed=0)
    for _ in range(13):
        serial.step()
    second.load_state_dict(first.state_dict())
    assert_same(second.alive, first.alive)
    serial.ours = second
    for _ in range(13):
        serial.step()
    first.restore(second.snapshot(1), env_ids=[0])
    assert_same(row_of(first.alive, 0), row_of(second.alive, 1))
    assert_same(first.state()[0], second.state()[1])


def test_agents_may_be_numbers_and_spaces_need_no_fixed_layout(lease):
    games = lease(Chat, 2)
    assert games.reset()[0] == {1: ("hi", "hi"), 0: ("ho", "ho")}
    seen, rewards, *_ = games.step({0: ("a", "b"), 1: ["c", "d"]})
    assert seen == {1: ("a", "b"), 0: ("c", "d")} and rewards[1].tolist() == [1, 1]


def test_each_vector_env_names_the_one_that_suits_what_it_was_given(lease, local):
    for make, kind, message in [
        (Skirmish, envfarm.FarmVectorEnv, "Skirmish is a PettingZoo game.*FarmParallelVectorEnv"),
        (skirmish_by_turns, FarmParallelVectorEnv, "use FarmAECVectorEnv"),
        (Skirmish, FarmAECVectorEnv, "use FarmParallelVectorEnv"),
        (lambda: gymnasium.make("CartPole-v1"), FarmAECVectorEnv, "use envfarm.FarmVectorEnv"),
    ]:
        with pytest.raises(envfarm.UsageError, match=message):
            lease(make, 1, kind)
    with pytest.raises(envfarm.UsageError, match=r"'scout_0' has Box.* in game 1"):
        FarmParallelVectorEnv([Skirmish, EQUAL], farms=local)
    with pytest.raises(envfarm.UsageError, match=r"equal spaces.*pad_observations_v0"):
        lease(Skirmish, 1).flat()
    games = lease(Unlisted, 1)
    games.reset()
    games.step(games.action_space.sample())
    with pytest.raises(envfarm.UsageError, match="'medic_0' was born, but is not in possible_"):
        games.step(games.action_space.sample())


def tictactoe():
    return pettingzoo.make("aec", "classic/tictactoe-v3")


def assert_same_turn(games, index, game, observations):
    agent = game.agent_selection
    assert games.possible_agents[games.acting[index]] == agent
    observation, reward, terminated, truncated, info = game.last()
    is_shared = "scout_0" not in observations
    ours = row_of(observations if is_shared else observations[agent], index)
    assert_same(
        ours, {key: observation[key] for key in ours} if type(ours) is dict else observation
    )
    assert games.cumulative_rewards[agent][index] == reward
    if terminated or truncated:
        return None
    if is_shared:
        assert_same(games.action_masks()[index], observation["action_mask"])
    return sample(game, agent, observation, info)


@pytest.mark.parametrize(
    ("make", "mode"),
    [
        (skirmish_by_turns, "NextStep"),
        (skirmish_by_turns, "SameStep"),
        pytest.param(tictactoe, "NextStep", marks=pytest.mark.slow),
    ],
)
def test_games_that_take_turns_equal_a_serial_loop(lease, make, mode):
    games, theirs, ends = lease(make, 3, FarmAECVectorEnv, autoreset_mode=mode), [], 0
    observations, _ = games.reset(seed=2)
    for index in range(3):
        theirs.append(make())
        theirs[index].reset(seed=2 + index)
    for _ in range(60):
        moves = [
            assert_same_turn(games, index, game, observations) if game.agents else None
            for index, game in enumerate(theirs)
        ]
        pairs = list(zip(theirs, moves, strict=True))
        by_agent = {
            agent: [move if game.agent_selection == agent else None for game, move in pairs]
            for agent in games.possible_agents
        }
        games.send(moves if make is tictactoe else by_agent)
        observations, *columns, _, _ = games.recv(env_ids=[0, 1, 2])
        for index, (game, move) in enumerate(pairs):
            game.step(move) if game.agents else game.reset()
            dicts = game.rewards, game.terminations, game.truncations
            for agent in games.possible_agents:
                assert [x[agent][index] for x in columns] == [x.get(agent, 0) for x in dicts]
            assert games.ended[index] == (not game.agents)
            ends += not game.agents
            if not game.agents and mode == "SameStep":
                game.reset()
            assert (games.acting[index] == -1) == (not game.agents)
    assert ends > 3


def test_a_fault_ends_one_game_that_takes_turns(lease):
    make = functools.partial(skirmish_by_turns, equal=True)
    games = lease(make, 2, FarmAECVectorEnv, envs_per_worker=1)
    games.reset()
    with pytest.raises(envfarm.UsageError, match="'scout_0', which is alive in game 1"):
        games.step([0, None])
    kill(games.call("pid")[0])
    _, _, _, truncated, infos = games.step(np.array([0, 0]))
    assert truncated["archer_0"].tolist() == infos["_fault"].tolist() == [True, False]
    assert games.acting.tolist() == [-1, 1]
    games.step([None, 0])
    assert games.acting[0] == 0


def flat_oracle(make, count, seed):
    """Takes actions, and gives each row's (observation, reward, terminated, truncated, info, next
    observation), where an agent's last observation and its row's next differ as in SB3."""
    games = [make() for _ in range(count)]
    agents, zeros = games[0].possible_agents, np.zeros(3, np.float32)
    starts = [game.reset(seed=seed + index)[0] for index, game in enumerate(games)]
    actions = yield np.stack([seen.get(agent, zeros) for seen in starts for agent in agents])
    while True:
        rows = []
        for game, given in zip(games, actions.reshape(count, -1), strict=True):
            acted = list(game.agents)
            results = game.step({each: given[agents.index(each)] for each in acted})
            took_part = {*acted, *game.agents}
            following = results[0] if game.agents else game.reset()[0]
            for agent in agents:
                own = [x[agent] for x in results] if agent in took_part else [zeros, 0, 0, 0, {}]
                rows.append([*own, following[agent] if agent in game.agents else zeros])
        actions = yield rows, [agent in game.agents for game in games for agent in agents]


@pytest.mark.oldest_gymnasium
@pytest.mark.parametrize("game", [Skirmish, Unruly])
def test_the_flat_view_zeroes_and_masks_dead_rows(lease, game):
    make = functools.partial(game, equal=True)
    flat, oracle = lease(make, 3, autoreset_mode="SameStep").flat(), flat_oracle(make, 3, 7)
    assert_same(flat.reset(seed=7)[0], next(oracle))
    for _ in range(40):
        actions = flat.action_space.sample()
        observations, *columns, infos = flat.step(actions)
        rows, alive = oracle.send(actions)
        assert flat.alive.tolist() == alive == flat.action_masks().any(axis=1).tolist()
        for row, (last, *numbers, info, following) in enumerate(rows):
            assert_same(observations[row], following)
            assert [column[row] for column in columns] == numbers
            ours = info_in(infos, row)
            assert ("final_obs" in ours) == any(numbers[1:])
            if "final_obs" in ours:
                assert_same(ours["final_obs"], last)
                np.testing.assert_equal(ours["final_info"], info)


def test_the_flat_view_has_next_step_autoreset_and_takes_vector_wrappers(lease):
    games = lease(EQUAL, 2)
    flat, twin = gymnasium.wrappers.vector.RecordEpisodeStatistics(games.flat()), lease(EQUAL, 2)
    flat.reset(seed=1)
    twin.reset(seed=1)
    returns, episodes = np.zeros(6), 0
    for _ in range(30):
        actions = flat.action_space.sample()
        *ours, infos = flat.step(actions)
        theirs = twin.step(dict(zip(twin.possible_agents, actions.reshape(2, 3).T, strict=True)))
        for column, by_agent in zip(ours, theirs, strict=False):
            assert_same(column, np.stack([*by_agent.values()], axis=1).reshape(column.shape))
        returns += ours[1]
        for row in np.flatnonzero(ours[2] | ours[3]):
            assert infos["episode"]["r"][row] == pytest.approx(returns[row])
            returns[row], episodes = 0, episodes + 1
    assert episodes > 10
    with pytest.raises(envfarm.UsageError, match="only some rows of game 0"):
        flat.unwrapped.reset(options={"reset_mask": np.arange(6) < 2})
    with pytest.raises(envfarm.UsageError, match="got 2 actions for 6 rows"):
        flat.unwrapped.step([0, 0])
    flat.unwrapped.reset(options={"reset_mask": np.arange(6) < 3})
    assert games.get_attr("steps")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_the_sb3_view_has_true_terminal_observations_and_time_limits(lease, mode):
    envs, oracle = lease(EQUAL, 3, autoreset_mode=mode).flat_sb3(), flat_oracle(EQUAL, 3, 7)
    envs.seed(7)
    assert_same(envs.reset(), next(oracle))
    limits, random = 0, np.random.default_rng(0)
    for _ in range(60):
        actions = random.integers(3, size=9)
        observations, rewards, dones, infos = envs.step(actions)
        rows, alive = oracle.send(actions)
        assert envs.alive.tolist() == alive
        for row, (last, reward, terminated, truncated, info, following) in enumerate(rows):
            assert_same(observations[row], following)
            assert (rewards[row], dones[row]) == (reward, terminated or truncated)
            extra = {"terminal_observation": last} if dones[row] else {}
            np.testing.assert_equal(infos[row], info | extra | {"TimeLimit.truncated": truncated})
            limits += truncated
    assert limits > 3
    envs.set_attr("limit", 5, indices=[4])
    assert envs.get_attr("limit") == [8] * 3 + [5] * 3 + [8] * 3
    kill(envs.env_method("pid", indices=0)[0])
    was_alive = envs.alive[:3]
    _, _, dones, infos = envs.step(actions)
    assert dones[:3].tolist() == ["fault" in info for info in infos[:3]] == was_alive.tolist()
    assert [info["TimeLimit.truncated"] for info in infos[:3]] == was_alive.tolist()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_flat_view_equals_supersuits_in_one_process():
    import supersuit
    from mpe2 import simple_spread_v4

    one = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    theirs = supersuit.concat_vec_envs_v1(one, 3)
    fns = [simple_spread_v4.parallel_env] * 3
    with FarmParallelVectorEnv(fns, autoreset_mode="SameStep") as games:
        flat = games.flat()
        assert_same(flat.reset(seed=9)[0], theirs.reset(seed=9)[0])
        for _ in range(60):
            actions = flat.action_space.sample()
            for ours, other in zip(flat.step(actions)[:4], theirs.step(actions), strict=False):
                assert_same(ours.astype(other.dtype), other)
