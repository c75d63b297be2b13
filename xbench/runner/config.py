"""xbench.toml: users' own programs and machines."""

import difflib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from xbench.backends.registry import is_taken
from xbench.backends.user.command import PLACEHOLDERS
from xbench.cases.sweep import parse_shapes
from xbench.errors import UsageError, explain, require_utf8, unknown, warn
from xbench.ops.registry import all_ops, forward_name
from xbench.ops.traced.op import TracedOp
from xbench.schema.case import as_list
from xbench.schema.config import Config, ProgramConfig
from xbench.text_files import read_toml

DEFAULT_PATH = Path("xbench.toml")


def load_config(paths: Path | Sequence[Path] | None) -> Config:
    """The tables of the named files, or else of the working folder's if it has one."""
    if not paths:
        paths = [DEFAULT_PATH] if DEFAULT_PATH.exists() else []
    merged = Config()
    for path in as_list(paths):
        for kind, tables in _load_one(path):
            earlier = getattr(merged, kind)
            for name, table in tables.items():
                if earlier.get(name, table) != table:
                    warn(f"{path}: its [{kind}.{name}] replaces that of an earlier --config.")
                earlier[name] = table
    return merged


def _load_one(path: Path) -> Config:
    document = read_toml(path)
    for key in document.keys() - Config.model_fields.keys():
        raise UsageError(f"{path}: {unknown('table', key, Config.model_fields)}")
    try:
        config = Config.model_validate(document)
    except ValidationError as error:
        raise UsageError(f"{path}: {explain(error).replace('.;', ';').rstrip('.')}.") from None
    tables = {name: _resolved(path, name, table) for name, table in config.backends.items()}
    return config.model_copy(update={"backends": tables})


def _resolved(path: Path, name: str, table: ProgramConfig) -> ProgramConfig:
    """The table, checked against the known ops, with its folder made absolute."""

    @contextmanager
    def key(key_name: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            dot = "." if key_name else ""
            raise UsageError(f"{path}: backends.{name}{dot}{key_name}: {error}") from None

    with key(""):
        if is_taken(name):
            raise UsageError("a backend already has that name: choose another.")
        if not re.fullmatch(r"[^\s,=/]([^,=/]*[^\s,=/])?", name):
            raise UsageError("--backends could not name it: leave out commas, = and /.")
    # A user's op may have the name of one of our ops from a reference, or nearly that name.
    known = [op for op, found in all_ops().items() if not isinstance(found, TracedOp)]
    listed = [forward_name(op) for op in table.ops or []]
    unknown_names = [op for op in listed if op not in known]
    with key("ops"):
        # Any other name may be that of an op in a file which this run does not load.
        for op in unknown_names:
            if op not in all_ops() and difflib.get_close_matches(op.lower(), known, cutoff=0.85):
                raise unknown("op", op, all_ops())
    ops = [op for op in all_ops().values() if table.ops is None or op.name in listed]
    # Reversed, so that a plugin's parameter does not replace ours of the same name.
    parameters = {parameter: op for op in reversed(ops) for parameter in op.defaults()}
    for placeholder, table_key in table.placeholders.items():
        with key(table_key):
            if placeholder not in (*PLACEHOLDERS, *parameters) and not unknown_names:
                error = unknown("placeholder", placeholder, [*PLACEHOLDERS, *parameters])
                raise UsageError(f"{error} For the text itself, double the braces.")
    params = dict(table.params)
    with key("params"):
        for parameter, values in table.params.items():
            if parameter in parameters:
                owner = parameters[parameter]
                params[parameter] = [owner.parameters({parameter: v})[parameter] for v in values]
            elif not unknown_names:
                raise unknown("parameter", parameter, parameters)
    with key("shapes"):
        shapes = table.shapes and [
            "x".join(map(str, shape)) for text in table.shapes for shape in parse_shapes(text)
        ]
    folder = os.path.abspath(path.parent / os.path.expanduser(table.folder))  # noqa: PTH100, PTH111
    require_utf8(folder)
    return table.model_copy(update={"folder": folder, "params": params, "shapes": shapes})
