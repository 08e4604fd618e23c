"""Each build and installation is made once, and shared by the tests that look at it."""

import platform
import shutil
import sys
import tomllib

import pytest
from places import NEWER_PYTHON, ROOT, SYSROOT, TOOLCHAIN, Venv, make, run, sandbox


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """A repository of the files as they are now, committed or not, with nothing built."""
    copy = tmp_path_factory.mktemp("source") / "a checkout"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], ["commit", "--message", "Copy"]:
        run(*git, *command, cwd=copy, GIT_CONFIG_GLOBAL="/dev/null")
    return copy


@pytest.fixture(scope="session")
def project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


@pytest.fixture(scope="session")
def wheelhouse(tmp_path_factory, project):
    """What envfarm needs to build and to run, fetched once."""
    folder = tmp_path_factory.mktemp("wheelhouse")
    download = "-m", "pip", "download", "--only-binary", ":all:", "--dest", folder
    to_run, to_build = project["project"]["dependencies"], project["build-system"]["requires"]
    run(sys.executable, *download, *to_run, *to_build)
    old_systems = [f"--platform=manylinux_2_{minor}_{platform.machine()}" for minor in (17, 27, 28)]
    run(NEWER_PYTHON / "bin/python", *download, *old_systems, *to_run)
    return folder


@pytest.fixture(scope="session")
def wheel():
    [path] = ROOT.glob("dist/envfarm-*.whl")
    return path


@pytest.fixture(scope="session")
def builder(tmp_path_factory, wheelhouse, project):
    """A venv with what a build needs, and without envfarm."""
    venv = Venv(tmp_path_factory.mktemp("builder"), wheelhouse)
    venv.run(*venv.pip_install(*project["build-system"]["requires"]))
    return venv


@pytest.fixture(scope="session")
def sdist(tmp_path_factory, checkout, builder):
    """Made from a checkout that has been built in, and worked in."""
    folder = tmp_path_factory.mktemp("sdist")
    used = shutil.copytree(checkout, folder / "used", ignore=shutil.ignore_patterns("build"))
    left_behind = ["build/obj/farm/main.o", "dist/old.whl", "python/envfarm/_client.abi3.so"]
    left_behind += ["python/envfarm/bin/farm", "python/envfarm/__pycache__/sb3.pyc"]
    for name in [*left_behind, "lab.key", "examples/lab.key", "slurm-1.out"]:
        (used / name).parent.mkdir(parents=True, exist_ok=True)
        (used / name).write_text("left behind")
    run(builder.bin / "hatchling", "build", "--target", "sdist", "--directory", folder, cwd=used)
    [path] = folder.glob("*.tar.gz")
    return path


def installed(folder, wheelhouse, what, **variables):
    venv = Venv(folder, wheelhouse)
    venv.run(*venv.pip_install(what), **variables)
    return venv


@pytest.fixture(scope="session")
def from_wheel(tmp_path_factory, wheelhouse, wheel):
    return installed(tmp_path_factory.mktemp("with a space"), wheelhouse, wheel)


@pytest.fixture(scope="session")
def from_sdist(tmp_path_factory, wheelhouse, sdist):
    folder = tmp_path_factory.mktemp("from-sdist")
    return installed(folder, wheelhouse, sdist, CC="gcc", CFLAGS="-O0 -Werror")


@pytest.fixture(scope="session")
def from_git(tmp_path_factory, wheelhouse, checkout):
    folder = tmp_path_factory.mktemp("from-git")
    url = f"git+{checkout.as_uri()}"
    return installed(folder, wheelhouse, url, CC="clang", CFLAGS="-O0 -Werror")


@pytest.fixture(scope="session")
def on_old_system(tmp_path_factory, wheelhouse, wheel):
    """The wheel, where there is only the oldest glibc and a newer Python: not even a shell."""
    folder = tmp_path_factory.mktemp("old-system")
    mounts = ["--ro-bind", SYSROOT / "lib64", "/lib64", "--symlink", "lib64", "/lib"]
    mounts += ["--tmpfs", "/tmp", "--bind", folder, folder]
    for path in NEWER_PYTHON, wheelhouse, wheel:
        mounts += ["--ro-bind", path, path]
    venv = Venv(folder, wheelhouse, NEWER_PYTHON / "bin/python", within=sandbox(*mounts))
    venv.run(*venv.pip_install(wheel))
    return venv


@pytest.fixture(scope="session")
def gcc_build(checkout):
    """Return a function that runs make on a build by gcc, with the system's libraries."""
    flags = "BUILD=build/gcc", "CC=gcc", "CFLAGS=-O0", "WERROR=-Werror"
    return lambda *arguments: make(checkout, *flags, *arguments)


@pytest.fixture(scope="session")
def prefix(tmp_path_factory, gcc_build):
    """Staged and then moved into place, as a package is."""
    folder = tmp_path_factory.mktemp("prefix")
    prefix, stage = folder / "R&D's tools #1", folder / "a stage"
    gcc_build("install", f"PREFIX={prefix}", f"DESTDIR={stage}")
    assert not prefix.exists()
    (stage / prefix.relative_to("/")).rename(prefix)
    assert not [path for path in stage.rglob("*") if not path.is_dir()]
    return prefix


@pytest.fixture(scope="session")
def msgpack_6_prefix(tmp_path_factory, checkout):
    """Installed from a build by clang, with the toolchain's libraries."""
    prefix = tmp_path_factory.mktemp("msgpack-6")
    flags = "BUILD=build/clang", "CC=clang", "CFLAGS=-O0", "WERROR=-Werror"
    flags += (f"LDFLAGS=-Wl,-rpath,{TOOLCHAIN}/lib",)
    search = str(TOOLCHAIN / "lib/pkgconfig")
    make(checkout, *flags, "install", f"PREFIX={prefix}", PKG_CONFIG_LIBDIR=search)
    return prefix
