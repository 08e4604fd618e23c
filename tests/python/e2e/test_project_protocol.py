"""The methods `ship` and `fetch`, as any client can speak them."""

import ctypes
import uuid

import dialogue
import pytest
from dialogue import make_key, refused
from support import wait_until

KIB = 1 << 10

dial = dialogue.dial


class Hash(ctypes.Structure):
    _fields_ = ("low", ctypes.c_uint64), ("high", ctypes.c_uint64)


xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
xxh3.argtypes, xxh3.restype = (ctypes.c_char_p, ctypes.c_size_t), Hash


def hash_of(content):
    value = xxh3(content, len(content))
    return f"{value.high:016x}{value.low:016x}"


class Transfer:
    def __init__(self, files):
        self.name = uuid.uuid4().hex
        self.contents = list(files.values())
        self.manifest = [[path, len(data), False, hash_of(data)] for path, data in files.items()]
        self.sent = 0

    def ask(self, peer, **more):
        """The first answer that is news."""
        answer = peer.call("ship", {"name": self.name, "manifest": self.manifest, **more})
        return answer or self.ask(peer)

    def send(self, peer, asked):
        parts = (self.contents[file][at : at + size] for file, at, size in asked["parts"])
        data = b"".join(parts)
        self.sent += len(data)
        return self.ask(peer, piece=asked["piece"], data=data)

    def finish(self, peer):
        answer = self.ask(peer)
        while not answer.get("ready"):
            answer = self.send(peer, answer)
        return self.sent


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def keys(home):
    return [make_key(home / name) for name in ("ann", "bob")]


@pytest.fixture(scope="module")
def farm(start_module_farm, home, keys):
    flags = "--cache-dir", home / "cache", "--cache-size", "1M", "--max-message", "256K"
    return start_module_farm("--allow-code", *flags, *(f"--key-file={key}" for key in keys))


@pytest.fixture
def ann(farm, keys, dial):
    return dial(farm, keys[0]).hello()


@pytest.fixture
def bob(farm, keys, dial):
    return dial(farm, keys[1]).hello()


def tree_of(home, transfer):
    (tree,) = home.glob(f"cache/*/runs/{transfer.name}/tree")
    return tree


def test_content_is_asked_for_once_for_each_key(ann, bob):
    files = {"a/one": b"first", "a/twin": b"first", "two": b"second", "empty": b""}
    assert Transfer(files).finish(ann) == 11
    assert Transfer(files).finish(ann) == 0
    assert Transfer(files | {"two": b"2nd"}).finish(ann) == 3
    assert Transfer(files).finish(bob) == 11


@pytest.mark.parametrize("path", ["../a", "/a", "a/../../b", "a//b", "a/", "", "a\0b", "a" * 300])
def test_a_path_that_is_not_plainly_within_the_tree_is_refused(ann, path):
    with refused("invalid", "relative path"):
        Transfer({path: b"a"}).ask(ann)


def test_content_that_lacks_its_hash_is_never_stored(ann, home):
    transfer = Transfer({"a": b"promised"})
    with refused("invalid", "does not have its hash"):
        transfer.ask(ann, piece=transfer.ask(ann)["piece"], data=b"received")
    assert b"received" not in {each.read_bytes() for each in home.glob("cache/*/files/*")}


def test_a_cut_transfer_is_not_used_holds_up_nobody_and_goes_on(farm, keys, dial, ann, home):
    content = b"c" * 300 * KIB
    cut, first = Transfer({"large": content}), dial(farm, keys[0]).hello()
    assert "parts" in cut.send(first, cut.ask(first))
    first.close()

    assert not (tree_of(home, cut) / "large").exists()
    ann.call("reserve", {"env": "<code>", "token": "t", "want": 1, "project": cut.name})
    with refused("full", "ship it again"):
        ann.call("commit", "t", 1, None, [b"code"])
    assert Transfer({"other": b"another project"}).finish(ann) > 0
    assert cut.finish(ann) == len(content)
    assert (tree_of(home, cut) / "large").read_bytes() == content


def test_the_cache_drops_its_oldest_files_and_asks_again_for_damaged_ones(bob, home):
    versions = [{"data": bytes([number]) * 400 * KIB} for number in range(3)]
    for files in versions:
        assert Transfer(files).finish(bob) == 400 * KIB
    (newest,) = home.glob(f"cache/*/files/{hash_of(versions[2]['data'])}")
    assert sum(each.stat().st_size for each in newest.parent.iterdir()) <= 1024 * KIB
    assert Transfer(versions[2]).finish(bob) == 0
    newest.write_bytes(b"damaged")
    assert Transfer(versions[2]).finish(bob) == 400 * KIB


def test_fetch_gives_only_what_this_keys_envs_wrote_and_follows_no_link(ann, bob, home):
    transfer = Transfer({"out/shipped": b"s"})
    transfer.finish(ann)
    tree, name = tree_of(home, transfer), {"name": transfer.name}
    (tree / "out/video").write_bytes(b"frames")
    (tree / "out/link").symlink_to(home)

    assert ann.call("fetch", name | {"path": "out"}) == {"files": [[b"out/video", 6]]}
    assert ann.call("fetch", name | {"path": "out/video", "offset": 2, "size": 3})["data"] == b"ame"
    assert ann.call("fetch", name | {"path": "out/link/bob", "size": 32}) == {"data": b""}
    assert bob.call("fetch", name) == {"files": []}
    with refused("invalid", "relative path"):
        ann.call("fetch", name | {"path": "../lock"})


@pytest.mark.slow
def test_an_unused_project_is_removed_but_for_what_was_written(ann, home):
    transfer = Transfer({"code/a.py": b"a"})
    transfer.finish(ann)
    tree = tree_of(home, transfer)
    (tree / "log").write_bytes(b"kept")
    wait_until(lambda: not (tree / "code").exists(), 30)
    assert ann.call("fetch", {"name": transfer.name}) == {"files": [[b"log", 4]]}


def test_a_farm_without_allow_code_takes_no_project(start_farm, dial):
    peer = dial(start_farm("--env", "cartpole")).hello()
    for method in "ship", "fetch":
        with refused("unknown_env", "--allow-code"):
            peer.call(method, {"name": "0" * 32})
