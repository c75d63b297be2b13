import json

import pytest

from xbench.cases.selection import Selection, select
from xbench.errors import UsageError

LLAMA = {"hidden_size": 4096, "rms_norm_eps": 1e-5, "torch_dtype": "bfloat16"}


@pytest.fixture
def read(tmp_path):
    def read(config, **flags):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return select(Selection(model=tmp_path, **flags))[0]

    return read


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (LLAMA, ("rmsnorm", 4096, 1e-5, "bfloat16")),
        ({"n_embd": 768, "layer_norm_epsilon": 1e-5}, ("layernorm", 768, 1e-5, "float32")),
        ({"hidden_size": 768, "layer_norm_eps": 1e-12}, ("layernorm", 768, 1e-12, "float32")),
        (
            {"model_type": "t5", "d_model": 512, "layer_norm_epsilon": 1e-6},
            ("rmsnorm", 512, 1e-6, "float32"),
        ),
        ({**LLAMA, "model_type": "phimoe"}, ("layernorm", 4096, 1e-5, "bfloat16")),
        (
            {
                "model_type": "pix2struct",
                "text_config": {"hidden_size": 768, "layer_norm_epsilon": 1e-6},
            },
            ("rmsnorm", 768, 1e-6, "float32"),
        ),
        (
            {"model_type": "biogpt", "hidden_size": 1024, "layer_norm_eps": 1e-12},
            ("layernorm", 1024, 1e-5, "float32"),
        ),
        ({"model_type": "distilbert", "dim": 768}, ("layernorm", 768, 1e-12, "float32")),
        (
            {"dtype": "float16", "text_config": {"hidden_size": 2560, "rms_norm_eps": 1e-6}},
            ("rmsnorm", 2560, 1e-6, "float16"),
        ),
    ],
)
def test_the_norm_width_eps_and_dtype(read, config, expected):
    cases = read(config)
    assert {(c.op, c.shape[1], c.params["eps"], c.dtype) for c in cases} == {expected}
    assert [case.shape[0] for case in cases] == [1, 8, 32, 128, 512, 2048, 8192]


@pytest.mark.parametrize(
    ("changes", "flags", "warning"),
    [
        ({}, {}, None),
        ({"model_type": "new"}, {}, "rmsnorm is assumed from the name rms_norm_eps"),
        ({"model_type": "new"}, {"op": "layernorm"}, None),
        ({"model_type": "gemma2"}, {}, "add --weight-offset 1"),
        ({"model_type": "gemma2"}, {"params": {"weight_offset": [1]}}, None),
        ({"torch_dtype": None}, {}, "float32 is assumed"),
        ({"torch_dtype": None}, {"dtypes": ["fp16"]}, None),
        ({"vision_config": {"hidden_size": 8}}, {}, "not used: 'vision_config'"),
        ({"layer_norm_eps": 1e-3}, {}, "rms_norm_eps is used, and not layer_norm_eps"),
    ],
)
def test_each_assumption_is_named(read, capsys, changes, flags, warning):
    read({**LLAMA, "model_type": "llama", **changes}, **flags)
    lines = capsys.readouterr().err.splitlines()
    assert [warning in line for line in lines] == ([True] if warning else [])


def test_flags_override_the_config(read):
    (case,) = read(LLAMA, num_tokens=[5], dtypes=["fp16"], params={"residual": [True]})
    assert (str(case), case.params["residual"]) == ("rmsnorm 5×4096 float16", True)


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ({"hidden_size": 64, "norm_eps": 1e-5}, {}, "does not say which norm"),
        ({"hidden_size": 64}, {"op": "rmsnorm"}, "add --eps"),
        ({"rms_norm_eps": 1e-5}, {}, "gives no width"),
        ({**LLAMA, "hidden_size": "4096"}, {}, "'4096' is not a positive whole number"),
        ([], {}, "holds no JSON object"),
        (LLAMA, {"op": "softmax"}, "softmax is not one"),
        ({**LLAMA, "torch_dtype": "float8_e4m3fn"}, {}, "unknown dtype"),
    ],
)
def test_what_the_config_does_not_say_is_not_guessed(read, config, flags, message):
    with pytest.raises(UsageError, match=message):
        read(config, **flags)
