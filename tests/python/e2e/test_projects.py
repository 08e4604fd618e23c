"""The trainer's own modules and data go to farms that cannot see them, and files come back."""

import pytest
from projects import Project, make_key

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def key(tmp_path_factory):
    return make_key(tmp_path_factory.mktemp("key") / "farm.key")


@pytest.fixture
def project(tmp_path, key):
    return Project(tmp_path / "project", key)


@pytest.fixture(scope="module")
def farms(start_module_farm, key):
    """They share one cache, as farms on one host do."""
    flags = "--allow-code", "--key-file", key, "--capacity", 2
    return [start_module_farm(*flags) for _ in range(2)]


def folder_of(farm):
    return farm.address.replace(":", "_")


def test_a_package_runs_with_its_data_and_lazy_imports_and_its_files_come_home(project, farms):
    first, forked, fetched = project.run(
        farms,
        """
        envs = envfarm.FarmVectorEnv([make] * 4, **FARMS)
        show(envs.reset()[0], envs.step([0] * 4)[0])
        show(*envs.call("run", "self.imported_by != os.getpid()"))
        envs.call("run", "os.makedirs('out/deep', exist_ok=True)")
        envs.call("run", "Path('out/deep/where.txt').write_text(str(self.imported_by))")
        writers = dict(zip(envs.farms, envs.get_attr("imported_by")))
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
