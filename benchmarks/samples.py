"""The cases on which the slow-compiling peers run."""

from collections import defaultdict
from collections.abc import Callable

from benchmarks.groups import GROUPS, LARGE_BYTES
from xbench.cases.suite import find_suites
from xbench.ops.registry import find_op
from xbench.schema.case import Case

SAMPLE_CASES = 24


def cases_of(suites: str, wanted: Callable[[Case], bool] = lambda case: True) -> list[Case]:
    return [case for suite in find_suites(suites) for case in suite.cases if wanted(case)]


def layernorm_sample() -> list[Case]:
    """Each form's fewest and most rows, narrowest and widest, in bfloat16."""
    forms: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases_of("aiter-layernorm", lambda case: case.dtype == "bfloat16"):
        forms[str(case.params)].append(case)
    sample = []
    for cases in forms.values():
        rows, widths = (
            {min(sizes), max(sizes)} for sizes in zip(*(c.shape for c in cases), strict=True)
        )
        sample += [case for case in cases if case.shape[0] in rows and case.shape[1] in widths]
    return sample


def dropout_sample() -> list[Case]:
    """Each form with last axes of 8, 72 and 128."""
    return cases_of("nvfuser-softmax-dropout", lambda case: case.shape[-1] in (8, 72, 128))


def covering_sample(suite: str) -> list[Case]:
    """Every form and dtype, and each target's fewest and most rows, narrowest and widest.

    Where that leaves a choice, it gives a form a case on each side of 32 MB, and evens the sides.
    """
    cases = cases_of(suite)
    needed = {case: {_form(case), case.dtype} for case in cases}
    for group in GROUPS:
        members = [case for case in cases if group.holds(case)]
        for name, size in (("rows", _rows), ("width", lambda case: case.shape[-1])):
            ends = {end(map(size, members), default=0) for end in (min, max)}
            for case in members:
                if size(case) in ends:
                    needed[case].add((group.name, name, size(case)))
    is_large = {case: _is_large(case) for case in cases}
    wanted = {case: (_form(case), is_large[case]) for case in cases}
    sample: list[Case] = []
    covered: set[object] = set()

    def gain(case: Case) -> tuple[int, bool, int]:
        alike = sum(is_large[each] == is_large[case] for each in sample)
        return len(needed[case] - covered), wanted[case] not in covered, -alike

    for _ in range(min(SAMPLE_CASES, len(cases))):
        sample.append(best := max((case for case in cases if case not in sample), key=gain))
        covered |= {*needed[best], wanted[best]}
    if missing := set().union(*needed.values()) - covered:
        raise SystemExit(f"{SAMPLE_CASES} cases of {suite} cannot cover {missing}.")
    return [case for case in cases if case in sample]


def _form(case: Case) -> object:
    changed = find_op(case.op).changed(case)
    return case.op, changed.get("quant"), *sorted(changed.keys() - {"eps"})


def _rows(case: Case) -> int:
    return case.elements // case.shape[-1]


def _is_large(case: Case) -> bool:
    return find_op(case.op).for_case(case).bytes_moved >= LARGE_BYTES
