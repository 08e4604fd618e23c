"""The trainer's own modules and data go to farms that cannot see them, and files come back."""

import json
import os
import resource
import sys
from pathlib import Path

import numpy as np
import pytest
from dialogue import make_key
from projects import FILES, REGISTER, Project, write_files

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("key") / "farm.key")


@pytest.fixture
def project(tmp_path, key):
    return Project(tmp_path / "project", key)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def farms(start_module_farm, key, cache):
    """They share one cache, as farms on one host do."""
    flags = "--allow-code", "--key-file", key, "--capacity", 2, "--cache-dir", cache
    return [start_module_farm(*flags) for _ in range(2)]


def folder_of(farm):
    return farm.address.replace(":", "_")


def test_a_package_runs_with_its_data_and_lazy_imports_and_its_files_come_home(project, farms):
    first, forked, fetched = project.run(
        farms,
        """
        envs = envfarm.FarmVectorEnv([make] * 4, **FARMS)
        show(envs.reset()[0], envs.step([0] * 4)[0])
        show(*envs.call("run", "self.importer_pid != os.getpid()"))
        envs.call("run", "os.makedirs('out/deep', exist_ok=True)")
        envs.call("run", "Path('out/deep/where.txt').write_text(str(self.importer_pid))")
        writers = dict(zip(envs.farms, envs.get_attr("importer_pid")))
        envs.close()
        show(writers, envs.fetch("out"), envs.fetch("nothing"))
        """,
    )
    assert first == [[7] * 4, [3] * 4]
    assert forked == [True] * 4
    writers, paths, nothing = fetched
    assert paths == sorted(f"out/{folder_of(farm)}/deep/where.txt" for farm in farms)
    for farm in farms:
        content = (project.folder / "out" / folder_of(farm) / "deep/where.txt").read_text()
        assert content == str(writers[farm.address])
    assert nothing == []
    assert project.log == ""


@slow
def test_a_batch_keeps_its_version_in_replacements_and_on_a_late_farm(project, farms):
    replayed, late, edited = project.run(
        farms,
        """
        first, second = FARMS["farms"]
        Path("list.json").write_text(json.dumps([first]))
        farmer = envfarm.Farmer("list.json", key_file=FARMS["key_file"])
        envs = envfarm.FarmVectorEnv([make] * 2, farms=farmer, on_fault="replay", envs_per_worker=2)
        envs.reset(seed=0)
        Path("rover/data/start.txt").write_text("8")
        Path("rover/data/map.txt").write_text("venus")
        Path("terrain.py").write_text("HEIGHT = 4")

        os.kill(envs.call("run", "os.getpid()")[0], signal.SIGKILL)
        show(envs.step([0, 0])[0], envs.reset()[0], envs.get_attr("map"))
        assert envs.fault_counts["replays"] == 2

        Path("list.json").write_text(json.dumps([first, second]))
        farmer.reload()
        farmer.drain(first)
        while envs.farms != (second, second):
            envs.reset()
        farmer.drain(first, undo=True)
        show(envs.step([0, 0])[0], envs.reset()[0], envs.get_attr("map"))

        newer = envfarm.FarmVectorEnv([make], farms=farmer)
        show(newer.reset()[0], newer.step([0])[0], newer.get_attr("map"), envs.reset()[0])
        """,
    )
    assert replayed == late == [[3, 3], [7, 7], ["mars", "mars"]]
    assert all("SIGKILL" in line for line in project.log.splitlines()), project.log
    assert edited == [[8], [4], ["venus"], [7, 7]]


@slow
def test_after_an_edit_only_that_file_is_sent(project, farms, cache):
    def stored():
        return {(each.stat().st_ino, each.read_bytes()) for each in cache.glob("*/files/*")}

    body = "show(*envfarm.FarmVectorEnv([make], **FARMS).reset()[0])"
    assert project.run(farms[:1], body) == [[7]]
    before = stored()
    project.write({"rover/data/start.txt": "912"})
    assert project.run(farms[:1], body) == [[912]]
    assert [content for _, content in stored() - before] == [b"912"]


@slow
def test_what_ship_names_is_found_by_relative_and_absolute_paths(project, farms, cache):
    project.write({"assets/a.txt": "moon", "notes.txt": "beside", "unnamed.txt": ""})
    project.write({"venus/__init__.py": REGISTER.replace("Rover-v0", "Venus-v0")})
    project.write({"venus/data/map.txt": "venus"})
    paths, maps, beside, unnamed, wrong, by_name = project.run(
        farms,
        """
        import functools
        import numpy as np
        import venus
        HERE, TABLE = Path(__file__).parent, np.zeros(100_000)

        def rover_of(path, table=None):
            return gym.make("Rover-v0", map_file=path)

        absolute = HERE / "assets/a.txt"
        factories = [
            lambda: rover_of("assets/a.txt"),
            lambda: rover_of(HERE / "assets" / "a.txt"),
            functools.partial(rover_of, absolute),
            functools.partial(rover_of, str(absolute), TABLE),
        ]
        with envfarm.FarmVectorEnv(factories, ship=["assets"], **FARMS) as envs:
            show(*envs.call("run", "os.path.abspath(self.map_file)"))
            show(*envs.get_attr("map"))
        FARMS["farms"].pop()
        beside = lambda: rover_of(Path(__file__).with_name("notes.txt"))
        with envfarm.FarmVectorEnv([beside, lambda: gym.make("Venus-v0")], **FARMS) as envs:
            show(*envs.get_attr("map"), *envs.get_attr("map_file"))
        show(refusal(envfarm.FarmVectorEnv, [lambda: rover_of("unnamed.txt")], **FARMS))
        show(refusal(envfarm.FarmVectorEnv, [make], ship=["asets"]))
        show(refusal(envfarm.Farmer(**FARMS).acquire, "Rover-v0", ship=["assets"]))
        """,
    )
    assert all(Path(path).is_relative_to(cache) for path in [*paths, *beside[2:]])
    assert (maps, beside[:2]) == (["moon"] * 4, ["beside", "venus"])
    assert 'pass ship=["unnamed.txt"]' in unnamed[0]
    assert "'asets', which is neither" in wrong[0]
    assert "ship is for factories" in by_name[0]


@slow
def test_single_envs_travel_and_their_snapshots_fit_every_copy(project, farms):
    (blocking, clones, awaited) = project.run(
        farms,
        """
        import asyncio
        import envfarm.aio

        with envfarm.Farmer.local() as local, local.acquire(make, snapshots=True) as env:
            env.reset(seed=0)
            env.step(1)
            snapshot = env.snapshot()

        with envfarm.Farmer(**FARMS) as farmer, farmer.acquire(make, snapshots=True) as env:
            env.restore(snapshot)
            Path("terrain.py").write_text("HEIGHT = 4")
            show(env.step(0)[0])
            (forked,) = env.clone(1)
            restored = env.clone(2)
            restored[0].call("run", "Path('clone.txt').write_text('')")
            show([each.step(0)[0] for each in [forked, *restored]], restored[0].fetch("clone.txt"))

        async def main():
            async with envfarm.aio.Farmer(**FARMS) as farmer, farmer.acquire(make) as env:
                await env.reset()
                await env.call("run", "Path('log.txt').write_text('awaited')")
                (path,) = await env.fetch("log.txt", "home")
                show((await env.step(0))[0], path.parts[0], path.read_text())

        asyncio.run(main())
        """,
    )
    assert blocking == [3]
    assert clones[0] == [3, 3, 3] and len(clones[1]) == 1
    assert awaited == [4, "home", "awaited"]


@slow
def test_the_sb3_front_ships_and_shows_what_its_own_envs_print(project, farms):
    ((observations, fetched),) = project.run(
        farms,
        """
        from envfarm.sb3 import FarmVecEnv

        other = envfarm.FarmVectorEnv([make], **FARMS)
        venv = FarmVecEnv([make], show_output=True, **FARMS)
        other.call("run", "print('from another batch')")
        venv.env_method("run", "print('wheel stuck \\\\x1b[2J')")
        venv.env_method("run", "Path('a.csv').write_text('')")
        observations = venv.reset()
        venv.close()
        show(observations, venv.fetch("a.csv"))
        """,
    )
    assert observations == [7] and len(fetched) == 1
    assert project.log.count("] wheel stuck") == 1
    assert any(f"[{farm.address} pid " in project.log for farm in farms)
    assert "another batch" not in project.log and "\x1b" not in project.log


def library(name, version, source=""):
    """The files of an installed distribution."""
    return {f"{name}.py": source, f"{name}-{version}.dist-info/RECORD": f"{name}.py,,\n"}


@slow
def test_a_farms_other_copies_and_missing_libraries_are_named(project, start_farm, key, tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    write_files(theirs, FILES | {"rover/data/start.txt": "1"} | library("gears", "1.0"))
    write_files(ours, library("gears", "2.0") | library("wheels", "3.1+cpu"))
    project.write({"terrain.py": FILES["terrain.py"], "stuck.py": "import wheels\ndef make(): 0"})
    farm = start_farm("--allow-code", "--key-file", key, "--capacity", 2, cwd=theirs)
    own, named, missing = project.run(
        [farm],
        """
        import gears, stuck

        with envfarm.FarmVectorEnv([lambda: gears and make()] * 2, **FARMS) as envs:
            show(*envs.reset()[0])
        with envfarm.make_vec("Rover-v0", ship=["rover"], **FARMS) as envs:
            show(*envs.reset()[0])
        show(refusal(envfarm.FarmVectorEnv, [stuck.make], **FARMS))
        """,
        env={"PYTHONPATH": os.pathsep.join([str(ours), os.environ.get("PYTHONPATH", "")])},
    )
    assert (own, named) == ([1, 1], [7])
    (copy,) = [line for line in project.log.splitlines() if "own copy" in line]
    for part in farm.address, str(theirs / "rover/data/start.txt"), 'ship=["rover"]':
        assert part in copy
    (version,) = [line for line in project.log.splitlines() if "gears 1.0" in line]
    assert farm.address in version and "pip install gears==2.0" in version
    assert farm.address in missing[0]
    assert f"{sys.executable} -m pip install wheels==3.1" in missing[0]


@slow
def test_a_confined_env_reads_the_project_and_cannot_change_it(project, start_farm, key):
    project.write({"assets/a.txt": "moon"})
    (project.folder / "out/videos").mkdir(parents=True)
    flags = "--confine", "--memory-limit", "1000T"  # Sanitizers reserve that much.
    farm = start_farm("--allow-code", "--key-file", key, *flags)
    read, written, fetched = project.run(
        [farm],
        """
        def factory(videos="out/videos"):
            Path(videos, "a.mp4").write_text("")
            return make()

        env = envfarm.Farmer(**FARMS).acquire(factory, ship=["assets"])
        asset = env.call("run", "Path('assets/a.txt').read_text()")
        show(env.reset()[0], env.step(0)[0], env.get_attr("map"), asset)
        paths = "__file__", "__file__ + '.new'", "'assets/a.txt'", "'assets/new'"
        show(*(refusal(env.call, "run", f"open({path}, 'a')") for path in paths))
        show(refusal(env.fetch, "out"))
        """,
    )
    assert read == [7, 3, "mars", "moon"]
    assert all("Permission denied" in each for each in written)
    assert "--confine" in fetched[0]


@slow
def test_a_farm_without_room_says_so_and_is_passed_over(project, farms, start_farm, key, tmp_path):
    cache = tmp_path / "small"
    flags = "--allow-code", "--key-file", key, "--cache-dir", cache, "--cache-size", "3M"
    full = start_farm(*flags)
    resource.prlimit(full.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    bytes_of = np.random.default_rng(0).bytes
    project.write({"large/a.bin": bytes_of(2 << 20), "huge/b.bin": bytes_of(4 << 20)})
    no_room, too_large, served = project.run(
        [full, farms[0]],
        """
        alone = FARMS | {"farms": FARMS["farms"][:1]}
        show(refusal(envfarm.FarmVectorEnv, [make], ship=["large"], **alone))
        show(refusal(envfarm.FarmVectorEnv, [make], ship=["huge"], **alone))
        show(*envfarm.FarmVectorEnv([make] * 2, ship=["large"], **FARMS).farms)
        """,
    )
    assert full.address in no_room[0] and "--cache-dir" in no_room[0]
    assert "--cache-size" in too_large[0] and "huge/b.bin" in too_large[0]
    assert served == [farms[0].address] * 2
    assert full.stop() == 0
    assert all(each.stat().st_size < 1 << 19 for each in cache.rglob("*"))


@slow
@pytest.mark.parametrize("flags", [(), ("--cache-size", "0")])
def test_a_farm_without_a_cache_runs_its_own_files(project, start_farm, key, tmp_path, flags):
    theirs = tmp_path / "theirs"
    write_files(theirs, FILES | {"level.txt": "moon"})
    # Not even root can make a folder in /dev/null.
    home = {} if flags else {"HOME": "/dev/null", "XDG_CACHE_HOME": ""}
    farm = start_farm("--allow-code", "--key-file", key, *flags, env=home, cwd=theirs)
    ran, refusals = project.run(
        [farm],
        """
        envs = envfarm.FarmVectorEnv([lambda: gym.make("Rover-v0", map_file="level.txt")], **FARMS)
        show(envs.reset()[0], envs.get_attr("map"))
        envs.close()
        try:
            envs.fetch("videos")
        except envfarm.Unavailable as error:
            assert error.__context__ is None
            show(str(error), refusal(envfarm.FarmVectorEnv, [make], ship=["rover"], **FARMS))
        """,
    )
    assert ran == [[7], ["moon"]]
    assert "uses its own copies" in project.log
    assert all("--cache-dir" in each for each in [*refusals, project.log])


@slow
def test_a_file_in_the_farms_directory_is_never_missed_silently(project, start_farm, key, tmp_path):
    theirs = tmp_path / "theirs"
    write_files(theirs, {"tuning.json": "", "level1.txt": "5", "unnamed.txt": ""} | FILES)
    farm = start_farm("--allow-code", "--key-file", key, "--capacity", 2, cwd=theirs)
    errors, found = project.run(
        [farm],
        """
        def tuned():
            return gym.make("Rover-v0", map_file=os.path.exists("tuning.json") and "tuning.json")

        reads = "open('level%d.txt' % 1).read()", "__import__('numpy').loadtxt('level%d.txt' % 1)"
        with envfarm.FarmVectorEnv([tuned], **FARMS) as envs:
            show(*(refusal(envs.call, "run", each) for each in reads))
        with envfarm.FarmVectorEnv([tuned], ship=False, **FARMS) as envs:
            show(*envs.get_attr("map_file"), *envs.call("run", reads[0]))
        """,
    )
    assert all(str(theirs) in each and "ship=False" in each for each in errors)
    (warning,) = project.log.splitlines()
    assert "tuning.json" in warning and "ship=False" in warning and farm.address in warning
    assert found == ["tuning.json", "5"]


@slow
def test_a_strict_editable_install_travels_and_knows_its_version(project, farms, tmp_path):
    """The files are laid out as by `pip install -e . --config-settings editable_mode=strict`."""
    source = "from importlib.metadata import version\nVERSION = version('crawler-sim')"
    project.write({"src/crawler/__init__.py": source, ".gitignore": "build"})
    project.git("init")
    links = project.folder / "build/__editable__.crawler_sim-1.2-py3-none-any"
    (links / "crawler").mkdir(parents=True)
    (links / "crawler/__init__.py").symlink_to(project.folder / "src/crawler/__init__.py")
    origin = {"dir_info": {"editable": True}, "url": project.folder.as_uri()}
    metadata = {
        "METADATA": "Name: crawler-sim\nVersion: 1.2",
        "direct_url.json": json.dumps(origin),
    }
    write_files(tmp_path / "site-packages/crawler_sim-1.2.dist-info", metadata)
    shown = project.run(
        farms,
        f"""
        sys.path += [{str(tmp_path / "site-packages")!r}, {str(links)!r}]
        import crawler

        with envfarm.FarmVectorEnv([lambda: crawler and make()], **FARMS) as envs:
            show(*envs.call("run", "__import__('crawler').VERSION"))
        """,
    )
    assert shown == [["1.2"]]


def test_a_game_is_shipped_like_any_env(project, farms):
    project.write({"skirmish.py": (Path(__file__).parents[1] / "envs/games.py").read_text()})
    (ours, theirs), (fetched,) = project.run(
        farms,
        """
        from envfarm.pettingzoo import FarmParallelVectorEnv
        from skirmish import Skirmish

        with FarmParallelVectorEnv([Skirmish] * 3, **FARMS) as games:
            show(games.reset(seed=0)[0]["archer_0"][2], Skirmish().reset(seed=2)[0]["archer_0"])
        with envfarm.Farmer(FARMS["farms"], key_file=FARMS["key_file"]) as farmer:
            with farmer.acquire(Skirmish) as game:
                show(game.clone(1)[0].fetch("nothing"))
        """,
    )
    assert ours == theirs and fetched == []
