"""The value in a spreadsheet's cell, in the forms that spreadsheets and people write it."""

import re
from collections.abc import Sequence

from xbench.cases.sweep import Shape, parse_range, parse_shapes
from xbench.errors import UsageError

# In the languages that spreadsheets most often save them in.
_SWITCHES = {
    **dict.fromkeys(("wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro"), "true"),
    **dict.fromkeys(("falsch", "faux", "falso", "onwaar"), "false"),
}


def plain(cell: str) -> str:
    """Excel keeps a cell as text by writing ="4096" or '4096."""
    return re.sub(r"""^="(.*)"$|^'""", r"\1", cell.strip(" \t\n\xa0\u200b\ufeff"))


def shapes(cell: str) -> list[Shape]:
    """One cell holds one shape, so `(2, 64, 256)` can only mean its axes."""
    text = cell.removeprefix("torch.Size").strip("()[], ")
    if re.search(r"[0-9],0[0-9]{2}(?![0-9])", text):
        raise UsageError(f"{cell!r} has a thousands separator: remove it, as commas split axes.")
    return parse_shapes(text if re.search("[xX×]", text) else text.replace(",", "x"))


def has_thousands(cell: str) -> bool:
    """Whether a cell that is known to be a whole number has separators."""
    return bool(re.fullmatch(r"[1-9][0-9]{0,2}([,. '’_\xa0\u202f][0-9]{3})+([.,]0{1,2})?", cell))  # noqa: RUF001


def sizes(cell: str) -> Sequence[int]:
    """A size is whole, so `4,096` and `4.096` can only be thousands. `1.000` could be either."""
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,]000", cell):
        raise UsageError(
            f"{cell!r} may be {cell[:-4]} or {cell[:-4]}000: write it without the separator."
        )
    if has_thousands(cell):
        return parse_range(re.sub(r"[^0-9]", "", re.sub(r"[.,]0{1,2}$", "", cell)))
    if re.fullmatch(r"[0-9][.,][0-9]+[eE]\+?[0-9]+", cell):
        raise UsageError(f"{cell!r} may have lost digits: format the column as whole numbers.")
    return parse_range(re.sub(r"(?<=[0-9])[.,]0+$", "", cell).removeprefix("+"))


def could_be_a_list(cell: str) -> bool:
    """`sizes` reads `128,256` as one number, but a flag reads it as two."""
    return bool(re.fullmatch(r"[1-9][0-9]{0,2}([, ][1-9][0-9]{2})+", cell))


def value(cell: str) -> str:
    if re.fullmatch(r"[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?", cell):
        return cell.replace(",", ".")
    return _SWITCHES.get(cell.lower(), cell.lower().replace("−", "-"))
