import contextlib
import copy
import os
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.support import jobs, stand_ins
from tests.support.stand_ins import definitions, held_in, install, normalise, signature, unpacked
from xbench.backends.registry import find_backend
from xbench.errors import Unavailable


def get_flash_attn_version(**_):
    return 3


def flash_attn_varlen_func(q, k, v, cu_seqlens_q, cu_seqlens_k, causal, fa_version, **others):
    assert cu_seqlens_q.tolist() == cu_seqlens_k.tolist() == [0, len(q)] and fa_version == 3
    assert others["max_seqlen_q"] == others["max_seqlen_k"] == len(q)
    return stand_ins.attend(q, k, v, causal)


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    """A layer that, like vLLM's, runs its kernel only when it is set up as an eager engine's is."""
    root = unpacked("vllm-0.35.0") / "vllm"
    layers, settings = root / "model_executor/layers/layernorm.py", root / "config"
    state = SimpleNamespace(config=None, prioritised=False, weights=set())

    @contextlib.contextmanager
    def set_priority():
        assert "set_priority" in definitions(settings / "kernel.py", "IrOpPriorityConfig")
        state.prioritised = True
        yield
        state.prioritised = False

    @contextlib.contextmanager
    def set_current_vllm_config(config):
        signature(settings / "vllm.py", "set_current_vllm_config").bind(config)
        state.config = config
        yield
        state.config = None

    def record(file, name, **preset):
        def make(**given):
            assert {*given, *preset} <= set(definitions(settings / file, name))
            if name == "VllmConfig":
                monkeypatch.setenv("TORCHINDUCTOR_CPP_DYNAMIC_THREADS", "1")
            return SimpleNamespace(**given, **preset)

        return make

    class RMSNorm:
        def __init__(self, *args, **kwargs):
            given = signature(layers, "RMSNorm", "__init__").bind(self, *args, **kwargs).arguments
            assert vars(state.config.compilation_config) == {"mode": 0, "custom_ops": ["all"]}
            self.weight = torch.nn.Parameter(torch.ones(given["hidden_size"]))
            self.eps = given["eps"]

        def __call__(self, *args):
            given = signature(layers, "RMSNorm", "forward_cuda").bind(self, *args).arguments
            assert state.prioritised
            state.weights.add(self.weight.data_ptr())
            x, residual = given["x"], given.get("residual")
            y, h, _ = normalise(x, self.weight.data, self.eps, residual=residual)
            return y.to(x.dtype) if residual is None else (x.copy_(y), residual.copy_(h))

    class SiluAndMul:
        def __init__(self):
            signature(layers.with_name("activation.py"), "SiluAndMul", "__init__").bind(self)
            assert state.config is not None

        __call__ = staticmethod(stand_ins.gated)

    priorities = SimpleNamespace(set_priority=set_priority)
    kernels = record("kernel.py", "KernelConfig", ir_op_priority=priorities)()
    install(
        monkeypatch,
        "vllm.config",
        CompilationConfig=record("compilation.py", "CompilationConfig"),
        VllmConfig=record("vllm.py", "VllmConfig", kernel_config=kernels),
        set_current_vllm_config=set_current_vllm_config,
    )
    install(monkeypatch, "vllm.model_executor.layers.layernorm", RMSNorm=RMSNorm)
    install(monkeypatch, "vllm.model_executor.layers.activation", SiluAndMul=SiluAndMul)
    attention = held_in(root / "vllm_flash_attn/flash_attn_interface.py", flash_attn_varlen_func)
    install(monkeypatch, "vllm.vllm_flash_attn", **attention)
    versions = held_in(root / "v1/attention/backends/fa_utils.py", get_flash_attn_version)
    install(monkeypatch, "vllm.v1.attention.backends.fa_utils", **versions)
    return state


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("residual", [False, True])
def test_calls_fit_its_signatures_and_outputs_pass(dtype, residual):
    assert jobs.check("vllm", "rmsnorm", (2, 4, 100), dtype, residual=residual, eps=1e-3)


@pytest.mark.parametrize(
    ("op", "params"),
    [
        ("rmsnorm", {"row_stride": 384, "residual": True}),
        ("silu_and_mul", {}),
        ("attention", {}),
        ("attention", {"causal": False}),
    ],
)
def test_the_other_layers_pass_and_the_row_says_that_a_layer_ran(monkeypatch, op, params):
    monkeypatch.setattr(jobs.context().devices.of("cpu").record, "vendor", "nvidia")
    assert jobs.check_small("vllm", op, **params)
    assert jobs.small_kernel("vllm", op, **params).implementation == "layer"


def test_each_copy_is_launched_on_its_own_weight(engine):
    kernel = find_backend("vllm").kernel(job := jobs.cpu_job("rmsnorm", (2, 8), "float16"))
    weights = torch.ones(3, 8, dtype=torch.float16)
    launches = [kernel.bind({"x": weights[:2], "weight": weight}) for weight in weights]
    for launch in launches:
        launch()
    assert engine.weights == {weight.data_ptr() for weight in weights}
    job.context.close()
    assert not engine.prioritised


def test_the_variables_that_it_sets_do_not_reach_other_backends():
    before = dict(os.environ)
    find_backend("vllm").kernel(jobs.cpu_job("rmsnorm", (2, 8), "float16"))
    assert dict(os.environ) == before


def test_importing_it_leaves_pytorch_its_attention_kernels(monkeypatch, tmp_path):
    (tmp_path / "engine_layers.py").write_text(
        "import os, torch\n"
        "os.environ['TRITON_CACHE_AUTOTUNING'] = 'engine'\n"
        "torch.backends.cuda.enable_cudnn_sdp(False)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    backend, before = copy.copy(find_backend("vllm")), dict(os.environ)
    object.__setattr__(backend, "module", "engine_layers")
    backend.import_library()
    assert sys.modules.pop("engine_layers") and dict(os.environ) == before
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_build_for_another_device_is_unavailable(monkeypatch):
    install(monkeypatch, "vllm.platforms", current_platform=SimpleNamespace(device_type="tpu"))
    with pytest.raises(Unavailable, match="runs on tpu"):
        find_backend("vllm").device(jobs.context())


@pytest.mark.parametrize(
    ("params", "reason"),
    [({"rstd": True}, "rstd"), ({"quant": "dynamic"}, "This build of vLLM has no")],
)
def test_what_it_lacks_is_unsupported(params, reason):
    assert reason in jobs.refusal("vllm", "rmsnorm", (2, 8), "float16", **params)
