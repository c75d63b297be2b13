"""Joining a Ray cluster, or starting one that listens only on this machine."""

import importlib.util
import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout
from typing import Any
from urllib.parse import urlsplit

from xbench.errors import UsageError
from xbench.schema.config import LOCAL

LOOPBACK_ENVIRONMENT = {
    # Despite its name this applies on Linux too. Without it, Ray uses the local address
    # that has a route to the internet, even when given 127.0.0.1, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# On finding a TPU, Ray asks Google's metadata server about it.
NO_TPU = {"TPU": 0.0}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CONNECT_S = 10.0


def without_api_server() -> AbstractContextManager[object]:
    """Even with the dashboard and usage statistics off, that server probes cloud metadata URLs.

    Ray has no setting for this. If a release renames the method, this raises and nothing starts.
    """
    from unittest import mock

    return mock.patch("ray._private.node.Node.start_api_server")


@contextmanager
def connected(address: str) -> Iterator[None]:
    if importlib.util.find_spec("ray") is None:
        raise UsageError("--ray needs Ray: pip install 'xbench-harness[ray]'.")
    if address == LOCAL or (address != "auto" and _reachable_host(address) in _LOOPBACK):
        os.environ.update(LOOPBACK_ENVIRONMENT)  # Ray reads them as it is imported.
    if address == LOCAL:
        # Or Ray would leave a token in the user's home folder.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    # Or a thread that calls Ray after its shutdown would start a new cluster, with Ray's defaults.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    import ray

    with ExitStack() as stack:
        # Ray prints messages about dead nodes to standard output, where the report goes.
        stack.enter_context(redirect_stdout(sys.stderr))
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address == LOCAL:
            # Short, as Ray's sockets go in it, and their paths must fit in about 100 bytes.
            folder = tempfile.TemporaryDirectory(
                prefix="xb", dir="/tmp", ignore_cleanup_errors=True
            )
            options |= {"_temp_dir": stack.enter_context(folder)}
            options |= {"include_dashboard": False, "resources": dict(NO_TPU)}
        stack.callback(ray.shutdown)
        try:
            with without_api_server():
                ray.init(address, **options)
        except Exception as error:
            raise UsageError(f"--ray {address}: {str(error).strip()}") from None
        yield


def _reachable_host(address: str) -> str:
    """Test the address first, because Ray itself would retry for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or address.startswith("http"):
        raise UsageError(
            f"--ray {address!r}: give the head node as HOST:PORT (often port 6379), auto, or local."
        )
    try:
        socket.create_connection((host, port), _CONNECT_S).close()
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"--ray {address}: nothing answers there ({getattr(error, 'strerror', None) or error})."
            " Check the address, and that `ray start --head` has run."
        ) from None
    return host
