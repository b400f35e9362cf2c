"""`ftkit serve` and FastAPI around fastText, on loopback.

One worker serves one load generator, a closed loop on keep-alive connections, so each has a core.
"""

import json
import os
import re
import select
import shlex
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import batched, cycle
from pathlib import Path
from statistics import quantiles

import psutil

from benchmarks.harness import FTKIT, CommandError, Harness, print_row, read_lines

COMMANDS = ("serve",)
PROGRAMS = ("ftkit", "fastText with FastAPI", "fastText with tuned FastAPI")
CONNECTION_COUNT = 16
BATCH_SIZE = 100
MAX_TEXT_COUNT = 100_000
WARM_UP_SECONDS, LOAD_SECONDS, TIMEOUT_SECONDS = 0.3, 2.5, 30
MAX_REQUEST_COUNT = 200_000
CONTENT_LENGTH = re.compile(rb"content-length: (\d+)\r\n(?:.+\r\n)*\r\n")


@dataclass(frozen=True)
class Server:
    port: int
    process: psutil.Process

    def list_processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def measure_cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.list_processes())


@dataclass(frozen=True)
class LoadResult:
    requests_per_second: float
    p99_seconds: float
    cpu_seconds_per_request: float

    def __str__(self) -> str:
        return (
            f"{self.requests_per_second:,.0f} requests/s, p99 {self.p99_seconds * 1e3:.3g} ms, "
            f"CPU {self.cpu_seconds_per_request * 1e6:,.0f} µs each"
        )


@contextmanager
def start_server(
    harness: Harness, program: str, model: Path, worker_count: int
) -> Iterator[Server]:
    environment = os.environ | {"MODEL_PATH": str(model)}
    environment.pop("FTKIT_TOKEN", None)
    if program == "ftkit":
        command = f"{FTKIT} serve {model} -port 0 -workers {worker_count}"
    else:
        target = "tuned_app --no-access-log" if "tuned" in program else "app"
        command = (
            f"{harness.peers_directory}/bin/python -I -m uvicorn fastapi_app:{target} "
            f"--app-dir {Path(__file__).parent} --port 0 --workers {worker_count}"
        )
    log_path = harness.work_directory / "server.log"
    with (
        log_path.open("w") as log,
        subprocess.Popen(shlex.split(command), stdout=log, stderr=log, env=environment) as process,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                text = log_path.read_text()
                is_ready = program == "ftkit" or text.count("startup complete") == worker_count
                if is_ready and (match := re.search(r"http://127\.0\.0\.1:(\d+)", text)):
                    break
                time.sleep(0.05)
            else:
                raise CommandError(f"{command} did not start:\n{log_path.read_text()}")
            yield Server(int(match[1]), psutil.Process(process.pid))
        finally:
            process.terminate()


def format_requests(path: Path, batch_size: int | None) -> list[bytes]:
    texts = [line.decode() for line in read_lines(path)[:MAX_TEXT_COUNT]]
    if batch_size:
        bodies = [{"texts": batch} for batch in batched(texts, batch_size, strict=False)]
    else:
        bodies = [{"text": text} for text in texts]
    template = (
        b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        b"Content-Length: %d\r\n\r\n%s"
    )
    encoded = (json.dumps(body, ensure_ascii=False).encode() for body in bodies)
    return [template % (len(body), body) for body in encoded]


def generate_load(server: Server, requests: Iterator[bytes], seconds: float) -> LoadResult:
    """Send each connection's next request when its response is complete."""
    latencies: list[float] = []
    with ExitStack() as stack:
        poller = stack.enter_context(select.epoll())
        connections, send_times, buffers = {}, {}, {}
        for _ in range(CONNECTION_COUNT):
            connection = socket.create_connection(("127.0.0.1", server.port))
            connections[connection.fileno()] = stack.enter_context(connection)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            poller.register(connection, select.EPOLLIN)

        def send_request(descriptor: int) -> None:
            buffers[descriptor], send_times[descriptor] = b"", time.perf_counter()
            connections[descriptor].sendall(next(requests))

        start_cpu_seconds, start_time = server.measure_cpu_seconds(), time.perf_counter()
        for descriptor in connections:
            send_request(descriptor)
        while send_times:
            if not (events := poller.poll(TIMEOUT_SECONDS)):
                raise CommandError(f"no response in {TIMEOUT_SECONDS} s")
            for descriptor, _ in events:
                if not (chunk := connections[descriptor].recv(1 << 16)):
                    raise CommandError("the server closed a connection")
                buffers[descriptor] = response = buffers[descriptor] + chunk
                match = CONTENT_LENGTH.search(response)
                if not match or len(response) < match.end() + int(match[1]):
                    continue
                if not response.startswith(b"HTTP/1.1 200"):
                    raise CommandError(f"a request failed: {response[:500]!r}")
                latencies.append((now := time.perf_counter()) - send_times.pop(descriptor))
                if now - start_time < seconds and len(latencies) < MAX_REQUEST_COUNT:
                    send_request(descriptor)
        rate = len(latencies) / (time.perf_counter() - start_time)
        cpu_seconds = server.measure_cpu_seconds() - start_cpu_seconds
    return LoadResult(rate, quantiles(latencies, n=100)[-1], cpu_seconds / len(latencies))


def compare_throughput(harness: Harness, name: str, model: Path, text: Path) -> None:
    batch_sizes = {f"{name}, single texts": None, f"{name}, batches of {BATCH_SIZE}": BATCH_SIZE}
    workloads = {
        row: format_requests(text, size)
        for row, size in batch_sizes.items()
        if harness.is_selected(row)
    }
    results: dict[str, dict[str, LoadResult]] = {row: {} for row in workloads}
    for program in select_programs(harness) if workloads else ():
        with start_server(harness, program, model, worker_count=1) as server:
            for row, requests in workloads.items():
                generate_load(server, remaining_requests := cycle(requests), WARM_UP_SECONDS)
                results[row][program] = generate_load(server, remaining_requests, LOAD_SECONDS)
    for row, peer_results in results.items():
        result = peer_results.pop("ftkit")
        ratios = {
            peer: result.requests_per_second / other.requests_per_second
            for peer, other in peer_results.items()
        }
        cells = (f"{peer} ({ratios[peer]:.1f}x): {other}" for peer, other in peer_results.items())
        print_row(row, result, "<br>".join(cells), min(ratios.values(), default=0))


def compare_memory(harness: Harness, name: str, model: Path, text: Path) -> None:
    """PSS divides each shared page among its processes, so the sum counts it once."""
    requests, megabytes = cycle(format_requests(text, BATCH_SIZE)), {}
    for program in select_programs(harness)[:2]:
        with start_server(harness, program, model, worker_count=4) as server:
            for _ in range(4):  # new connections each time, to reach every worker
                generate_load(server, requests, WARM_UP_SECONDS)
            sizes = (process.memory_full_info().pss for process in server.list_processes())
            megabytes[program] = sum(sizes) / 1e6
    own = megabytes.pop("ftkit")
    cells = "<br>".join(f"{peer}: PSS {size:.0f} MB" for peer, size in megabytes.items())
    print_row(name, f"PSS {own:.0f} MB", cells, min(megabytes.values(), default=0) / own)


def select_programs(harness: Harness) -> list[str]:
    return [name for name in PROGRAMS if name == "ftkit" or harness.is_peer_selected(name)]


def benchmark_serving(harness: Harness) -> None:
    flags = "-dim 100 -lr 0.25 -wordNgrams 2 -bucket 500000 -format fasttext"
    bigrams = harness.train_model(
        "ag-serve", f"supervised -input {harness.get_data_file('ag.train')} {flags}"
    )
    news, sentences = map(harness.create_unlabeled_file, ("ag.train", "tatoeba.train"))
    compare_throughput(harness, "serve lid.176", harness.get_data_file("lid.176.ftz"), sentences)
    compare_throughput(harness, "serve ag bigrams", bigrams, news)
    name = f"serve, memory of 4 workers, {bigrams.stat().st_size / 1e6:.0f} MB model"
    if harness.is_selected(name):
        compare_memory(harness, name, bigrams, news)
