"""Time whole processes, and print each of ftkit's results with those of its peers."""

import compileall
import lzma
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from ftkit.kernels.native.store import get_cache_directory

SOURCE_ROOT = Path(__file__).parent.parent
# Imports ftkit from this checkout, whatever is installed. A baseline replaces this prefix.
PYTHON = shlex.join(["env", f"PYTHONPATH={SOURCE_ROOT}", sys.executable, "-P"])
FTKIT = f"{PYTHON} -m ftkit"
# The module of each Python peer, and the suffix of its environment's directory.
PYTHON_PEERS = {
    "fastText": ("fasttext", ""),
    "fasttext-new": ("fasttext_new", ""),
    "fasttext-turbo": ("fasttext", "-turbo"),
    "fastertext": ("fastertext", "-fastertext"),
    "gensim": ("gensim", ""),
    "model2vec": ("model2vec", "-model2vec"),
    "compress-fasttext": ("compress_fasttext", ""),
}
PEER_NAMES = ("ftkit", "baseline", "scikit-learn", "cleanlab", "SemHash", *PYTHON_PEERS)
QUICK_LINE_COUNT = 8000
MIN_RANKED_SECONDS = 1  # a shorter job mostly measures start-up
MAX_REPEATED_SECONDS = 3  # a peer's longer job runs once
MAX_SLOWDOWN = 0.05
# A child's peak RSS starts at its parent's, so a small process launches each command.
LAUNCHER = """
import os, resource, signal, sys, time
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
start_time = time.perf_counter()
status = os.system(sys.argv[1])
peak_rss = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start_time, peak_rss, file=open(sys.argv[2], "w"), flush=True)
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float  # the peak RSS of the largest process, mapped files included
    stdout: str


@dataclass
class Result:
    """The runs of one command, and a description of what the first run produced."""

    runs: list[Measurement] = field(default_factory=list)
    details: str = ""

    @property
    def seconds(self) -> float:
        return median(run.seconds for run in self.runs)

    @property
    def min_seconds(self) -> float:
        return min(run.seconds for run in self.runs)

    def __str__(self) -> str:
        if not self.runs:
            return self.details
        megabytes = median(run.megabytes for run in self.runs)
        return f"{self.seconds:.3g} s, {megabytes:.0f} MB; {self.details}".strip("; ")


class CommandError(Exception):
    """A benchmarked command exited with a non-zero status."""


def time_command(command: str) -> Measurement:
    with tempfile.TemporaryFile() as stdout, tempfile.NamedTemporaryFile("r") as usage_file:
        arguments = [sys.executable, "-SI", "-c", LAUNCHER, command, usage_file.name]
        process = subprocess.run(arguments, stdout=stdout, stderr=subprocess.PIPE)
        if process.returncode:
            stderr = process.stderr[-2000:].decode(errors="replace")
            raise CommandError(f"{command} failed:\n{stderr}")
        stdout.seek(0)
        seconds, kilobytes = map(float, usage_file.read().split())
        return Measurement(seconds, kilobytes / 1000, stdout.read(1 << 20).decode(errors="replace"))


def time_inner_loop(command: str) -> Measurement:
    """Run a program that times its own loop and prints the seconds."""
    run = time_command(command)
    return Measurement(float(run.stdout), run.megabytes, f"whole process {run.seconds:.3g} s")


def get_stdout(program: str, run: Measurement) -> str:
    return run.stdout.strip()


def format_file_size(path: Path) -> str:
    return f"file {path.stat().st_size / 1e6:.3g} MB"


def read_lines(path: Path) -> list[bytes]:
    return path.read_bytes().split(b"\n")[:-1]


def join_lines(lines: list[bytes]) -> bytes:
    return b"\n".join([*lines, b""])


def remove_labels(line: bytes) -> bytes:
    return b" ".join(token for token in line.split() if not token.startswith(b"__label__"))


def print_row(name: str, result: object, peer_results: str = "", ratio: float = 0) -> None:
    print(
        f"| {name} | {f'{ratio:.1f}x' if ratio else ''} | {result} | {peer_results} |", flush=True
    )


@dataclass
class Harness:
    data_directory: Path
    work_directory: Path
    peers_directory: Path
    baseline_python: str | None
    quick: bool
    thread_count: int
    repeat_count: int
    row_filters: set[str]  # empty selects every row
    selected_peers: set[str]  # empty selects every peer
    speedups: list[tuple[float, str]] = field(default_factory=list)
    slowdowns: list[tuple[float, float, str]] = field(default_factory=list)  # median, minimum, row
    peer_results: dict[str, Result] = field(default_factory=dict)  # by command

    def __post_init__(self) -> None:
        """An installed baseline has bytecode, so the checkout needs it too, even where
        PYTHONDONTWRITEBYTECODE is set."""
        compileall.compile_dir(SOURCE_ROOT / "ftkit", quiet=1)

    def get_data_file(self, name: str) -> Path:
        """Return a file of the data directory, decompressed; in quick mode, a sample of it."""
        (source,) = self.data_directory.glob(f"*/{name}*")
        if source.suffix != ".xz":
            return source

        def decompress() -> bytes:
            lines = lzma.decompress(source.read_bytes()).splitlines(keepends=True)
            return b"".join(lines[:: max(len(lines) // QUICK_LINE_COUNT, 1) if self.quick else 1])

        return self.create_file(name, decompress)

    def get_splits(self, name: str) -> tuple[Path, Path]:
        return self.get_data_file(f"{name}.train"), self.get_data_file(f"{name}.test")

    def create_file(self, name: str, generate: Callable[[], bytes]) -> Path:
        """Return a file of the work directory, calling `generate` if it does not exist."""
        if not (path := self.work_directory / name).exists():
            path.write_bytes(generate())
        return path

    def create_unlabeled_file(self, *names: str) -> Path:
        def generate() -> bytes:
            lines = (line for name in names for line in read_lines(self.get_data_file(name)))
            return join_lines(list(map(remove_labels, lines)))

        return self.create_file("+".join(names) + ".unlabeled", generate)

    def train_model(self, name: str, arguments: str, program: str = FTKIT) -> Path:
        """Return the model that `arguments` train, reusing that of an earlier benchmark run."""
        if not (path := self.work_directory / f"{name}.bin").exists():
            time_command(f"{program} {arguments} -output {self.work_directory / name}")
        return path

    def export_to_fasttext(self, model: Path) -> Path:
        if not (path := model.with_suffix(".fasttext.bin")).exists():
            time_command(f"{FTKIT} convert {model} {path} -format fasttext")
        return path

    def build_fasttext_command(self, arguments: str, prefix: str = "") -> str:
        return f"{prefix}{self.peers_directory / 'bin/fasttext'} {arguments}"

    def build_python_command(self, program: str, *args: object, script: str = "programs") -> str:
        """Return the command that runs `script` with the module of ftkit or of a peer."""
        python, module = PYTHON, "ftkit"
        if program != "ftkit":
            module, suffix = PYTHON_PEERS[program]
            python = shlex.join([f"{self.peers_directory}{suffix}/bin/python", "-I"])
        path = Path(__file__).with_name(f"{script}.py")
        return f"{python} {shlex.join(map(str, (path, module, *args)))}"

    def build_peer_commands(self, peers: tuple[str, ...], *args: object) -> dict[str, str]:
        return {peer: self.build_python_command(peer, *args) for peer in peers}

    def build_baseline_command(self, command: str) -> str:
        """-I makes the baseline ignore PYTHONPATH and the working directory."""
        if not self.baseline_python:
            return command
        return command.replace(PYTHON, shlex.join(["env", self.baseline_python, "-I"]))

    def is_selected(self, name: str) -> bool:
        return not self.row_filters or any(term in name for term in self.row_filters)

    def is_peer_selected(self, peer: str) -> bool:
        """`peer` is a program name, optionally followed by a space and a variant."""
        return not self.selected_peers or peer.split()[0] in self.selected_peers

    def compare_with_peers(
        self,
        name: str,
        command: str,
        peers: dict[str, str] | None = None,
        describe: Callable[[str, Measurement], str] = lambda program, run: "",
        measure: Callable[[str], Measurement] = time_command,
        outputs: object = "",
        repeat: bool = True,
    ) -> None:
        """Run `command`, its baseline and `peers` in alternation, and print one row.

        `describe` is called after each program's first run. `outputs` is a shell pattern of the
        files to remove before each run. A peer that fails is reported, and is not in the ratio.
        """
        if not self.is_selected(name):
            return
        commands = {"ftkit": command}
        has_baseline = bool(self.baseline_python) and self.is_peer_selected("baseline")
        if has_baseline:
            commands["baseline"] = self.build_baseline_command(command)
        results = {program: Result() for program in commands}
        peers = {peer: line for peer, line in (peers or {}).items() if self.is_peer_selected(peer)}
        for peer, peer_command in peers.items():
            if peer_command not in self.peer_results:
                commands[peer] = peer_command
            results[peer] = self.peer_results.setdefault(peer_command, Result())

        def run_with_warm_cache(command: str) -> Measurement:
            for _ in range(2):  # a run that compiled kernels is discarded
                cached_kernels = set(get_cache_directory().glob("*"))
                subprocess.run(f"rm -rf {outputs}", shell=True, check=True)
                run = measure(command)
                if cached_kernels == set(get_cache_directory().glob("*")):
                    break
            return run

        for round_index in range(self.repeat_count if repeat else 1):
            # Reversing the order in odd rounds cancels drift and the effect of the previous run.
            for program, line in list(commands.items())[:: -1 if round_index % 2 else 1]:
                result = results[program]
                try:
                    result.runs.append(run := run_with_warm_cache(line))
                except CommandError as error:
                    if program == "ftkit":
                        raise
                    print(error, file=sys.stderr)
                    result.runs, result.details = [], "FAILED"
                    del commands[program]
                    continue
                if round_index == 0:
                    result.details = describe(program, run)
                is_paired = has_baseline and program not in peers
                if run.seconds > MAX_REPEATED_SECONDS and not is_paired:
                    del commands[program]
        self._report_results(name, results)

    def _report_results(self, name: str, results: dict[str, Result]) -> None:
        result = results.pop("ftkit")
        peer_results = "<br>".join(f"{peer}: {other}" for peer, other in results.items())
        if (baseline := results.pop("baseline", Result())).runs:
            slowdown = result.seconds / baseline.seconds - 1
            self.slowdowns.append((slowdown, result.min_seconds / baseline.min_seconds - 1, name))
        peer_seconds = min((other.seconds for other in results.values() if other.runs), default=0)
        if peer_seconds > MIN_RANKED_SECONDS:
            self.speedups.append((peer_seconds / result.seconds, name))
        print_row(name, result, peer_results, peer_seconds / result.seconds)

    def print_summary(self) -> None:
        if self.speedups:
            print(f"\nRatios, where the fastest peer takes over {MIN_RANKED_SECONDS} s:")
        for ratio, name in sorted(self.speedups):
            print(f"{ratio:6.1f}x  {name}")
        if self.slowdowns:
            print("\nChange in time from the baseline, by the median run and by the fastest run:")
        for by_median, by_minimum, name in sorted(self.slowdowns, reverse=True):
            marker = "  SLOWER" if min(by_median, by_minimum) > MAX_SLOWDOWN else ""
            print(f"{by_median:+7.1%} {by_minimum:+7.1%}  {name}{marker}")
