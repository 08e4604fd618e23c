"""A farm that cannot build the right env is passed over, but only while that lasts."""

import os

import pytest
from envs.scripted import DIE, GO
from support import TESTS

import envfarm


@pytest.fixture
def start_fickle(start_farm, tmp_path_factory):
    """Starts a farm in a `folder` of its own, with the files that envs.fickle.puppet heeds."""

    def start(*files, flags=()):
        folder = tmp_path_factory.mktemp("fickle")
        for name in files:
            (folder / name).touch()
        offer = "--factory", "puppet=envs.fickle:puppet", "--capacity", 4
        farm = start_farm(*offer, *flags, cwd=folder, env={"PYTHONPATH": search_path()})
        farm.folder = folder
        return farm

    return start


def search_path():
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS)]))


def builds(farm):
    return len(list(farm.folder.glob("build-*")))


def puppets(farms, count, **options):
    return envfarm.make_vec("puppet", count, farms=[farm.address for farm in farms], **options)


def assert_goes_on(envs):
    """After the truncation that is owed, an episode begins and is stepped."""
    actions = [GO] * envs.num_envs
    assert envs.step(actions)[3].all()
    envs.step(actions)
    assert (envs.step(actions)[0] == 1).all()


def test_a_spare_that_fails_to_build_does_not_cost_the_batch_its_farm(start_fickle):
    farm = start_fickle("broken-1", flags=("--max-starts", 1))
    with puppets([farm], 1, spares=1, acquire_timeout=3) as envs:
        assert builds(farm) == 2
        envs.reset(seed=0)
        for _ in range(2):
            assert envs.step([DIE])[3].all()
            envs.step([GO])
            assert envs.step([GO])[0] == 1


def test_a_farm_whose_constructor_failed_at_the_start_serves_a_later_replacement(start_fickle):
    sound, mended = start_fickle(), start_fickle("broken")
    with puppets([sound, mended], 2, acquire_timeout=3) as envs:
        assert builds(mended) == 1
        envs.reset(seed=0)
        (mended.folder / "broken").unlink()
        sound.kill()
        assert_goes_on(envs)
        assert envs.farms == (mended.address,) * 2


def test_a_farm_with_other_spaces_is_used_once_restarted_with_the_right_env(start_fickle):
    first, second = start_fickle(), start_fickle()
    same_address = "--listen", second.address
    second.stop()
    with puppets([first, second], 1, acquire_timeout=1) as envs:
        envs.reset(seed=0)
        wrong = start_fickle("other", flags=same_address)
        first.kill()
        with pytest.raises(envfarm.FarmError, match="other observation or action spaces"):
            envs.step([GO])
        wrong.stop()
        start_fickle(flags=same_address)
        assert_goes_on(envs)
        assert envs.farms == (second.address,)


def test_a_constructor_that_raises_everywhere_is_tried_once_on_each_farm(start_fickle):
    farms = [start_fickle("broken") for _ in range(2)]
    with pytest.raises(Exception, match="no licence is free"):
        puppets(farms, 1, acquire_timeout=None)
    assert [builds(farm) for farm in farms] == [1, 1]


def test_a_search_among_unfit_farms_ends_and_the_next_call_searches_again(start_fickle):
    farms = [start_fickle() for _ in range(2)]
    with puppets(farms, 1, acquire_timeout=1) as envs:
        envs.reset(seed=0)
        for farm in farms:
            (farm.folder / "other").touch()
        envs.step_async([DIE])
        with pytest.raises(envfarm.FarmError, match="other observation or action spaces"):
            envs.step_wait(20)
        assert sum(map(builds, farms)) <= 3
        (farms[1].folder / "other").unlink()
        assert_goes_on(envs)
        assert envs.farms == (farms[1].address,)
