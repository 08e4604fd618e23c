"""What `make wheel` made: its tag, its contents, and the systems that it runs on."""

import platform
import re
import shutil
import zipfile

import pytest
from places import TOOLCHAIN, VERSION, defined_symbols, dynamic_entries, refusal, run

TAG = f"manylinux_2_28_{platform.machine()}"
GLIBC = re.compile(r"lib(c|m|dl|pthread|rt)\.so\.\d|ld-linux-.*")
# Asks for no algorithms at all, so an OpenSSL that heeds it can make no key and no connection.
CRIPPLING_CONFIG = """\
openssl_conf = settings
[settings]
providers = providers
[providers]
null = null
[null]
activate = 1
"""


@pytest.fixture(scope="module")
def tree(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def binaries(tree):
    files = [path for path in tree.rglob("*") if path.is_file()]
    found = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    ours = {"farm", "farmer", "farm-worker", "_client.abi3.so", "_host.abi3.so"}
    assert ours < {path.name for path in found}
    return found


def test_auditwheel_agrees_with_the_tag(wheel):
    assert wheel.name == f"envfarm-{VERSION}-cp311-abi3-{TAG}.whl"
    verdict = " ".join(run(TOOLCHAIN / "bin/auditwheel", "show", wheel).split())
    minor = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_', verdict)
    assert minor, verdict
    assert int(minor[1]) <= 28


def test_no_binary_needs_a_symbol_of_a_later_glibc(binaries):
    for path in binaries:
        versions = re.findall(r"Name: GLIBC_(\S+)", run("readelf", "--version-info", path))
        assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 28), path


def test_every_library_is_bundled_or_part_of_glibc(tree, binaries):
    bundled = {path.name for path in tree.glob("envfarm.libs/*")}
    for path in binaries:
        outside = set(dynamic_entries(path, "NEEDED")) - bundled
        assert all(map(GLIBC.fullmatch, outside)), (path, outside)
        for search in dynamic_entries(path, "RPATH|RUNPATH"):
            assert all(folder.startswith("$ORIGIN") for folder in search.split(":")), path


def test_each_library_has_its_licence(tree):
    bundled = {re.match(r"lib([a-z0-9]+)", path.name)[1] for path in tree.glob("envfarm.libs/*")}
    for name in bundled | {"openssl", "msgpack"}:
        files = tree.glob(f"*.dist-info/licenses/*{name}*/**/LICENSE*")
        assert any("copyright" in path.read_text().lower() for path in files), name


def test_it_runs_on_a_newer_python_with_only_glibc_2_28_and_no_compiler(on_old_system):
    facts = on_old_system.job("main_job.py")
    assert facts["libc"] == "glibc 2.28"
    assert facts["python"] == [3, 14]


@pytest.mark.parametrize("name", ["_client", "_host"])
def test_an_extension_shares_no_openssl_symbol_with_the_process(tree, name):
    path = tree / f"envfarm/{name}.abi3.so"
    assert defined_symbols(path, "--dynamic") == {f"PyInit_{name}"}
    assert not re.findall(r" (?:SSL|EVP|OPENSSL|CRYPTO)_\w+", run("nm", "--dynamic", path))


@pytest.mark.parametrize("order", [("ssl", "envfarm"), ("envfarm", "ssl")], ids="-".join)
@pytest.mark.parametrize("place", ["from_wheel", "on_old_system"])
def test_keyed_connections_work_beside_pythons_own_openssl(request, place, order):
    venv = request.getfixturevalue(place)
    assert len(venv.job("two_openssls.py", *order)) == 1


def test_its_openssl_reads_no_configuration(from_wheel, from_sdist, tmp_path):
    config = tmp_path / "openssl.cnf"
    config.write_text(CRIPPLING_CONFIG)
    refusal(from_sdist.bin / "farm", "keygen", tmp_path / "key", OPENSSL_CONF=str(config))
    from_wheel.job("main_job.py", OPENSSL_CONF=str(config))


def test_make_wheel_says_what_it_needs_if_there_is_no_conda(checkout, tmp_path):
    for tool in "make", "sed", "find", "uname":
        (tmp_path / tool).symlink_to(shutil.which(tool))
    output = refusal("make", "wheel", cwd=checkout, PATH=str(tmp_path))
    assert "put micromamba, mamba or conda on PATH" in output
