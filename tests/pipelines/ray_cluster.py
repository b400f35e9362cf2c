"""Score `in` on two local Ray nodes, kill a worker while it writes, and print a JSON report."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil

import ftkit
from ftkit.pipelines.ray_engine import PRIVATE_NODE_OPTIONS, isolate_ray


def kill_writing_worker(future):
    while wait([future], timeout=0.005).not_done:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                paths = [file.path for file in process.open_files()]
                if any(path.endswith(".tmp") and ".ftkit" not in path for path in paths):
                    process.kill()
                    return True
    return False


def describe_processes():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    pids = {process.pid for process in processes}
    sockets = [c for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"]
    commands = [" ".join(p.cmdline()) for p in processes if p.status() != "zombie"]
    return {
        "listening_addresses": sorted({c.laddr.ip.removeprefix("::ffff:") for c in sockets}),
        "has_api_server": any("dashboard/dashboard.py" in command for command in commands),
    }


with isolate_ray() as ray, ThreadPoolExecutor() as executor:
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, **PRIVATE_NODE_OPTIONS)
        ray.init(cluster.address, log_to_driver=False)
        future = executor.submit(ftkit.score, sys.argv[1], "in", output="out", engine="ray")
        report = {
            "killed_worker": kill_writing_worker(future),
            "document_count": future.result()["documents"],
            "node_count": len(ray.nodes()),
        }
        print(json.dumps(report | describe_processes()))
    finally:
        ray.shutdown()
        cluster.shutdown()
