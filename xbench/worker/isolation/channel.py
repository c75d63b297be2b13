"""Calls in both directions between the worker and one row's process."""

import io
import mmap
import os
import pickle
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from xbench.backends.user.plugin import BrokenPlugin
from xbench.errors import Failed, ProcessDied, TimedOut, Unavailable, Unsupported, UsageError, Wrong

_WINDOW_BYTES = 32 << 20
# These keep their meaning in the other process. The more specific ones come first.
KNOWN_ERRORS = (BrokenPlugin, Unavailable, Unsupported, Wrong, ProcessDied, TimedOut, Failed)


class SharedMemory:
    """Tensors pass through this window. Only one process runs at a time, so all share it.

    It is small and used again and again, as new pages cost far more than the copy. It is no file in
    /dev/shm, which containers keep small.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        # `ulimit -f` applies to it too.
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        os.ftruncate(descriptor, limit if 0 < limit < _WINDOW_BYTES else _WINDOW_BYTES)
        self.window = torch.frombuffer(mmap.mmap(descriptor, 0), dtype=torch.uint8)

    def pieces(self, tensors: list[Tensor]) -> Iterator[list[tuple[Tensor, Tensor]]]:
        """For each filling of the window, parts of the dense tensors and their places in it."""
        filling: list[tuple[Tensor, Tensor]] = []
        used = 0
        for tensor in tensors:
            # As bytes, so that every bit survives, even in a NaN or an invalid bool.
            rest = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)
            while len(rest):
                if used == len(self.window):
                    yield filling
                    filling, used = [], 0
                size = min(len(rest), len(self.window) - used)
                filling.append((rest[:size], self.window[used : used + size]))
                rest, used = rest[size:], used + size
        if filling:
            yield filling


class _Pickler(pickle.Pickler):
    tensors: list[Tensor]

    def persistent_id(self, value: object) -> object:
        if not isinstance(value, Tensor):
            return None
        self.tensors.append(value.detach().contiguous())
        return value.shape, value.dtype, value.device


class _Unpickler(pickle.Unpickler):
    tensors: list[Tensor]

    def persistent_load(self, kind: Any) -> Tensor:
        self.tensors.append(torch.empty(kind[0], dtype=kind[1], device=kind[2]))
        return self.tensors[-1]


class Channel:
    """`handler` has the methods that the other end may call. Raises EOFError if that end dies."""

    def __init__(self, connection: Connection, memory: SharedMemory, handler: object) -> None:
        self.connection, self._memory, self._handler = connection, memory, handler
        self.waiting = False
        """Whether a call has had no answer yet."""

    def call(self, method: str, *arguments: object) -> Any:
        self.waiting = True
        self.send(("call", method, arguments))
        return self.serve()

    def serve(self) -> Any:
        """Answer the other end's calls, until it answers ours."""
        while (message := self.receive())[0] == "call":
            try:
                answer = "return", getattr(self._handler, message[1])(*message[2])
            except (*KNOWN_ERRORS, UsageError) as error:
                kind = next((kind for kind in KNOWN_ERRORS if isinstance(error, kind)), UsageError)
                answer = "raise", (kind, str(error))
            # Neither may keep its tensors alive while the other end works.
            del message
            self.send(answer)
            del answer
        self.waiting = False
        if message[0] == "raise":
            raise message[1][0](message[1][1])
        return message[1]

    def send(self, message: object) -> None:
        pickler = _Pickler(data := io.BytesIO())
        pickler.tensors = []
        pickler.dump(message)
        with _closed_as_eof():
            self.connection.send_bytes(data.getvalue())
            for filling in self._memory.pieces(pickler.tensors):
                for part, place in filling:
                    place.copy_(part)
                self.connection.send_bytes(b"full")
                self.connection.recv_bytes()

    def receive(self) -> Any:
        with _closed_as_eof():
            unpickler = _Unpickler(io.BytesIO(self.connection.recv_bytes()))
            unpickler.tensors = []
            message = unpickler.load()
            for filling in self._memory.pieces(unpickler.tensors):
                self.connection.recv_bytes()
                for part, place in filling:
                    part.copy_(place)
                self.connection.send_bytes(b"read")
        return message


@contextmanager
def _closed_as_eof() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise EOFError from None
