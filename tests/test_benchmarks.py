"""What the benchmarks choose and conclude, on made-up times."""

import pytest

from benchmarks.bench import Bench
from benchmarks.groups import GROUPS
from benchmarks.peers import NORM_PEERS, judge, write_suite
from benchmarks.samples import cases_of, covering_sample
from tests.support import reports
from xbench.cases.suite import load_suite
from xbench.ops.registry import find_op


@pytest.mark.parametrize("suite", ["serving-norms", "training-norms"])
def test_a_sample_has_every_form_and_both_ends_of_each_size(suite, tmp_path):
    def spread(cases):
        forms = {
            (c.op, c.params["quant"], *find_op(c.op).changed(c).keys() - {"eps"}) for c in cases
        }
        sizes = zip(*((c.elements // c.shape[-1], c.shape[-1]) for c in cases), strict=True)
        return set(map(frozenset, forms)), [(min(each), max(each)) for each in sizes]

    sample = covering_sample(suite)
    assert len(set(sample)) == 24 and spread(sample) == spread(cases_of(suite))
    assert all(sum(group.holds(case) for group in GROUPS) == 1 for case in sample)
    assert load_suite(write_suite(tmp_path / "sample.toml", sample)).cases == sample


def test_a_library_outside_the_peers_counts_only_where_it_is_ahead(capsys):
    case = find_op("rmsnorm_backward").case((8, 64), "bfloat16", {})
    times_us = {"torch": 30, "torch_compile": 20, "cudnn": 9, "cuda_native": 10, "triton": 25}
    rows = [reports.timed(name, float(us), case) for name, us in times_us.items()]
    rows += [reports.untimed("liger", "unavailable", "absent", case)]
    rows += [reports.untimed("quack", "wrong", "its own fault", case)]
    judge(Bench(None), reports.report(*rows), NORM_PEERS)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    for expected in (
        "MISSED 1 rows of 1 cases are wrong or could not run",
        "met the norms' backward: 2.00× the best peer, target 1.35×; 2.00× at worst",
        "MISSED the norms' backward: 1 of 1 are behind a peer",
        "rmsnorm_backward 8×64 bfloat16: 10.00 µs, cudnn 9.00 µs",
        "MISSED the norms' backward: triton is 0.80× torch_compile, target 1×",
    ):
        assert expected in lines
