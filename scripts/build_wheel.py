"""build_wheel.py GLIBC FOLDER: the work of `make wheel`. The toolchain's own Python runs it."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TOOLCHAIN = Path(sys.prefix)
TOOL_PREFIX = f"{TOOLCHAIN}/bin/{platform.machine()}-conda-linux-gnu-"
STATIC_LIBRARIES = ["libssl.a", "libcrypto.a"]
INLINED_LIBRARIES = ["libmsgpack-c.so"]  # What envfarm uses of it is all in its headers.
# Each would bring this machine's headers, libraries or choices into the wheel.
NOT_INHERITED = {
    "CPATH",
    "CPPFLAGS",
    "C_INCLUDE_PATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "PKG_CONFIG_LIBDIR",
    "PKG_CONFIG_PATH",
    "PYTHONPATH",
    "SANITIZE",
}


def run(*command: str | Path, **variables: str) -> str:
    """Return a command's output, which is shown only if it fails."""
    environment = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
    environment["PATH"] = f"{TOOLCHAIN}/bin:{environment['PATH']}"
    result = subprocess.run(
        command, env=environment | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if result.returncode != 0:
        sys.stderr.buffer.write(result.stdout)
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return result.stdout.decode(errors="replace")


def run_module(*arguments: str | Path, **variables: str) -> None:
    run(sys.executable, "-I", "-m", *arguments, **variables)


def public_names(libraries: list[Path]) -> str:
    """What the shared builds of these archives export, one name to a line."""
    shared = [library.with_suffix(".so") for library in libraries]
    listing = run(f"{TOOL_PREFIX}nm", "--dynamic", "--defined-only", *shared)
    return "".join(f"{name}\n" for name in re.findall(r" [A-Z] (\w+)@", listing))


def private_openssl(work: Path) -> Path:
    """An archive of OpenSSL in which only its public names are global: others clash with ours."""
    libraries = [TOOLCHAIN / "lib" / name for name in STATIC_LIBRARIES]
    code, names, archive = work / "openssl.o", work / "openssl.names", work / "openssl.a"
    flags = ["-O2", "-fPIC", f"-I{TOOLCHAIN}/include", "-r", "-nostdlib"]
    flags += ["-Wl,-d,--whole-archive,--wrap=OPENSSL_init_crypto"]
    run(f"{TOOL_PREFIX}gcc", *flags, ROOT / "mk/no_openssl_config.c", *libraries, "-o", code)
    names.write_text(public_names(libraries))
    run(f"{TOOL_PREFIX}objcopy", f"--keep-global-symbols={names}", code)
    run(f"{TOOL_PREFIX}ar", "rcs", archive, code)
    return archive


def build(work: Path) -> Path:
    """Build by way of an sdist, so that nothing else in the checkout can get in."""
    variables = {
        "CC": f"{TOOL_PREFIX}gcc",
        "AR": f"{TOOL_PREFIX}ar",
        "PKG_CONFIG": f"{TOOLCHAIN}/bin/pkg-config",
        "CFLAGS": "-O2 -fstack-protector-strong -D_FORTIFY_SOURCE=2",
        "LDFLAGS": "-Wl,--gc-sections,--strip-debug,-z,relro,-z,now",
        "LDLIBS": f"-Wl,--exclude-libs,ALL {private_openssl(work)}",
    }
    run_module("build", "--outdir", work / "built", ROOT, **variables)
    [wheel] = work.glob("built/*.whl")
    return wheel


def bundle_libraries(wheel: Path, glibc: str, work: Path) -> Path:
    """Return the unpacked wheel, with the shared libraries that it needs inside."""
    tag = f"manylinux_{glibc.replace('.', '_')}_{platform.machine()}"
    run_module("auditwheel", "repair", "--plat", tag, "--only-plat", "-w", work / "bundled", wheel)
    [bundled] = work.glob("bundled/*.whl")
    run_module("wheel", "unpack", "--dest", work / "unpacked", bundled)
    [tree] = work.glob("unpacked/*")
    return tree


def package_of(library: str) -> dict[str, Any]:
    """Conda's record of the package that a library came from."""
    for path in TOOLCHAIN.glob("conda-meta/*.json"):
        record: dict[str, Any] = json.loads(path.read_text())
        if f"lib/{library}" in record["files"]:
            return record
    sys.exit(f"{library} got into the wheel, and is not from {TOOLCHAIN}.")


def add_licences(tree: Path) -> None:
    # auditwheel puts a hash into each name.
    shared = [re.sub(r"-[0-9a-f]{8}\.", ".", path.name) for path in tree.glob("envfarm.libs/*")]
    [metadata] = tree.glob("*.dist-info")
    for package in map(package_of, shared + STATIC_LIBRARIES + INLINED_LIBRARIES):
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if not texts.is_dir():
            sys.exit(f"{texts} is missing. Remove {TOOLCHAIN}, to have it fetched again.")
        folder = metadata / "licenses" / f"{package['name']}-{package['version']}"
        shutil.copytree(texts, folder, dirs_exist_ok=True)


def main(glibc: str, folder: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for path in TOOLCHAIN, work:
            if re.search(r"\s", str(path)):
                sys.exit(f"The wheel cannot be built in a path with a space in it: {path}")
        print(f"Building the wheel with {TOOLCHAIN}", flush=True)
        tree = bundle_libraries(build(work), glibc, work)
        add_licences(tree)
        Path(folder).mkdir(exist_ok=True)
        for old in Path(folder).glob("envfarm-*.whl"):
            old.unlink()
        run_module("wheel", "pack", "--dest-dir", folder, tree)
    print(*Path(folder).glob("envfarm-*.whl"))


if __name__ == "__main__":
    main(*sys.argv[1:])
