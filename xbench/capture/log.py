"""Each process's calls, written as they happen, since a program may end in any way."""

import json
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple


class Log:
    """A line is a call's number; or that and its description, the first time, or a note on it.

    A number after a minus sign takes one such call back.
    """

    def __init__(self, folder: Path, activations: bool) -> None:
        self._folder, self.activations = folder, activations
        self._descriptor = os.open(folder / "calls", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._written: set[str] = set()
        self._seen: set[str] = set()

    def call(self, **description: object) -> tuple[str, bool]:
        """Its number, and whether this is the first such call."""
        text = json.dumps(description)
        number = f"{zlib.crc32(text.encode()):08x}{len(text)}"
        self._once(f"{number} {text}")
        is_first = number not in self._seen
        self._seen.add(number)
        os.write(self._descriptor, f"{number}\n".encode())
        return number, is_first

    def take_back(self, number: str, was_first: bool) -> None:
        """For a call whose later steps show that it needs another description."""
        os.write(self._descriptor, f"-{number}\n".encode())
        if was_first:
            self._seen.discard(number)

    def note(self, number: str, text: str) -> None:
        self._once(f"{number} {json.dumps(text)}")

    def save(self, number: str, tensors: Mapping[str, Any]) -> None:
        if self.activations and not any(each.is_meta for each in tensors.values()):
            from safetensors.torch import save_file

            dense = {k: v.detach().cpu().contiguous().clone() for k, v in tensors.items()}
            save_file(dense, own := self._folder / f"{number}.{os.getpid()}")
            own.replace(self._folder / f"{number}.safetensors")

    def _once(self, line: str) -> None:
        if line not in self._written:
            self._written.add(line)
            os.write(self._descriptor, f"{line}\n".encode())


class Calls(NamedTuple):
    description: dict[str, Any]
    times: int
    notes: list[str]
    activations: Path | None


def has_log(folder: Path) -> bool:
    """Whether any process began to record."""
    return (folder / "calls").exists()


def read_log(folder: Path) -> list[Calls]:
    described, counts = {}, Counter[str]()
    notes: dict[str, dict[str, None]] = defaultdict(dict)
    if not has_log(folder):
        return []
    with (folder / "calls").open() as lines:
        for number, _, text in (line.rstrip("\n").partition(" ") for line in lines):
            if not text:
                counts[number.lstrip("-")] += -1 if number[0] == "-" else 1
            elif isinstance(value := json.loads(text), dict):
                described[number] = value
            else:
                notes[number][value] = None
    files = {number: folder / f"{number}.safetensors" for number in described}
    return [
        Calls(
            each,
            counts[number],
            list(notes[number]),
            files[number] if files[number].exists() else None,
        )
        for number, each in described.items()
        if counts[number] > 0
    ]
