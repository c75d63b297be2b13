"""From `--hosts` and its tables to commands."""

import json
import os
import socket
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.command import refusal
from xbench.errors import UsageError
from xbench.runner.config import load_config
from xbench.runner.remote.hosts import command_of, find_hosts
from xbench.runner.remote.placement import place
from xbench.schema.config import HostConfig

AWKWARD = st.text(" \t'\"\\$`!#&;|*?<>(){}[]~=%é-a", min_size=1, max_size=12)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(AWKWARD, AWKWARD)
def test_names_stay_text_on_the_remote_command_line(tmp_path_factory, word, name):
    home = tmp_path_factory.mktemp("home")
    folder, name = home / f"f{name}", f"n{name}"
    folder.mkdir()
    (folder / f"{name}.sh").write_text("export SOURCED=$#")
    (folder / name).write_text('#!/bin/sh\nprintf "%s\\n" "$WORD" "$PWD" "$SOURCED" "$1"')
    (folder / name).chmod(0o755)
    host = HostConfig(
        destination="me@gpu1",
        launcher=["env", f"WORD={word}"],
        folder=f"~/{folder.name}",
        setup=f"{name}.sh",
        python=f"./{name}",
    )
    *_, separator, destination, line = command_of(host)
    assert (separator, destination) == ("--", "me@gpu1")
    # As sshd runs it.
    variables = {"PATH": os.environ["PATH"], "HOME": str(home)}
    done = subprocess.run(["sh", "-c", line], env=variables, capture_output=True, text=True)
    assert done.stdout.split("\n") == [word, str(folder), "0", "-c", ""], done.stderr


@pytest.mark.parametrize(
    "name", ["-oProxyCommand=x", "me@-x", "-x@gpu", "a b", "a;b", "$(x)", "`x`", "a\nb", "a'b"]
)
def test_what_is_no_destination_is_refused_as_a_flag_and_in_a_table(name, tmp_path):
    with pytest.raises(UsageError, match="--hosts"):
        find_hosts([name], {})
    (tmp_path / "x.toml").write_text(f"[hosts.a]\ndestination = {json.dumps(name)}")
    with pytest.raises(UsageError, match=r"x\.toml: hosts\.a\.destination"):
        load_config(tmp_path / "x.toml")


def test_a_table_goes_to_its_own_name_unless_it_has_a_launcher():
    tables = {
        "gpu1": HostConfig(python=sys.executable),
        "my box": HostConfig(launcher=["srun"]),
        "queue": HostConfig(destination="login", launcher=["srun"]),
    }
    hosts = find_hosts(["local, gpu1,my box", "queue,ssh://me@[::1]:22"], tables)
    destinations = [host.destination for host in hosts.values()]
    assert destinations == ["local", "gpu1", "local", "login", "ssh://me@[::1]:22"]
    assert [command_of(hosts[name])[0] for name in ("gpu1", "my box")] == ["ssh", "srun"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('launcher = "srun -N1"', "give a list"),
        ('pyton = "python3"', "Did you mean 'python'"),
        ('host = "gpu1"', "write destination"),
        ('python = ""', "hosts.a.python"),
    ],
)
def test_a_mistake_in_a_table_is_named(table, cause, tmp_path):
    (tmp_path / "x.toml").write_text(f"[hosts.a]\n{table}")
    with pytest.raises(UsageError, match=cause):
        load_config(tmp_path / "x.toml")


@pytest.mark.parametrize(
    ("names", "ray", "cause"),
    [(["a,a"], None, "twice"), ([" , "], None, "empty"), (["a"], "local", "use one")],
)
def test_a_mistake_in_the_flags_is_named(names, ray, cause):
    with pytest.raises(UsageError, match=cause):
        place(names, ray, {})


def test_a_ray_address_that_leads_nowhere_is_refused_at_once():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "nothing answers" in refusal("compare", "rmsnorm", "--ray", address)
    assert "HOST:PORT" in refusal("compare", "rmsnorm", "--ray", "127.0.0.1")
