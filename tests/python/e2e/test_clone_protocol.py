"""The lease option `parent`, spoken by hand."""

import dialogue
import pytest
from dialogue import ALL_STEPS, HANG, PID, fields, refused


@pytest.fixture
def farm(start_farm):
    offered = "--env", dialogue.probe(), "--env", "cartpole"
    return start_farm(*offered, "--capacity", 4, "--close-timeout", 0.1)


@pytest.fixture
def peer(farm):
    peer = dialogue.Peer(farm).hello()
    yield peer
    peer.close()


def step(peer, lease):
    return fields(peer.call("step", lease, [0, 0]))


def stepped_lease(peer, steps):
    lease = peer.call("acquire", "probe")
    peer.call("reset", lease, 0)
    for _ in range(steps):
        step(peer, lease)
    return lease


def test_clones_go_on_from_their_parents_step_each_in_a_process_of_its_own(peer):
    assert peer.greeting["clones"] is True
    parent = stepped_lease(peer, 5)
    clones = peer.call("acquire_batch", "probe", 3, {"parent": parent})
    seen = [step(peer, lease) for lease in [*clones, parent]]
    assert [each[ALL_STEPS] for each in seen] == [6] * 4
    assert len({each[PID] for each in seen}) == 4
    with refused("full"):
        peer.call("acquire", "probe", {"parent": parent})


def test_only_an_idle_unpacked_lease_of_the_same_holder_and_env_is_cloned(farm, peer):
    parent = stepped_lease(peer, 1)
    stranger = dialogue.Peer(farm).hello()
    with refused("unknown_lease", "is not yours"):
        stranger.call("acquire", "probe", {"parent": parent})
    stranger.close()
    with refused("invalid", "of another env"):
        peer.call("acquire", "cartpole", {"parent": parent})
    with refused("invalid", "leave out step_timeout"):
        peer.call("acquire", "probe", {"parent": parent, "step_timeout": 1})
    with refused("invalid", "parent takes text"):
        peer.call("acquire", "probe", {"parent": 7})
    assert peer.call("run", [[parent, None, "fork", None]])[0][2][0] == "invalid"

    packed = peer.call("acquire_batch", "probe", 2, {"envs_per_worker": 2})
    with refused("invalid", "envs_per_worker=1"):
        peer.call("acquire", "probe", {"parent": packed[0]})
    peer.send("step", parent, [0, HANG])
    with refused("busy", "still running a step"):
        peer.call("acquire", "probe", {"parent": parent})
    assert peer.call("describe")["held"] == 3
