"""The cases on which the slow-compiling peers run."""

from collections import defaultdict
from collections.abc import Callable

from xbench.cases.suite import find_suites
from xbench.schema.case import Case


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
