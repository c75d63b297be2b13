"""Each flag, exit status and schema field of f1cddf5 still exists. Additions are allowed."""

import json
import re
import signal
import subprocess
import time
from pathlib import Path

import jsonschema
import pytest

from tests.support.command import COMMAND, environment, strict_json, xbench

FROZEN = Path(__file__).with_name("f1cddf5")
COMMANDS = json.loads((FROZEN / "commands.json").read_text())
EXIT_STATUSES = json.loads((FROZEN / "exit_statuses.json").read_text())


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_every_flag_and_choice(command):
    done = xbench(*command.split(), "--help")
    assert done.returncode == 0, done.stderr
    # An option's line starts with its names and its choices. Two spaces end that part.
    words = {}
    for start in re.findall(r"^ {1,4}(-.*?)(?:  .*)?$", done.stdout, re.MULTILINE):
        for flag in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", start):
            words[flag] = set(re.findall(r"\w+", start))
    assert set(COMMANDS[command]["flags"]) - words.keys() == set()
    for flag, choices in COMMANDS[command]["choices"].items():
        assert words[flag] >= set(choices), flag


@pytest.mark.parametrize(("line", "status"), EXIT_STATUSES.items())
def test_an_exit_status(folder, line, status):
    done = xbench(*line.split(), cwd=folder)
    assert done.returncode == status, done.stderr + done.stdout


def test_an_interrupted_run_exits_with_130(tmp_path):
    launcher = '["sh", "-c", "touch started; exec cat >/dev/null"]'
    (tmp_path / "xbench.toml").write_text(f"[hosts.waiting]\nlauncher = {launcher}\n")
    with subprocess.Popen(
        [*COMMAND, "compare", "rmsnorm", "--backends", "torch", "--hosts", "waiting"],
        cwd=tmp_path,
        env=environment(),
        # A shell's background job ignores SIGINT, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while process.poll() is None and not (tmp_path / "started").exists():
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()


def fields(schema, node=None, path=""):
    """Each field's path with each type and enum value. The names in `$defs` do not count."""
    node = schema if node is None else node
    if "$ref" in node:
        yield from fields(schema, schema["$defs"][node["$ref"].rpartition("/")[2]], path)
    for option in node.get("anyOf", []):
        yield from fields(schema, option, path)
    if "type" in node:
        yield path, node["type"]
    for value in node.get("enum", [node["const"]] if "const" in node else []):
        yield path, f"value {value}"
    for name, child in node.get("properties", {}).items():
        yield from fields(schema, child, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if isinstance(node.get(key), dict):
            yield from fields(schema, node[key], f"{path}[]")


def test_the_schema_keeps_every_field_and_accepts_the_old_reports():
    schema = strict_json(xbench("schema").stdout)
    released = set(fields(json.loads((FROZEN / "schema.json").read_text())))
    assert (".results[].timing.median_us", "number") in released
    assert released - set(fields(schema)) == set()
    for name in ("report.json", "check.json", "killed.json"):
        jsonschema.validate(json.loads((FROZEN / name).read_text()), schema)
