"""Calls in both directions between the worker and one row's process."""

import io
import math
import mmap
import os
import pickle
from multiprocessing.connection import Connection
from typing import Any

import torch

from xbench.backends.user.plugin import BrokenPlugin
from xbench.errors import Failed, ProcessDied, TimedOut, Unavailable, Unsupported, UsageError, Wrong
from xbench.measure.check.bits import as_integers

_ALIGNMENT = 64
# These keep their meaning in the other process. The more specific ones come first.
KNOWN_ERRORS = (BrokenPlugin, Unavailable, Unsupported, Wrong, ProcessDied, TimedOut, Failed)


class SharedMemory:
    """Holds the tensors of the message in flight. Only one process runs at a time, so all share it.

    It is no file in /dev/shm, which containers keep small.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu")

    def view(self, start: int, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        end = start + math.prod(shape) * dtype.itemsize
        if os.fstat(self.descriptor).st_size < end:
            os.ftruncate(self.descriptor, end)
        if len(self._bytes) < end:
            self._bytes = torch.frombuffer(mmap.mmap(self.descriptor, 0), dtype=torch.uint8)
        # As integers, so that every bit survives the copy, even in an invalid bool.
        return as_integers(self._bytes[start:end].view(dtype).view(shape))

    def release(self, above_bytes: int) -> None:
        if os.fstat(self.descriptor).st_size > above_bytes:
            os.ftruncate(self.descriptor, 0)


class _Pickler(pickle.Pickler):
    memory: SharedMemory
    used_bytes = 0

    def persistent_id(self, value: object) -> object:
        if not isinstance(value, torch.Tensor):
            return None
        start = self.used_bytes
        self.used_bytes += -(-value.nbytes // _ALIGNMENT) * _ALIGNMENT
        if value.numel():
            self.memory.view(start, value.shape, value.dtype).copy_(as_integers(value.detach()))
        return start, value.shape, value.dtype, value.device


class _Unpickler(pickle.Unpickler):
    memory: SharedMemory

    def persistent_load(self, place: Any) -> torch.Tensor:
        start, shape, dtype, device = place
        tensor = torch.empty(shape, dtype=dtype, device=device)
        if tensor.numel():
            as_integers(tensor).copy_(self.memory.view(start, shape, dtype))
        return tensor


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
        pickler.memory = self._memory
        pickler.dump(message)
        try:
            self.connection.send_bytes(data.getvalue())
        except OSError:
            raise EOFError from None

    def receive(self) -> Any:
        try:
            unpickler = _Unpickler(io.BytesIO(self.connection.recv_bytes()))
        except OSError:
            raise EOFError from None
        unpickler.memory = self._memory
        return unpickler.load()
