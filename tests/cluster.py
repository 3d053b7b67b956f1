"""Real Ray nodes on loopback, each started and ended by its pid."""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.training import running, running_descant, wait_until

# The switch that keeps Ray on loopback also makes `ray start` refuse a second node, so that check is lifted.
RAY_COMMAND = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER, services.get_node_ip_address = True, lambda *_: "127.0.0.1"
main()
"""
RAY = [sys.executable, "-c", RAY_COMMAND]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def workers_of(node_pid):
    """The processes of the node's replicas."""
    workers = []
    for process in psutil.Process(node_pid).children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::ReplicaActor"):
                workers.append(process)
    return workers


class Cluster:
    def __init__(self, home):
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks cloud metadata addresses
        self.home, self.port, self.api = home, free_port(), f"http://127.0.0.1:{free_port()}"
        self.address = f"127.0.0.1:{self.port}"
        self.env = {
            "HOME": str(home),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"{self.api}/unused",
            "RAY_worker_niceness": "0",
            "RAY_health_check_initial_delay_ms": "1000",
            "RAY_health_check_period_ms": "1000",
            "RAY_health_check_failure_threshold": "3",
        }

    @contextmanager
    def node(self, *options):
        log = self.home / f"node-{secrets.token_hex(4)}.log"
        ports = f"--dashboard-agent-listen-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"
        command = *RAY, "start", "--block", "--object-store-memory=200000000", *ports, *options
        with (
            log.open("w") as stream,
            running(
                *command,
                env={**os.environ, **self.env, "PYTHONUNBUFFERED": "1"},
                stdout=stream,
                stderr=stream,
            ) as node,
        ):
            wait_until(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
            assert node.poll() is None, log.read_text()
            yield node

    def extra_node(self, *options):
        return self.node(f"--address={self.address}", *options)

    def ray(self, *arguments, check=True, env=None):
        command = [*RAY, "job", arguments[0], f"--address={self.api}", *map(str, arguments[1:])]
        done = subprocess.run(
            command,
            env={**os.environ, **self.env, **(env or {})},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def train(self, *arguments):
        return running_descant("train", *arguments, "--address", self.address, env=self.env)
