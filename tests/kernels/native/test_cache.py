"""The cache of object code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import ftkit
from ftkit.kernels.native import cache, host, store, target

LIBRARY = """
from enum import IntEnum
import numpy as np
from ftkit.kernels.native import I32, I64, Struct, inline, noinline

class Mode(IntEnum):
    FAST = 1

class Inner(Struct):
    values: I64

class Outer(Struct):
    padding: int
    inner: Inner

SCALE, UNUSED = 1000, 5
OFFSETS = (1, 2)
TABLE = np.arange(5000)

@inline
def scale(value):
    "A docstring."
    local = value * SCALE + 0.25  # a comment
    return local + TABLE[2500] + OFFSETS[1] + (value == Mode.FAST)

def run(outer: Outer, count: int) -> float:
    return scale(outer.inner.values[count]) + settings.LIMIT

settings = type(np)("settings")
settings.LIMIT = 7
"""
DOUBLE = """
from ftkit.kernels.native import kernel

@kernel
def double(value: int) -> int:
    return 2 * value
"""


def compute_key(source):
    module = ModuleType("library")
    exec(source, vars(module))
    return cache.compute_cache_key(module.run)


def run_python(code, directory, **variables):
    environment = os.environ | {"FTKIT_CACHE_DIR": str(directory / "cache")} | variables
    command = [sys.executable, "-B", "-c", code]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("value * SCALE", "value + SCALE"),
        ("0.25", "0.5"),
        ("1000, 5", "1001, 5"),
        ("1000, 5", "1000.0, 5"),
        ("(1, 2)", "(1, 3)"),
        ("arange(5000)", "arange(5000); TABLE[2500] = 0"),
        ("FAST = 1", "FAST = 2"),
        ("LIMIT = 7", "LIMIT = 8"),
        ("values: I64", "values: I32"),
        ("    padding: int\n", ""),
        ("count: int", "count: float"),
        ("-> float", "-> int"),
        ("@inline", "@noinline"),
    ],
)
def test_the_key_covers_all_that_a_kernel_reaches(old, new):
    assert compute_key(LIBRARY.replace(old, new)) != compute_key(LIBRARY)


@pytest.mark.parametrize(
    ("old", "new"),
    [("a comment", "two\n# lines"), ("A docstring", "Text"), ("local", "name"), (", 5", ", 6")],
)
def test_the_key_ignores_what_cannot_change_the_code(old, new):
    assert compute_key(LIBRARY.replace(old, new)) == compute_key(LIBRARY)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        *((target, name) for name in ("TRIPLE", "CPU", "FEATURES", "BOUNDS_CHECK")),
        (cache, "_COMPILER_DIGEST"),
    ],
)
def test_the_key_covers_the_target_and_the_toolchain(module, name, monkeypatch):
    exec(LIBRARY, namespace := {"__name__": "library"})
    key = cache.compute_cache_key(namespace["run"])
    monkeypatch.setattr(module, name, "other")
    assert cache.compute_cache_key(namespace["run"]) != key


def test_an_upgrade_under_a_running_process_does_not_poison_the_cache(tmp_path):
    (tmp_path / "example.py").write_text(DOUBLE)
    upgrade = f"import example; open('example.py', 'w').write({DOUBLE.replace('2 *', '3 *')!r})\n"
    call = "import example; print(example.double(5))"
    assert [run_python(code, tmp_path).stdout for code in (upgrade + call, call)] == [
        "10\n",
        "15\n",
    ]


def test_an_upgraded_compiler_is_not_mixed_with_the_running_version(tmp_path):
    shutil.copytree(Path(ftkit.__file__).parent, tmp_path / "ftkit")
    upgrade = "open('ftkit/kernels/native/views.py', 'a').write('VERSION = 2')\n"
    assert "was upgraded" in run_python(DOUBLE + upgrade + "double(5)", tmp_path).stderr


def test_a_warm_start_does_not_import_the_compiler(classifier_path, tmp_path):
    ftkit.load_model(classifier_path).predict("a")
    code = f"import ftkit, sys; ftkit.load_model({str(classifier_path)!r}).predict('a')\n"
    code += "print(*sys.modules)"
    result = run_python(code, tmp_path, FTKIT_CACHE_DIR=str(store.get_cache_directory()))
    modules = result.stdout.split()
    assert "numpy" in modules
    assert "numba" not in modules
    assert ("llvmlite" in modules) != target.TRIPLE.startswith("x86_64-unknown-linux")


def test_the_compiler_digest_covers_llvmlite(monkeypatch):
    def read_version_file(package):
        return b"other" if package == "llvmlite" else host.read_version_file(package)

    monkeypatch.setattr(cache, "read_version_file", read_version_file)
    assert cache._digest_compiler_sources() != cache._COMPILER_DIGEST


def test_the_host_is_described_once_per_cpu_model(tmp_path, monkeypatch):
    """A home directory may be shared by machines with different CPUs."""
    monkeypatch.setenv("FTKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(host, "CPU_INFO", tmp_path / "cpuinfo")
    cpu_names = iter(["first", "second", "third"])
    monkeypatch.setattr(host, "_query_llvm", lambda: host.Host("triple", next(cpu_names), ""))

    def get_cpu_name(flags, megahertz):
        host.CPU_INFO.write_text(f"cpu MHz\t: {megahertz}\nflags\t: {flags}\n\nprocessor\t: 1\n")
        return host.describe_host().cpu

    actual = [get_cpu_name(*info) for info in (("avx2", 800), ("sse2", 800), ("avx2", 3000))]
    assert actual == ["first", "second", "first"]
    host.CPU_INFO.unlink()
    assert host.describe_host().cpu == "third"


def test_compiling_is_logged_once_per_process(tmp_path):
    code = DOUBLE + DOUBLE.replace("double", "triple").replace("2 *", "3 *")
    code += "from ftkit.log import use_verbosity\nwith use_verbosity(2): double(triple(1))"
    assert run_python(code, tmp_path).stderr.count("Compiling") == 1


def test_concurrent_cold_starts_all_succeed(tmp_path):
    command = [sys.executable, "-c", DOUBLE + "print(double(5))"]
    environment = os.environ | {"FTKIT_CACHE_DIR": str(tmp_path)}
    processes = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(4)
    ]
    assert [process.communicate()[0] for process in processes] == [b"10\n"] * 4


def return_one() -> int:
    return 1


def return_two() -> int:
    return 2


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The functions that a fake compiler was given."""
    functions = []

    def compile_kernel(function):
        functions.append(function)
        return function.__name__.encode()

    monkeypatch.setenv("FTKIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "_import_compiler", lambda: compile_kernel)
    return functions


def test_a_kernel_is_compiled_once(compiled):
    cache.get_object_code(return_one)
    assert (cache.get_object_code(return_one), compiled) == (b"return_one", [return_one])


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("damage", ["empty", "truncated", "swapped"])
def test_a_damaged_entry_is_compiled_again(damage, tmp_path):
    for function in return_one, return_two:
        cache.get_object_code(function)
    path, other = sorted(tmp_path.iterdir())
    contents = {"empty": b"", "truncated": path.read_bytes()[:-1], "swapped": other.read_bytes()}
    path.write_bytes(contents[damage])
    assert cache.get_object_code(return_one) == b"return_one"


@pytest.mark.usefixtures("compiled")
def test_an_unwritable_cache_is_skipped(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FTKIT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert cache.get_object_code(return_one) == b"return_one"
