"""aiter-layernorm against the peers: each form's fewest and most rows, narrowest and widest."""

from collections import defaultdict

from benchmarks.bench import Bench
from benchmarks.peers import against_peers, cases_of
from xbench.schema.case import Case


def measure(bench: Bench) -> None:
    forms: defaultdict[str, list[Case]] = defaultdict(list)
    for case in cases_of("aiter-layernorm", lambda case: case.dtype == "bfloat16"):
        forms[str(case.params)].append(case)
    sample = []
    for cases in forms.values():
        rows, widths = (
            {min(sizes), max(sizes)} for sizes in zip(*(c.shape for c in cases), strict=True)
        )
        sample += [case for case in cases if case.shape[0] in rows and case.shape[1] in widths]
    against_peers(bench, "peers-layernorm", sample)
