import pytest

from tests.support import flaggems_interpreted, jobs
from tests.support.library_cases import WIDE_WEIGHT
from tests.support.stand_ins import install, unpacked
from xbench.backends.registry import find_backend
from xbench.errors import Unavailable


@pytest.fixture(scope="module")
def interpreter(tmp_path_factory):
    unpacked("flag-gems-5.0.2")
    variables = {
        "GEMS_VENDOR": "nvidia",
        "FLAGGEMS_CACHE_DIR": str(tmp_path_factory.mktemp("gems")),
    }
    with jobs.own_process(TRITON_INTERPRET="1", **variables) as process:
        yield process


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("rmsnorm", WIDE_WEIGHT),
        ("rmsnorm", {"rstd": True}),
        ("rmsnorm", {"residual": True}),
        ("layernorm", WIDE_WEIGHT),
        ("rmsnorm_backward", {}),
        ("layernorm_backward", {}),
        ("layernorm_backward", WIDE_WEIGHT),
        ("softmax", {}),
        ("softmax", {"axis": 1}),
        ("softmax_backward", {}),
        ("silu_and_mul", {}),
        ("silu_and_mul_backward", {}),
        ("cross_entropy", {"dtype": "float32"}),
        ("cross_entropy_backward", {"dtype": "float32"}),
        ("matmul", {"linear": True}),
        ("rope", {}),
        ("rope", {"interleaved": True}),
        ("attention", {}),
    ],
)
def test_its_real_kernels_pass_the_check_and_are_not_timed(interpreter, op, options):
    assert interpreter.submit(flaggems_interpreted.check, op, **options).result() is False


@pytest.mark.parametrize(
    ("op", "options", "reason"),
    [
        ("rmsnorm", {"residual": True, "rstd": True}, "rstd"),
        ("rmsnorm_backward", WIDE_WEIGHT, "float32 weights"),
        ("layernorm", {"residual": True}, "residual"),
        ("cross_entropy", {}, "only float32"),
        ("attention", {"head_dim": 96}, "head_dim"),
        ("attention_backward", {}, "no attention_backward"),
    ],
)
def test_what_it_lacks_is_unsupported(monkeypatch, op, options, reason):
    install(monkeypatch, "flag_gems")
    assert reason in jobs.refusal_of_small("flaggems", op, **options)


def test_kernels_for_another_vendor_are_unavailable(monkeypatch):
    install(monkeypatch, "flag_gems", device="npu", vendor_name="ascend")
    context = jobs.context()
    monkeypatch.setattr(context.devices, "chosen", lambda *vendors: context.devices.of("cpu"))
    with pytest.raises(Unavailable, match=r"its ascend kernels.*GEMS_VENDOR"):
        find_backend("flaggems").device(context)
