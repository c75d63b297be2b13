"""Values as the flags that give them, to xbench or to a demo."""

from collections.abc import Mapping


def as_flags(values: Mapping[str, object]) -> list[str]:
    words = []
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", str(value)]
    return words
