"""The shortest names that tell a report's cases, backends, devices and runs apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from xbench.schema.case import Case, Defaults, Param
from xbench.schema.report import Report

_BOILERPLATE = re.compile(r"\((?:R|TM)\)| CPU(?= @)| @ [\d.]+ ?GHz| \d+-Cores?| Processor", re.I)
VARIANT = re.compile(r"(.+)\[(\w+=.*)\]")
"""A row of `--set`: the kernel, and its settings."""
_PART = re.compile(r"[^/:]*[/:]")
_END = re.compile(r":[^/:]*\Z")


def shape(case: Case) -> str:
    return "×".join(map(str, case.shape))


def parameter(name: str, value: Param) -> str:
    if value is True:
        return name
    return f"{name}={str(value).removesuffix('.0') if isinstance(value, float) else value}"


def _is_off(name: str, value: Param) -> bool:
    return value is False or value == "none" or (name, value) == ("axis", -1)


def _is_on(name: str, value: Param) -> bool:
    """A number such as eps is neither on nor off. An integer is a size, or an axis."""
    return not _is_off(name, value) and (isinstance(value, int | str) or name == "weight_offset")


class CaseLabels:
    """Names cases by the parameters that are switched on, or differ among those of their op."""

    def __init__(self, cases: Sequence[Case], implied: Defaults | None = None) -> None:
        """`implied` are values that an op's name says already, as a problem's own sizes."""
        self._implied = implied or {}
        values: dict[tuple[str, str], set[str]] = defaultdict(set)
        uses: Counter[tuple[str, str]] = Counter()
        sizes = Counter(case.op for case in cases)
        for case in cases:
            for name, value in case.stated.items():
                values[case.op, name].add(repr(value))
                uses[case.op, name] += 1
        self._differ = {key for key in values if len(values[key]) > 1 or uses[key] < sizes[key[0]]}

    def shared(self, case: Case) -> list[str]:
        """What is switched on in every case of this one's op."""
        return [
            parameter(name, value)
            for name, value in case.stated.items()
            if (case.op, name) not in self._differ
            and _is_on(name, value)
            and self._implied.get(case.op, {}).get(name) != value
        ]

    def own(self, case: Case) -> list[str]:
        """What sets this case apart from the others of its op."""
        return [
            parameter(name, value)
            for name, value in case.stated.items()
            if (case.op, name) in self._differ and not _is_off(name, value)
        ] + ([case.inputs_name] if case.inputs_name else [])

    def full(self, case: Case) -> str:
        return " ".join([str(case), *self.shared(case), *self.own(case)])


def backend_labels(backends: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Each backend's label without what it shares with its like, and the patterns of those parts.

    The variants of one kernel are alike, and so are all files. A name such as `torch` stays whole.
    """
    names = list(dict.fromkeys(backends))
    variants = [found for name in names if (found := VARIANT.fullmatch(name))]
    short, patterns = {}, []
    if len(variants) > 1 and len({found[1] for found in variants}) == 1:
        settings = {found[0]: found[2].split(",") for found in variants}
        same = [
            each for each in variants[0][2].split(",") if all(each in s for s in settings.values())
        ]
        short = {n: ",".join(each for each in s if each not in same) for n, s in settings.items()}
        patterns.append(f"{variants[0][1]}[{','.join([*same, '…'])}]")
    files = [name for name in names if name not in short and re.search("[/:]", name)]
    if len(files) > 1:
        parts = [_PART.findall(re.split(r"[(\[]", name)[0]) for name in files]
        alike = takewhile(lambda same: len(set(same)) == 1, zip(*parts, strict=False))
        start = "".join(same[0] for same in alike)
        ends = {found[0] if (found := _END.search(name)) else "" for name in files}
        end = ends.pop() if len(ends) == 1 else ""
        if start or end:
            short |= {name: name.removeprefix(start).removesuffix(end) for name in files}
            patterns.append(f"{start}…{end}")
    labels = {name: short.get(name, name) for name in names}
    if not all(labels.values()) or len(set(labels.values())) < len(names):
        return {name: name for name in names}, []
    return labels, patterns


def device_labels(report: Report) -> dict[str, str]:
    """By ID: the name; with the host where names repeat; with the ID where that is not enough."""
    choices = {}
    for key, device in report.devices.items():
        name = " ".join(_BOILERPLATE.sub("", device.name).split()) or key
        choices[key] = (name, f"{name} on {device.host}", f"{name} ({key})")
    uses = Counter(label for labels in choices.values() for label in labels)
    known = {
        key: next((label for label in labels if uses[label] == 1), labels[-1])
        for key, labels in choices.items()
    }
    return {result.device: result.device for result in report.results if result.device} | known


def run_labels(report: Report) -> dict[str, str]:
    """By ID: `run 1`, `run 2` and so on, oldest first; or the name of the test that made it."""
    dated = sorted(report.runs, key=lambda key: report.runs[key].created)
    keys = dict.fromkeys([*dated, *(result.run for result in report.results)])
    tests = {
        key: str(run.settings["test"]).split("::", 1)[-1]
        for key, run in report.runs.items()
        if run.settings.get("test")
    }
    uses = Counter(tests.values())
    return {
        key: tests[key] if key in tests and uses[tests[key]] == 1 else f"run {number}"
        for number, key in enumerate(keys, 1)
    }
