"""No library is called for a form that its adapter does not pass on."""

import pytest

from tests.support import jobs
from tests.support.library_cases import FP8, WIDE_WEIGHT, small
from xbench.backends.libraries.library import Library
from xbench.backends.registry import find_backend, named_backends
from xbench.errors import Unsupported
from xbench.ops import registry
from xbench.ops.traced.op import TracedOp

LIBRARIES = [name for name, backend in named_backends().items() if isinstance(backend, Library)]
FORMS = {
    "residual": {"residual": True},
    "weight_offset": {"weight_offset": 1},
    "weight_dtype": WIDE_WEIGHT,
    "row_stride": {"row_stride": 384},
    **{f"{kind} int8": {"quant": kind} for kind in ("dynamic", "smooth", "static", "group")},
    **{f"{kind} fp8": {"quant": kind, **FP8} for kind in ("dynamic", "smooth", "static", "group")},
}


def reaches_the_library(monkeypatch, name, op, **params):
    monkeypatch.setattr(type(find_backend(name)), "kernel_of_form", lambda self, job: True)
    try:
        return jobs.small_kernel(name, op, **params)
    except Unsupported:
        return False


def test_every_adapter_has_the_rule():
    others = [each for each in named_backends().values() if ".libraries." in each.__module__]
    assert {each.name for each in others if each.ops is not None} == set(LIBRARIES)


@pytest.mark.parametrize("name", LIBRARIES)
def test_only_the_forms_that_it_names_reach_it(monkeypatch, name):
    for op in ("rmsnorm", "layernorm", "rmsnorm_backward", "layernorm_backward"):
        forms = {k: v for k, v in FORMS.items() if "quant" not in v or op.endswith("norm")}
        reached = {k for k, v in forms.items() if reaches_the_library(monkeypatch, name, op, **v)}
        assert reached == forms.keys() & find_backend(name).forms.get(op, ())


@pytest.mark.parametrize("params", [{"row_stride": 128}, {"dtype": "float32", **WIDE_WEIGHT}])
def test_a_value_that_changes_nothing_is_no_form(monkeypatch, params):
    assert reaches_the_library(monkeypatch, "aiter_asm", "layernorm", **params)


def test_a_parameter_that_no_adapter_knows_is_refused():
    case, params = small("rmsnorm")
    job = jobs.cpu_job(*case, **params)
    job.op_case.case = job.case.model_copy(update={"params": job.case.params | {"gated": True}})
    with pytest.raises(Unsupported, match="gated=True"):
        find_backend("liger").kernel(job)


def test_a_users_op_with_the_name_of_ours_is_not_given_to_a_library():
    import torch

    registry.register(TracedOp("rope", lambda x: -x, lambda: {"x": torch.ones(2, 2, 8)}))
    assert "only shares its name" in jobs.refusal("liger", "rope", (), "float32")
