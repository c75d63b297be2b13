"""Starting rows' processes quickly: by forking one that has imported PyTorch and done nothing else.

A process that has opened a GPU or used OpenMP cannot be forked, so the worker's own will not do.
"""

import os
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, NoReturn

from xbench.backends.registry import named_backends
from xbench.processes import Tail, die_with_parent
from xbench.worker.isolation.channel import SharedMemory
from xbench.worker.isolation.child import import_own_modules, serve_row

_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; from xbench.worker.isolation.fork_server import serve;"
    " serve(int(sys.argv[1]), int(sys.argv[2]))"
)
_NUMBER_BYTES = 8


class ForkServer(AbstractContextManager["ForkServer"]):
    def __init__(self) -> None:
        self.memory = SharedMemory(os.memfd_create("xbench"))
        self._socket, self._other_end = socket.socketpair()
        self._pid: int | None = None
        self._unwaited: list[int] = []
        self._spawned: subprocess.Popen[bytes] | None = None

    def fork_now(self, closing: IO[bytes]) -> None:
        """For a process that is still fit to fork. Otherwise the first use starts a new Python."""
        named_backends()
        if (pid := os.fork()) == 0:
            os.close(closing.fileno())
            self._socket.close()
            serve(self._other_end.detach(), self.memory.descriptor)
        self._pid = pid
        self._other_end.close()

    def start(self) -> tuple[int, Connection, Tail]:
        """A new process, which leads its own session; the connection to it; and its output."""
        if self._pid is None:
            descriptors = self._other_end.fileno(), self.memory.descriptor
            path = [*sys.path, str(Path(__file__).parents[3])]
            self._spawned = subprocess.Popen(
                [sys.executable, "-c", _BOOT, *map(str, descriptors), *path],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
            self._pid = self._spawned.pid
            self._other_end.close()
        (ours, theirs), (read_end, write_end) = socket.socketpair(), os.pipe()
        with theirs, os.fdopen(write_end, "wb"):
            pid = self._ask(0, theirs.fileno(), write_end)
        return pid, Connection(ours.detach()), Tail(os.fdopen(read_end, "rb"))

    def wait(self, pid: int) -> int:
        """The exit status of a process that has ended, or is about to."""
        return self._ask(pid)

    def wait_later(self, pid: int) -> None:
        self._unwaited.append(pid)

    def reap(self) -> None:
        """Between Plans."""
        while self._unwaited:
            self.wait(self._unwaited.pop())

    def _ask(self, number: int, *descriptors: int) -> int:
        socket.send_fds(self._socket, [number.to_bytes(_NUMBER_BYTES, "big")], descriptors)
        if not (answer := self._socket.recv(_NUMBER_BYTES)):
            raise RuntimeError("the process that starts kernels' processes has died")
        return int.from_bytes(answer, "big", signed=True)

    def __exit__(self, *exception: object) -> None:
        self._socket.close()
        self._other_end.close()
        os.close(self.memory.descriptor)
        if self._spawned is not None:
            self._spawned.kill()
            self._spawned.wait()


def serve(control_descriptor: int, memory_descriptor: int) -> NoReturn:
    """Each request is a process to wait for, or 0 with the descriptors of a new one."""
    try:
        control = socket.socket(fileno=control_descriptor)
        import_own_modules()
        while (request := socket.recv_fds(control, _NUMBER_BYTES, 2))[0]:
            if pid := int.from_bytes(request[0], "big"):
                answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            elif (answer := os.fork()) == 0:
                control.close()
                _run_child(*request[1], memory_descriptor)
            for descriptor in request[1]:
                os.close(descriptor)
            control.sendall(answer.to_bytes(_NUMBER_BYTES, "big", signed=True))
    finally:
        os._exit(0)


def _run_child(*descriptors: int) -> NoReturn:
    connection, output, memory = descriptors
    try:
        os.setsid()
        # It is stopped most of the time, and so would never see its connection close.
        die_with_parent()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.set_inheritable(connection, False)
        os.dup2(output, 1)
        os.dup2(output, 2)
        with suppress(EOFError, KeyboardInterrupt):
            serve_row(Connection(connection), SharedMemory(memory))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
