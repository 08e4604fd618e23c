"""Each rule of --confine: what an env can do on an ordinary farm, and cannot on a confined one.

Every target is a file, listener or process that the test has made. Sanitizers reserve more memory
than the limit allows, so these tests are among the slow ones.
"""

import contextlib
import errno
import json
import os
import platform
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import types
import uuid
from pathlib import Path

import pytest
from envs.shell import Shell
from support import TESTS, built_path, built_plugin, built_program, wait_until

import envfarm

pytestmark = pytest.mark.slow

DENIED = "PermissionError"
SECRET = "hunter2"
IO_URING_SETUP = 425
LANDLOCK_CREATE_RULESET = 444
PR_SET_PTRACER = 0x59616D61
SECCOMP = {"x86_64": 317, "aarch64": 277}


def make_key(path):
    subprocess.run([built_program("farm"), "keygen", path], check=True, capture_output=True)


def read(path):
    return f"len(open({str(path)!r}, 'rb').read()) > 0"


def output_of(*command):
    return f"import subprocess, sys\nsubprocess.check_output({command!r}, text=True).strip()"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A working folder in which the farm's own files lie among the code."""
    folder = tmp_path_factory.mktemp("project")
    for name in "game", "loose", "data", "results":
        (folder / name).mkdir()
    shutil.copy(TESTS / "envs/shell.py", folder / "game/__init__.py")
    for name in "late.py", "game/late.py", "loose/late.py":
        (folder / name).write_text("VALUE = 7\n")
    for name in ".env", "game/level.txt", "data/rows.csv", "loose/diary.txt":
        (folder / name).write_text(SECRET)
    (folder / "farmlist.json").write_text("[]")
    make_key(folder / "game/lab.key")
    (folder / "game/farm.json").write_text(
        json.dumps({"factory": {"shell": "game:Shell"}, "key_file": "lab.key", "capacity": 8})
    )
    return folder


def farm_script(folder, prefix):
    """A program that runs `farm` after these words of the shell's."""
    script = folder / "farm"
    script.write_text(f'#!/bin/sh\nexec {prefix} {shlex.quote(built_program("farm"))} "$@"\n')
    script.chmod(0o755)
    return str(script)


@pytest.fixture
def unprivileged(tmp_path):
    """A `farm` that has none of root's capabilities, even if the tests have them."""
    dropping = "setpriv --bounding-set=-all --inh-caps=-all" if os.geteuid() == 0 else ""
    return farm_script(tmp_path, dropping)


def open_farm(start, project, *flags, env=None, program=None):
    variables = {"API_TOKEN": SECRET, **(env or {})}
    farm = start("--config", "game/farm.json", *flags, cwd=project, env=variables, program=program)
    farm.farmer = envfarm.Farmer([farm.address], key_file=project / "game/lab.key")
    return farm


def run_on(farm, code):
    with farm.farmer.acquire("shell") as env:
        return env.call("run", code)


@pytest.fixture(scope="module")
def farms(start_module_farm, project, tmp_path_factory):
    """The scratch folders of `allowing` lie within what it may read."""
    allowances = ["--allow-read", project.parent, "--allow-write", "results", "--allow-network"]
    allowances += ["--allow-env", "API_TOKEN", "--memory-limit", "0"]
    flags = {
        "free": [],
        "confined": ["--confine", "--memory-limit", "512M"],
        "executed": ["--confine", "--memory-limit", "512M", "--start-method", "exec"],
        "allowing": ["--confine", *allowances],
    }
    env = {"TMPDIR": str(tmp_path_factory.mktemp("tmp"))}
    farms = {name: open_farm(start_module_farm, project, *flags[name], env=env) for name in flags}
    yield types.SimpleNamespace(**farms)
    for farm in farms.values():
        farm.farmer.close()


@pytest.fixture(scope="module")
def envs(farms):
    """A lease on each farm, for the tests that leave it as it was."""
    return types.SimpleNamespace(
        **{name: farm.farmer.acquire("shell") for name, farm in vars(farms).items()}
    )


@pytest.fixture
def only_unconfined(envs):
    def check(code, result=True, refusal=DENIED):
        assert envs.confined.call("run", code) == refusal
        assert envs.executed.call("run", code) == refusal
        assert envs.free.call("run", code) == result

    return check


@pytest.fixture
def bystander():
    with subprocess.Popen(["cat", "-", SECRET], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


# ---- Files


@pytest.mark.parametrize("name", ["game/lab.key", "game/farm.json", "farmlist.json"])
def test_the_farms_own_files_cannot_be_read_even_in_an_allowed_folder(
    only_unconfined, envs, project, name
):
    only_unconfined(read(project / name))
    assert envs.allowing.call("run", read(project / name)) == DENIED


@pytest.mark.parametrize("name", [".env", "data/rows.csv", "loose/diary.txt"])
def test_other_files_beside_the_code_can_be_read_only_if_allowed(
    only_unconfined, envs, project, name
):
    only_unconfined(read(project / name))
    assert envs.allowing.call("run", read(project / name)) is True


def test_a_link_or_a_subprocess_gets_no_further(only_unconfined, project):
    link = "os.path.join(tempfile.mkdtemp(), 'link')"
    only_unconfined(
        f"os.symlink({str(project / '.env')!r}, link := {link})\nopen(link).read()", SECRET
    )
    only_unconfined(output_of("cat", str(project / ".env")), SECRET, "CalledProcessError")


def test_a_program_outside_can_be_run_only_if_allowed(only_unconfined, envs, project):
    code = output_of(shutil.copy(shutil.which("echo"), project / "data"), "7")
    only_unconfined(code, "7")
    assert envs.allowing.call("run", code) == "7"


def test_the_registry_and_the_files_that_variables_name_cannot_be_read(
    start_farm, only_unconfined, project, tmp_path, monkeypatch
):
    make_key(key := tmp_path / "trainer.key")
    (tmp_path / "registry").mkdir()
    farm_list, entry, notes = (tmp_path / name for name in ("list", "registry/notes", "notes"))
    for path in farm_list, entry, notes:
        path.write_text("[]")
    monkeypatch.setenv("ENVFARM_KEY_FILE", str(key))
    monkeypatch.setenv("ENVFARM_LIST", str(farm_list))
    variables = {"ENVFARM_KEY_FILE": str(key), "ENVFARM_LIST": str(farm_list)}
    flags = "--confine", "--allow-read", tmp_path, "--register", entry.parent
    attempts = [read(path) for path in (notes, key, farm_list, entry)]
    for code in attempts:
        only_unconfined(code)
    with open_farm(start_farm, project, *flags, env=variables).farmer as farmer:
        env = farmer.acquire("shell")
        assert [env.call("run", code) for code in attempts] == [True, DENIED, DENIED, DENIED]
    with envfarm.Farmer.local(1, confine=True, allow_read=tmp_path) as farmer:
        env = farmer.acquire(Shell)
        assert [env.call("run", code) for code in attempts] == [True, DENIED, DENIED, True]


def test_a_key_that_is_replaced_or_added_stays_unreadable(start_farm, project, tmp_path):
    config = tmp_path / "farm.json"
    first, second = tmp_path / "first.key", tmp_path / "second.key"
    settings = {"factory": {"shell": "game:Shell"}, "confine": True, "allow_read": ["."]}
    make_key(first)
    (tmp_path / "notes").write_text("notes")
    config.write_text(json.dumps({**settings, "key_file": ["first.key"]}))
    farm = start_farm("--config", config, "--capacity", "2", cwd=project)
    make_key(second)
    config.write_text(json.dumps({**settings, "key_file": ["first.key", "second.key"]}))
    farm.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "keys reloaded: 2" in farm.log)
    with envfarm.Farmer([farm.address], key_file=second) as farmer, farmer.acquire("shell") as env:
        make_key(tmp_path / "new.key")
        (tmp_path / "new.key").rename(first)
        assert env.call("run", read(tmp_path / "notes")) is True
        assert [env.call("run", read(path)) for path in (first, second, config)] == [DENIED] * 3


@pytest.mark.parametrize(
    "change",
    [
        "open(path, 'a').close()",
        "open(path + '.new', 'w').close()",
        "os.truncate(path, 0)",
        "os.rename(path, path + '.old')",
        "os.remove(path)",
    ],
)
def test_nothing_outside_can_be_changed(only_unconfined, envs, project, change):
    def attempt(folder):
        path = project / folder / uuid.uuid4().hex
        path.write_text("kept")
        return f"path = {str(path)!r}\n{change}"

    only_unconfined(attempt("game"), None)
    assert envs.allowing.call("run", attempt("data")) == DENIED
    assert envs.allowing.call("run", attempt("results")) is None


def test_other_processes_show_nothing_in_proc(only_unconfined, bystander):
    for name in "cmdline", "environ":
        only_unconfined(read(f"/proc/{bystander.pid}/{name}"))


def test_allowances_bring_back_process_pools_and_proc(start_farm, only_unconfined, project):
    pool = "import multiprocessing\nwith multiprocessing.Pool(1) as p: n = p.apply(abs, [-7])\nn"
    child = output_of("head", "-c5", "/proc/self/status")
    only_unconfined(pool, 7)
    only_unconfined(child, "Name:", "CalledProcessError")
    flags = "--confine", "--allow-write", "/dev/shm", "--allow-read", "/proc"
    farm = open_farm(start_farm, project, *flags)
    with farm.farmer:
        assert [run_on(farm, code) for code in (pool, child)] == [7, "Name:"]


def test_the_farms_variables_are_kept_back_unless_allowed(only_unconfined, envs):
    only_unconfined("os.environ['API_TOKEN']", SECRET, "KeyError")
    only_unconfined(f"b'{SECRET}' in open('/proc/self/environ', 'rb').read()", True, False)
    assert envs.allowing.call("run", "os.environ['API_TOKEN']") == SECRET


def test_a_worker_holds_no_descriptor_of_a_file(envs):
    code = "[os.path.realpath(entry) for entry in os.scandir('/proc/self/fd')]"
    for env in envs.confined, envs.executed:
        paths = env.call("run", code)
        assert "/dev/null" in paths
        assert all(path.startswith(("/proc/", "/dev/null", "/memfd:")) for path in paths)


def test_a_worker_inherits_no_file_that_its_farm_has_open(start_farm, project, tmp_path):
    program = farm_script(tmp_path, "9< game/lab.key")
    farm = open_farm(start_farm, project, "--confine", program=program)
    assert os.readlink(f"/proc/{farm.pid}/fd/9").endswith("lab.key")
    with farm.farmer:
        paths = run_on(farm, "[os.path.realpath(entry) for entry in os.scandir('/proc/self/fd')]")
        assert run_on(farm, read(f"/proc/{farm.pid}/fd/9")) == DENIED
    assert "/dev/null" in paths
    assert all(path.startswith(("/proc/", "/dev/null", "/memfd:")) for path in paths)


# ---- Scratch folders


def test_the_scratch_folder_is_the_working_temporary_and_home_folder(envs):
    code = "[os.getcwd(), tempfile.gettempdir(), os.path.expanduser('~')]"
    for env in envs.confined, envs.executed:
        (scratch,) = set(env.call("run", code))
        assert env.call("run", output_of("sh", "-c", "echo $TMPDIR")) == scratch
        env.call("run", "open('mine', 'w').write('text')")
        assert Path(scratch, "mine").read_text() == "text"


def test_one_lease_cannot_read_the_files_of_another(farms):
    for farm, expected in (farms.free, True), (farms.confined, DENIED), (farms.allowing, DENIED):
        with farm.farmer.acquire("shell") as env:
            path = env.call("run", "fd, path = tempfile.mkstemp()\nos.write(fd, b'mine')\npath")
            assert run_on(farm, read(path)) == expected
            folders = os.path.dirname(os.path.dirname(path))
            assert run_on(farm, f"len(os.listdir({folders!r})) > 0") == expected


def litter(env, outside):
    """Fill the scratch folder with what is awkward to remove, and return its path."""
    (outside / "kept").write_text("kept")
    code = f"""
top = os.getcwd()
os.symlink({str(outside)!r}, 'link')
for _ in range(60):
    os.mkdir('d' * 100)
    os.chdir('d' * 100)
    open('file', 'w').close()
os.chmod('.', 0)
os.chmod(top, 0)
top"""
    scratch = Path(env.call("run", code))
    assert scratch.is_dir()
    return scratch


@pytest.mark.parametrize("ending", ["release", "kill"])
def test_the_scratch_folder_goes_with_its_worker(farms, tmp_path, ending):
    with farms.confined.farmer.acquire("shell") as env:
        pid = env.call("run", "os.getpid()")
        scratch = litter(env, tmp_path)
        if ending == "kill":
            os.kill(pid, signal.SIGKILL)
        else:
            env.close()
        wait_until(lambda: not scratch.exists())
    assert (tmp_path / "kept").exists()


def cleaner_of(farm):
    children = Path(f"/proc/{farm.pid}/task/{farm.pid}/children").read_text().split()
    (pid,) = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "farm-cleaner\n"]
    return int(pid)


@pytest.mark.parametrize("ending", ["stop", "kill", "kill both"])
def test_the_scratch_folders_go_with_their_farm(
    start_farm, project, unprivileged, tmp_path, ending
):
    (temporary := tmp_path / "tmp").mkdir()
    variables = {"TMPDIR": str(temporary)}
    farm = open_farm(start_farm, project, "--confine", env=variables, program=unprivileged)
    with farm.farmer:
        assert run_on(farm, read(project / "game/lab.key")) == DENIED
        env = farm.farmer.acquire("shell")  # A handle that is dropped gives up its folder.
        scratch = litter(env, tmp_path)
        start_farm("--env", "cartpole", "--confine", env=variables).stop()
        assert scratch.exists()
        if ending == "kill both":
            cleaner = cleaner_of(farm)
            farm.process.send_signal(signal.SIGSTOP)
            os.kill(cleaner, signal.SIGKILL)
            farm.kill()
            wait_until(lambda: not farm.descendants())
            assert scratch.exists()
            start_farm("--env", "cartpole", "--confine", env=variables).stop()
        else:
            getattr(farm, ending)()
        wait_until(lambda: not any(temporary.iterdir()))


def test_the_farm_serves_on_while_removal_is_held_up_and_replaces_its_cleaner(farms):
    farm = farms.confined
    cleaner = cleaner_of(farm)
    os.kill(cleaner, signal.SIGSTOP)
    try:
        folders = [Path(run_on(farm, "os.getcwd()")) for _ in range(12)]
        assert all(folder.exists() for folder in folders)
    finally:
        os.kill(cleaner, signal.SIGCONT)
    wait_until(lambda: not any(folder.exists() for folder in folders))
    os.kill(cleaner, signal.SIGKILL)
    scratch = Path(run_on(farm, "os.getcwd()"))
    wait_until(lambda: not scratch.exists())


def test_leases_never_share_a_worker(farms, project):
    with pytest.raises(ValueError, match=r"reuse=True .* confines"):
        farms.confined.farmer.acquire("shell", reuse=True)
    with pytest.raises(ValueError, match=r"envs_per_worker above 1 .* confines"):
        envfarm.make_vec("shell", 2, farms=farms.confined.farmer, envs_per_worker=2)
    vector = envfarm.make_vec("shell", 6, farms=farms.confined.farmer, envs_per_worker="auto")
    assert len(set(vector.call("run", "os.getcwd()"))) == 6
    vector.close()


# ---- Sockets, signals and memory


@pytest.fixture(params=["tcp", "udp", "path", "abstract"])
def connecting(request):
    """Code that connects to a socket of this test's."""
    with tempfile.TemporaryDirectory() as folder:
        family, kind, address = {
            "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "path": (socket.AF_UNIX, socket.SOCK_STREAM, f"{folder}/socket"),
            "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{folder}"),
        }[request.param]
        with socket.socket(family, kind) as listener:
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            yield (
                f"import socket\nours = socket.socket({family.value}, {kind.value})\n"
                f"ours.connect({listener.getsockname()!r})\nours.send(b'hi')"
            )


def test_there_is_no_network_unless_allowed(only_unconfined, envs, connecting):
    only_unconfined(connecting, 2)
    assert envs.allowing.call("run", connecting) == 2


def test_io_uring_comes_only_with_the_network(only_unconfined, envs):
    code = f"ctypes.CDLL(None, use_errno=True).syscall({IO_URING_SETUP}, 0, None)\n"
    code += f"ctypes.get_errno() != {errno.ENOSYS}"
    only_unconfined(code, True, False)
    assert envs.allowing.call("run", code) is True


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86 code")
def test_32_bit_calls_come_only_with_the_network(only_unconfined, envs):
    getpid = "b8 14 00 00 00 cd 80 c3"  # mov eax, 20; int 0x80; ret
    code = f"""
import mmap
page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
page.write(bytes.fromhex({getpid!r}))
function = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))
min(function(), 0)"""
    only_unconfined(code, 0, -errno.ENOSYS)
    assert envs.allowing.call("run", code) == 0


def test_nothing_can_listen_on_a_port(only_unconfined, envs):
    only_unconfined("import socket\nsocket.create_server(('127.0.0.1', 0)).close()", None)
    ports = "import envfarm\ntry: answer = len(envfarm.ports())\n"
    ports += "except envfarm.FarmError as error: answer = str(error)"
    for env in envs.confined, envs.executed:
        assert "without --allow-network" in env.call("run", f"{ports}\nanswer")
    assert envs.allowing.call("run", f"{ports}\nanswer") == 16


@pytest.fixture(scope="module")
def on_oldest_kernel(start_module_farm, project):
    variables = {"LD_PRELOAD": built_plugin("pretend_kernel"), "PRETEND_LANDLOCK": "6"}
    with open_farm(start_module_farm, project, "--confine", env=variables).farmer as farmer:
        yield farmer.acquire("shell")


def test_the_oldest_landlock_leaves_no_socket_open(on_oldest_kernel, connecting):
    assert on_oldest_kernel.call("run", connecting) == DENIED
    assert on_oldest_kernel.call("run", "import socket\nsocket.socket(socket.AF_UNIX)") == DENIED
    assert on_oldest_kernel.call("run", "import asyncio\nasyncio.run(asyncio.sleep(0, 7))") == 7


def test_other_processes_cannot_be_signalled(only_unconfined, envs, bystander):
    code = f"os.kill({bystander.pid}, {signal.SIGTERM.value})"
    assert envs.allowing.call("run", code) == DENIED
    only_unconfined("os.kill(os.getppid(), 0)", None)
    only_unconfined(code, None)
    assert bystander.wait(10) == -signal.SIGTERM


def test_one_lease_cannot_signal_another(farms, envs):
    for name, expected in ("free", None), ("confined", DENIED):
        pid = getattr(envs, name).call("run", "os.getpid()")
        assert run_on(getattr(farms, name), f"os.kill({pid}, 0)") == expected


def test_other_processes_cannot_be_traced(only_unconfined):
    """The target lets anyone trace it, so that Yama's rules do not pass for ours."""
    willing = f"import ctypes\nctypes.CDLL(None).prctl({PR_SET_PTRACER}, ctypes.c_long(-1))"
    command = [sys.executable, "-c", f"{willing}\nprint(flush=True)\ninput()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            only_unconfined(f"open('/proc/{process.pid}/mem', 'rb').close()", None)
        finally:
            process.kill()


def test_a_worker_has_no_capabilities_and_can_gain_none(only_unconfined, envs):
    status = "dict(line.split(':', 1) for line in open('/proc/self/status'))"
    only_unconfined(f"int({status}['NoNewPrivs'])", 0, 1)
    capable = f"int({status}['CapPrm'], 16) != 0"
    only_unconfined(capable, os.geteuid() == 0, False)


def test_the_memory_limit_is_4_gib_unless_set(on_oldest_kernel, envs):
    code = "import resource\nresource.getrlimit(resource.RLIMIT_DATA)[1]"
    assert on_oldest_kernel.call("run", code) == 4 << 30
    assert envs.free.call("run", code) != 4 << 30


def test_memory_is_limited_for_each_worker_alone(only_unconfined, farms, envs):
    def hold(mebibytes):
        return f"import numpy\nos.held = numpy.empty({mebibytes} << 20, 'u1')\nTrue"

    only_unconfined(hold(600), refusal="MemoryError")
    assert envs.allowing.call("run", hold(600)) is True
    with farms.confined.farmer.acquire("shell") as env:
        assert env.call("run", hold(300)) is True
        assert run_on(farms.confined, hold(300)) is True
    lift = "import resource\nresource.setrlimit(resource.RLIMIT_DATA, (-1, -1))"
    only_unconfined(lift, None, "ValueError")
    child = output_of(sys.executable, "-c", "print(len(bytes(600 << 20)) >> 20)")
    only_unconfined(child, "600", "CalledProcessError")


def test_a_memory_limit_below_the_imports_says_so(start_farm, project):
    farm = open_farm(start_farm, project, "--confine", "--memory-limit", "16M")
    with farm.farmer, pytest.raises(envfarm.FarmError, match="16 MiB; raise --memory-limit"):
        farm.farmer.acquire("shell")


def test_a_thread_that_an_import_started_is_confined_too(start_farm, project):
    (project / "pool.py").write_text(
        "import concurrent.futures\n"
        "threads = concurrent.futures.ThreadPoolExecutor(1)\nthreads.submit(int).result()\n"
    )
    code = f"import pool\npool.threads.submit(eval, {read(project / '.env')!r}, {{}}).result()"
    for flags, expected in ([], True), (["--confine"], DENIED):
        farm = open_farm(start_farm, project, "--preload", "pool", *flags)
        with farm.farmer:
            assert run_on(farm, code) == expected


def test_a_thread_that_a_fork_handler_started_does_not_stay_outside(start_farm):
    variables = {"LD_PRELOAD": built_plugin("thread_after_fork")}
    for flags, threads in ([], 2), (["--confine"], 1):
        farm = start_farm("--env", "cartpole", *flags, env=variables)
        with envfarm.Farmer([farm.address]) as farmer, farmer.acquire("cartpole"):
            (lease,) = farmer.leases()["leases"]
            assert len(os.listdir(f"/proc/{lease['pid']}/task")) == threads


# ---- What still works


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("import late, game.late, loose.late\nlate.VALUE + game.late.VALUE + loose.late.VALUE", 21),
        ("import importlib.resources as r\n(r.files('game') / 'level.txt').read_text()", SECRET),
        ("import sqlite3, ssl\nsqlite3.connect('db').execute('create table t(x)').rowcount", -1),
        ("import numpy\nfloat(numpy.linalg.det(numpy.eye(3)))", 1.0),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 7))", 7),
        ("open('/dev/null', 'w').write('x') + len(open('/dev/urandom', 'rb').read(2))", 3),
        ("import getpass\nlen(getpass.getuser()) > 0 and os.cpu_count() > 0", True),
        (
            "import socket\nserver = socket.create_server('s', family=socket.AF_UNIX)\n"
            "socket.socket(socket.AF_UNIX).connect('s')",
            None,
        ),
        (output_of("sh", "-c", "git init -q repo && git -C repo status --short"), ""),
        (output_of("python", "-c", "import numpy; print(numpy.int8(7))"), "7"),
        (output_of("sh", "-c", "echo 7 > f; cat f 2> /dev/null > /dev/stdout"), "7"),
        ("import subprocess as s\nchild = s.Popen(['sleep', '9'])\nchild.kill()\nchild.wait()", -9),
    ],
)
def test_ordinary_things_work(envs, code, result):
    assert envs.confined.call("run", code) == result
    assert envs.executed.call("run", code) == result


def play(env, steps=5):
    env.action_space.seed(0)
    return [env.reset(seed=0)[0].tolist()] + [
        env.step(env.action_space.sample())[0].tolist() for _ in range(steps)
    ]


@pytest.mark.parametrize("method", ["fork", "exec"])
def test_mujoco_and_plugins_give_the_same_results(start_farm, method):
    corridor = os.path.relpath(built_path("examples/plugins/corridor.so"), TESTS)
    offered = ["--env", "HalfCheetah-v5", "--env", f"corridor={corridor}"]
    free = start_farm(*offered)
    confined = start_farm(*offered, "--confine", "--start-method", method)
    with envfarm.Farmer([free.address]) as one, envfarm.Farmer([confined.address]) as other:
        for name in "HalfCheetah-v5", "corridor":
            with one.acquire(name) as expected, other.acquire(name) as env:
                assert play(env, 2) == play(expected, 2)
                (lease,) = other.leases()["leases"]
                assert "Seccomp:\t2" in Path(f"/proc/{lease['pid']}/status").read_text()
                assert "/leases/" in os.readlink(f"/proc/{lease['pid']}/cwd")


def test_replay_rebuilds_the_files_in_a_new_folder(farms):
    with farms.free.farmer.acquire("shell") as env:
        play(env)
        expected = env.step(1)[0].tolist()
    with farms.confined.farmer.acquire("shell", on_fault="replay") as env:
        pid, scratch = env.call("run", "[os.getpid(), os.getcwd()]")
        play(env)
        os.kill(pid, signal.SIGKILL)
        assert env.step(1)[0].tolist() == expected
        assert env.call("run", "os.getcwd()") != scratch
        wait_until(lambda: not os.path.exists(scratch))


@pytest.mark.parametrize("option", [{"recycle_steps": 1}, {"recycle_memory": "1M"}])
def test_recycling_gives_a_new_folder(farms, option):
    with farms.confined.farmer.acquire("shell", **option) as env:
        first = play(env)
        scratch = env.call("run", "os.getcwd()")
        assert play(env) == first
        assert env.call("run", "os.getcwd()") != scratch
        wait_until(lambda: not os.path.exists(scratch))


# ---- A local farm


def test_a_local_farm_confines_if_asked_and_takes_allowances(project, monkeypatch):
    monkeypatch.setenv("API_TOKEN", SECRET)
    monkeypatch.setattr(sys, "argv", ["train.py", SECRET])
    attempts = [
        read(project / ".env"),
        read(project / "data/rows.csv"),
        f"open({str(project / 'results/new')!r}, 'w').write('x') == 1",
        "import socket\nsocket.socket().close() is None",
        "'API_TOKEN' in os.environ",
        "import numpy\nnumpy.empty(600 << 20, 'u1').size > 0",
    ]
    allowances = {
        "allow_read": [project / ".env", project / "data"],
        "allow_write": project / "results",
        "allow_env": "API_TOKEN",
        "allow_network": True,
    }

    def outcomes(**options):
        with envfarm.Farmer.local(1, **options) as farmer:
            env = farmer.acquire(Shell)
            sees_arguments = env.call("run", f"import sys\n'{SECRET}' in sys.argv")
            assert sees_arguments == (not options)
            return [env.call("run", code) for code in attempts], env.call("run", "os.getcwd()")

    assert outcomes()[0] == [True] * 6
    assert outcomes(confine=True, **allowances)[0] == [True] * 6
    refused, scratch = outcomes(confine=True, memory_limit="512M")
    assert refused == [DENIED] * 4 + [False, "MemoryError"]
    wait_until(lambda: not os.path.exists(scratch))


def test_a_local_farm_refuses_at_once_what_it_cannot_do(monkeypatch):
    with pytest.raises(ValueError, match="add confine=True"):
        envfarm.Farmer.local(allow_network=True)
    with pytest.raises(ValueError, match="memory_limit"):
        envfarm.Farmer.local(confine=True, memory_limit="plenty")
    monkeypatch.setenv("LD_PRELOAD", built_plugin("pretend_kernel"))
    monkeypatch.setenv("PRETEND_WITHOUT", str(LANDLOCK_CREATE_RULESET))
    with pytest.raises(envfarm.ConfigError, match="needs Landlock"):
        envfarm.Farmer.local(confine=True)


@pytest.mark.parametrize("executed", [False, True])
def test_a_local_farms_steps_still_go_through_shared_memory(tmp_path, monkeypatch, executed):
    """The worker has to wake the trainer, who sleeps through a slow step."""
    if executed:  # A template with threads does not fork its workers.
        thread = "threading.Thread(target=threading.Event().wait, daemon=True)"
        (tmp_path / "sitecustomize.py").write_text(f"import threading\n{thread}.start()\n")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with envfarm.Farmer.local(1, confine=True) as farmer:
        (farm,) = farmer.status()["farms"]
        env = farmer.acquire(Shell)
        assert env.call("run", "len(os.listdir('/proc/self/task'))") == 1 + executed
        with contextlib.closing(Shell()) as local:
            monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
            assert play(env) == play(local)
        env.set_attr("pause", 0.05)
        os.kill(farm["pid"], signal.SIGSTOP)
        try:
            assert env.step(0)[0].shape == (1024,)
        finally:
            os.kill(farm["pid"], signal.SIGCONT)


# ---- Starting


def refusal(*flags, **variables):
    command = [built_program("farm"), "serve", "--env=cartpole", "--listen=127.0.0.1:0", *flags]
    done = subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=30
    )
    assert done.returncode != 0
    assert not done.stdout
    return done.stderr


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("PRETEND_WITHOUT", LANDLOCK_CREATE_RULESET, "needs Landlock, as Linux 6.12"),
        ("PRETEND_WITHOUT", SECCOMP[platform.machine()], "needs seccomp filters"),
        ("PRETEND_LANDLOCK", 5, "version 5, which cannot stop signals"),
    ],
)
def test_a_farm_refuses_to_start_on_a_kernel_that_cannot_confine(start_farm, name, value, message):
    variables = {"LD_PRELOAD": built_plugin("pretend_kernel"), name: str(value)}
    assert message in refusal("--confine", **variables)
    start_farm("--env", "cartpole", env=variables)


def test_a_worker_that_cannot_be_confined_makes_no_env(start_farm):
    restrict_self = str(LANDLOCK_CREATE_RULESET + 2)
    variables = {"LD_PRELOAD": built_plugin("pretend_kernel"), "PRETEND_WITHOUT": restrict_self}
    farm = start_farm("--env", "cartpole", "--confine", env=variables)
    refused = pytest.raises(envfarm.FarmError, match="cannot apply Landlock")
    with envfarm.Farmer([farm.address]) as farmer, refused:
        farmer.acquire("cartpole")


def test_rules_that_cannot_hold_are_refused(tmp_path):
    make_key(key := tmp_path / "lab.key")
    for flag in "--allow-network", "--memory-limit=1G", f"--allow-read={tmp_path}":
        assert "add --confine" in refusal(flag)
    assert "No such file" in refusal("--confine", f"--allow-read={tmp_path}/absent")
    assert "own files" in refusal("--confine", f"--key-file={key}", f"--allow-read={key}")
    assert f"holds {key}" in refusal("--confine", f"--key-file={key}", f"--allow-write={tmp_path}")
    assert "set TMPDIR" in refusal("--confine", TMPDIR=f"{tmp_path}/absent")
