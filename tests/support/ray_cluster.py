"""A real Ray cluster of two nodes on loopback, in a process of its own."""

import importlib.util
import ipaddress
import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress

import psutil

from tests.support.command import environment
from tests.support.needs import needs
from xbench.runner.remote.ray_connection import LOOPBACK_ENVIRONMENT, NO_TPU, without_api_server


class RayCluster:
    def __init__(self, process, variables):
        self._process, self.environment = process, variables
        self.address = process.stdout.readline().strip()
        assert self.address.startswith("127.0.0.1:")

    def processes(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    def remove_second_node(self):
        print(file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "removed\n"


@contextmanager
def ray_cluster(**second_node_resources):
    needs(importlib.util.find_spec("ray"), "Ray")
    # Short, for the paths of Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="xt", dir="/tmp", ignore_cleanup_errors=True) as folder:
        variables = {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        variables |= {"RAY_AUTH_MODE": "token", **LOOPBACK_ENVIRONMENT}
        command = [sys.executable, "-m", __name__, json.dumps(second_node_resources)]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=environment(**variables)
        ) as process:
            yield RayCluster(process, variables)


def assert_loopback_only(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.Error):
            # That server is the one part of Ray that asks after clouds.
            assert not any(word.endswith("dashboard/dashboard.py") for word in process.cmdline())
            for connection in process.net_connections("inet"):
                addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
    assert addresses
    for address in addresses:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback, address


def _serve(resources):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        with without_api_server():
            cluster.add_node(include_dashboard=False, no_monitor=True, resources=dict(NO_TPU))
        second = cluster.add_node(resources={**NO_TPU, **resources})
        print(cluster.address, file=answers, flush=True)
        for _ in sys.stdin:
            cluster.remove_node(second, allow_graceful=True)
            print("removed", file=answers, flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]))
