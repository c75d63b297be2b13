"""The settings of a process that launches kernels."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from xbench.backends.base import Context
from xbench.measure.devices.cpu import keeping_freed_memory
from xbench.measure.devices.pool import DevicePool
from xbench.ops.precision import products_in
from xbench.protocol.plan import Settings


def new_context(settings: Settings, scratch: list[Path], host: str | None = None) -> Context:
    threads = settings.threads or torch.get_num_threads()
    devices = DevicePool(host or socket.gethostname(), settings.device, threads)
    return Context(settings.model_copy(update={"threads": threads}), devices, scratch)


@contextmanager
def measuring(settings: Settings) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(settings.threads or before)
    try:
        with keeping_freed_memory(), torch.no_grad(), products_in(settings.precision):
            yield
    finally:
        torch.set_num_threads(before)
