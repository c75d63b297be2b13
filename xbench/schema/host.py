"""A `[hosts.NAME]` table of xbench.toml: docs/machines.md."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, field_validator, model_validator

from xbench.schema.errors import unknown

LOCAL = "local"
_SYNONYMS = {
    **dict.fromkeys(("host", "hostname", "address", "ssh"), "destination"),
    **dict.fromkeys(("cwd", "workdir"), "folder"),
}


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


class Host(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    destination: Annotated[str, AfterValidator(check_destination)] | None = None
    """For ssh, or `local`. By default the table's name, or `local` where there is a launcher."""
    ssh_options: list[Word] = []
    launcher: list[Word] = []
    """Put before the worker's command, to which it must pass standard input and output."""
    folder: Name | None = None
    """The working folder. By default the one with our own's path, if the host has it."""
    setup: Name | None = None
    """A script on the host, sourced by bash before Python starts."""
    python: Name | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError('it must be a table, with a line such as destination = "me@gpu1"')
        for key in table:
            if key in _SYNONYMS:
                raise ValueError(f"unknown key {key!r}: write {_SYNONYMS[key]}")
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return table

    @field_validator("launcher", "ssh_options", mode="before")
    @classmethod
    def _words(cls, words: Any) -> Any:
        if not isinstance(words, list):
            raise ValueError('give a list of words, as ["-p", "2222"]: no shell splits it')
        return [str(word) if type(word) is int else word for word in words]
