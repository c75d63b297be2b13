"""What each column of a spreadsheet gives, from its name in the header."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from xbench.errors import UsageError

AXES = ("batch", "seq", "tokens", "hidden")
_NAMES = {
    "shape": ("shape", "shapes", "input_shape"),
    "batch": ("batch", "batch_size", "batchsize", "bs", "b"),
    "seq": ("seq", "seq_len", "seqlen", "seq_length", "sequence", "sequence_length", "s"),
    "tokens": ("tokens", "num_tokens", "rows", "m"),
    "hidden": ("hidden", "hidden_size", "hiddensize", "hidden_dim", "cols", "columns", "n", "h"),
    "dtype": ("dtype", "data_type", "datatype", "precision"),
    "op": ("op", "operation"),
}
# These count only where no column has one of the names above.
_LIKELY_NAMES = {
    "batch": ("bsz", "micro_batch", "micro_batch_size"),
    "seq": ("context", "context_len", "context_length", "ctx_len", "n_ctx", "sequence_len"),
    "tokens": ("n_tokens", "num_rows", "n_rows"),
    "hidden": ("d_model", "n_embd", "embed_dim", "width", "dim", "num_cols", "n_cols"),
    "dtype": ("torch_dtype",),
}
_KNOWN, _LIKELY = (
    {alias: name for name, aliases in names.items() for alias in aliases}
    for names in (_NAMES, _LIKELY_NAMES)
)


def word_of(cell: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"\(.*\)", "", cell.lower())).strip("_")


def meanings(header: list[str]) -> list[str | None]:
    """Of each column, if no op had parameters."""
    words = list(map(word_of, header))
    known = [_KNOWN.get(word) for word in words]
    likely = [_LIKELY.get(word) for word in words]
    return [
        name or (guess if guess not in known and likely.count(guess) == 1 else None)
        for name, guess in zip(known, likely, strict=True)
    ]


@dataclass(frozen=True)
class Columns:
    """The positions of the columns that one op's rows use."""

    header: list[str]
    own: dict[str, int]
    """Of `op`, `dtype`, and `shape` or the axes."""
    parameters: dict[str, int]

    @classmethod
    def of(cls, header: list[str], parameters: Collection[str]) -> "Columns":
        names, columns = meanings(header), cls(header, {}, {})
        unused = [*AXES] if "shape" in names else []
        if {"batch", "seq"} <= set(names):
            unused.append("tokens")  # Their product, and no axis of its own.
        for at, (word, name) in enumerate(zip(map(word_of, header), names, strict=True)):
            if word in parameters and (word != name or name in unused):
                key, found = word, columns.parameters
            elif name is not None and name not in unused:
                key, found = name, columns.own
            else:
                continue
            _add(found, key, at)
        return columns

    @classmethod
    def of_sizes(cls, header: list[str], parameters: Collection[str]) -> "Columns":
        """For an op whose sizes have names. `Seq Len` gives `seq`, but `m` never gives `tokens`."""
        columns, by_word = cls(header, {}, {}), {word_of(name): name for name in parameters}
        for at, (cell, name) in enumerate(zip(header, meanings(header), strict=True)):
            word, found = word_of(cell), columns.parameters
            if cell in parameters or word in by_word:
                key = cell if cell in parameters else by_word[word]
            elif name in ("op", "dtype", "shape"):
                key, found = name, columns.own
            elif name is not None and name in parameters and len(word) > 1:
                key = name
            else:
                continue
            _add(found, key, at)
        return columns

    def is_ignored(self, at: int) -> bool:
        return at not in (*self.own.values(), *self.parameters.values())

    def guesses(self) -> Iterator[str]:
        """`H` may be the heads, and `Seq (K)` may be in thousands."""
        for name, at in self.own.items():
            word = word_of(cell := self.header[at])
            if word in _LIKELY or len(word) == 1 or "(" in cell:
                yield f"{cell!r} as {name}"


def _add(found: dict[str, int], key: str, at: int) -> None:
    if found.setdefault(key, at) != at:
        raise UsageError(f"two of its columns both give {key}: remove or rename one.")
