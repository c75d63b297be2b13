"""A real OpenSSH server on loopback, with keys and a client config of its own."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.command import ROOT
from tests.support.live_run import wait_until
from tests.support.needs import needs

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def free_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        return held.getsockname()[1]


class Sshd:
    """With `environment`, every destination but `unknown-key` and `closed` leads to it."""

    def __init__(self, folder: Path):
        needs(SSHD and shutil.which("ssh"), "OpenSSH")
        self.port = free_port()
        for key in ("host", "user"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "known").write_text(f"tests {(folder / 'host.pub').read_text()}")
        # Bound but not listening: connections are refused, and nobody else can take the port.
        self._closed = socket.socket()
        self._closed.bind(("127.0.0.1", 0))
        (folder / "client").write_text(
            f"Host closed\n Port {self._closed.getsockname()[1]}\n"
            "Host unknown-key\n HostKeyAlias unknown\n"
            f"Host *\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n"
            f" IdentityFile {folder}/user\n IdentitiesOnly yes\n IdentityAgent none\n"
            f" HostKeyAlias tests\n UserKnownHostsFile {folder}/known\n"
            " GlobalKnownHostsFile /dev/null\n StrictHostKeyChecking yes\n RequestTTY force\n"
        )
        # ssh finds ~/.ssh by the password file and not by HOME, so the config goes in by PATH.
        tools, home = folder / "bin", folder / "home"
        tools.mkdir()
        home.mkdir()
        (tools / "ssh").write_text(
            f'#!/bin/sh\nexec {shutil.which("ssh")} -F {shlex.quote(f"{folder}/client")} "$@"\n'
        )
        (tools / "ssh").chmod(0o755)
        self.environment = {"PATH": f"{tools}:{os.environ['PATH']}"}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        (folder / "server").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nMaxStartups 50\n"
            f'SetEnv "PATH={path}" "PYTHONPATH={ROOT}" "HOME={home}"\n'
        )
        self._process = subprocess.Popen(
            [SSHD, "-D", "-f", folder / "server", "-E", folder / "log"]
        )
        wait_until(self._listens, "sshd to listen")

    def _listens(self):
        assert self._process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def running(self):
        """Whatever its sessions have started."""
        return psutil.Process(self._process.pid).children(recursive=True)

    def cut(self):
        """Kill the server and its ends of all connections, but not the commands that they run."""
        if self._process.poll() is None:
            sessions = self.running()
            self._process.kill()
            self._process.wait()
            for process in sessions:
                with suppress(psutil.Error):
                    if process.name().startswith("sshd"):
                        process.kill()

    def close(self):
        self.cut()
        self._closed.close()
