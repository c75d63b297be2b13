"""The tables of xbench.toml: docs/own-programs.md and docs/commands.md."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from xbench.dtypes import DType, parse_dtype
from xbench.errors import unknown
from xbench.schema.case import Param, as_list
from xbench.schema.result import Cache

# `{{name}}` is the text `{name}`, and `${name}` belongs to a shell.
PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|(?<!\$)\{([A-Za-z_][\w-]*)\}")
MICROSECONDS = {"ns": 1e-3, "us": 1.0, "µs": 1.0, "μs": 1.0, "ms": 1e3, "s": 1e6}
MAX_ITERS = 10**9

_VENDORS = {
    **{name: name for name in ("cpu", "nvidia", "amd", "ascend")},
    "cuda": "nvidia",
    "hip": "amd",
    "npu": "ascend",
}
_READERS = ("xbench", "regex", "gbench", "nvbench", "wall")
_READ_BY = {"pattern": ("regex",), "unit": ("regex",), "benchmark": ("gbench", "nvbench")}


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    example: ClassVar[str]
    synonyms: ClassVar[dict[str, str]]
    """Keys that users may guess, and the right key for each."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError(f"it must be a table, with a line such as {cls.example}")
        for key in table:
            if key in cls.synonyms:
                raise ValueError(f"unknown key {key!r}: write {cls.synonyms[key]}")
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        for key, field in cls.model_fields.items():
            if field.is_required() and key not in table:
                raise ValueError(f"it has no {key}: add one, such as {cls.example}")
        return table


class ProgramConfig(_Table):
    """A `[backends.NAME]` table."""

    example = 'command = ["./demo"]'
    synonyms = {"cwd": "folder", "environment": "env", "regex": "pattern", "cmd": "command"}

    command: list[str]
    reads: str = "xbench"
    pattern: str | None = None
    unit: str | None = None
    """For a pattern with no `unit` group."""
    benchmark: str | None = None
    """A pattern for the name of one benchmark among several."""
    folder: str = "."
    """Where it runs. Loading the file makes this absolute."""
    env: dict[str, str] = {}
    device: str | None = None
    """A vendor."""
    ops: list[str] | None = None
    dtypes: list[DType] | None = None
    shapes: list[str] | None = None
    params: dict[str, list[Param]] = {}
    """The values that it runs, for parameters that no placeholder passes or that are limited."""
    cache: Cache | None = None
    iters: Annotated[int, Field(ge=1, le=MAX_ITERS)] | None = None
    warmup: Annotated[int, Field(ge=0, le=MAX_ITERS)] | None = None
    description: str = ""

    @property
    def placeholders(self) -> dict[str, Literal["command", "env", "benchmark"]]:
        """Each, with the key that holds it."""
        return {
            **dict.fromkeys(_names(self.benchmark or ""), "benchmark"),
            **dict.fromkeys(_names(*self.env.values()), "env"),
            **dict.fromkeys(_names(*self.command), "command"),
        }

    @field_validator("command", mode="before")
    @classmethod
    def _words(cls, command: Any) -> Any:
        if not isinstance(command, list) or not command or command[0] == "":
            raise ValueError('give a list, as ["./demo", "--iters", "{iters}"]: no shell splits it')
        return [_text(word) for word in command]

    @field_validator("env", mode="before")
    @classmethod
    def _variables(cls, env: Any) -> Any:
        if not isinstance(env, dict) or not all(re.fullmatch(r"[^=\0]+", name) for name in env):
            raise ValueError('give a table of variables, as { OMP_NUM_THREADS = "{threads}" }')
        return {name: _text(value) for name, value in env.items()}

    @field_validator("ops", "dtypes", "shapes", mode="before")
    @classmethod
    def _lists(cls, given: Any, info: ValidationInfo) -> Any:
        if given is None:
            return None
        if not (values := as_list(given)):
            raise ValueError("it is empty, so nothing could run: fill it in, or leave it out")
        return [parse_dtype(v) for v in values] if info.field_name == "dtypes" else values

    @field_validator("params", mode="before")
    @classmethod
    def _values(cls, params: Any) -> Any:
        if not isinstance(params, dict):
            raise ValueError("give a table, as { eps = 1e-5, residual = true }")
        return {name: as_list(value) for name, value in params.items()}

    @field_validator("reads", "unit", "device")
    @classmethod
    def _choice(cls, word: str | None, info: ValidationInfo) -> str | None:
        key = str(info.field_name)
        choices = {"reads": _READERS, "unit": tuple(MICROSECONDS), "device": tuple(_VENDORS)}[key]
        if word is not None and word not in choices:
            raise unknown("reader" if key == "reads" else key, word, choices)
        return word and _VENDORS.get(word, word)

    @field_validator("pattern", "benchmark")
    @classmethod
    def _expression(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"it is not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _consistent(self) -> "ProgramConfig":
        for key, readers in _READ_BY.items():
            if getattr(self, key) is not None and self.reads not in readers:
                raise ValueError(f'{key} is of no use here: drop it, or set reads = "{readers[0]}"')
        if self.reads == "regex":
            groups = re.compile(self.pattern or "").groupindex
            if "time" not in groups:
                raise ValueError(
                    "pattern must have a group named time, as in "
                    r"pattern = 'time: (?P<time>\S+) (?P<unit>\w+)'"
                )
            if ("unit" in groups) == (self.unit is not None):
                raise ValueError(
                    r'give the unit once: as (?P<unit>\w+) in pattern, or as unit = "us"'
                )
        if self.reads == "wall" and "iters" not in self.placeholders:
            raise ValueError('reads = "wall" varies the iterations: put "{iters}" in command')
        if "outputs" in self.placeholders and "inputs" not in self.placeholders:
            raise ValueError(
                '{outputs} can be checked only on known inputs: add "{inputs}" to command'
            )
        return self


def _names(*texts: str) -> list[str]:
    return [found[2] for text in texts for found in PLACEHOLDER.finditer(text) if found[2]]


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError(f"{value!r} is not plain text: write it in quotes")
    return str(value)


LOCAL = "local"


def _line(text: str) -> str:
    if any(character in text for character in "\0\r\n"):
        raise ValueError(f"{text!r} has a line break or a null: write it on one plain line")
    return text


def _name(text: str) -> str:
    if not text.strip() or text.startswith("-"):
        raise ValueError(f"{text!r} is empty or starts with '-', as an option would: give a name")
    return _line(text)


def check_destination(text: str) -> str:
    """ssh pastes a destination into the ProxyCommand and Match lines that it gives to a shell."""
    _name(text.rpartition("@")[2] if "@" in text[:-1] else text)
    if not all(character.isalnum() or character in "._-+@:/[]%=" for character in _name(text)):
        raise ValueError(f"{text!r} is not an ssh destination: write HOST or USER@HOST")
    return text


Word = Annotated[str, AfterValidator(_line)]
Name = Annotated[str, AfterValidator(_name)]


class HostConfig(_Table):
    """A `[hosts.NAME]` table."""

    example = 'destination = "me@gpu1"'
    synonyms = {
        **dict.fromkeys(("host", "hostname", "address", "ssh"), "destination"),
        **dict.fromkeys(("cwd", "workdir"), "folder"),
    }

    destination: Annotated[str, AfterValidator(check_destination)] | None = None
    """For ssh, or `local`. By default the table's name, or `local` where there is a launcher."""
    ssh_options: list[Word] = []
    launcher: list[Word] = []
    """Put before the worker's command, to which it must pass standard input and output."""
    folder: Name | None = None
    """The working folder. By default the same path as here, if the host has it."""
    setup: Name | None = None
    """A script on the host, sourced by bash before Python starts."""
    python: Name | None = None

    @field_validator("launcher", "ssh_options", mode="before")
    @classmethod
    def _words(cls, words: Any) -> Any:
        if not isinstance(words, list):
            raise ValueError('give a list of words, as ["-p", "2222"]: no shell splits it')
        return [str(word) if type(word) is int else word for word in words]


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    backends: dict[str, ProgramConfig] = {}
    hosts: dict[str, HostConfig] = {}
