"""A model's norm, from its Hugging Face `config.json`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xbench.cases.text_files import read_text
from xbench.errors import UsageError

DECODE_TOKENS = (1, 8, 32, 128)
PREFILL_TOKENS = (512, 2048, 8192)

_WIDTH_KEYS = ("hidden_size", "d_model", "n_embd", "n_embed", "dim")
_RMS_KEYS = ("rms_norm_eps", "rms_norm_epsilon")
_LAYER_KEYS = ("layer_norm_eps", "layer_norm_epsilon", "layernorm_epsilon")
_NEUTRAL_KEYS = ("norm_eps", "norm_epsilon")
_TEXT_KEYS = ("text_config", "llm_config", "language_config")
# Families whose key for eps names the wrong norm, or none.
_RMS_FAMILIES = {
    *("t5", "mt5", "umt5", "longt5", "switch_transformers", "pop2piano"),
    *("mamba", "mamba2", "falcon_mamba", "qwen", "exaone", "chatglm", "nemotron_h", "lfm2"),
}
_LAYER_FAMILIES = {"starcoder2", "nemotron"}
# Families whose eps is fixed in their code.
_FIXED_EPS = {"distilbert": 1e-12} | dict.fromkeys(
    ("bart", "mbart", "opt", "whisper", "marian", "pegasus", "m2m_100", "olmo"), 1e-5
)


@dataclass(frozen=True)
class ModelNorm:
    """What the config does not say is None."""

    op: str | None
    width: int
    eps: object | None
    dtype: object | None


def read_model(path: Path) -> ModelNorm:
    file = path / "config.json" if path.is_dir() else path
    if not file.exists():
        raise UsageError(f"there is no {file}: --model takes a config.json, or a folder with one.")
    try:
        outer = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON: {error}.") from None
    if not isinstance(outer, dict):
        raise UsageError(f"{file} is not a model's config: it holds no JSON object.")
    # In a multimodal model, the language model's norm is the one that matters.
    config = next((outer[key] for key in _TEXT_KEYS if isinstance(outer.get(key), dict)), outer)

    width = _first(config, _WIDTH_KEYS)
    if isinstance(width, float) and width.is_integer():
        width = int(width)
    if type(width) is not int or width < 1:
        raise UsageError(
            f"{file} gives no width: none of {', '.join(_WIDTH_KEYS)} is a positive whole number. "
            "Use --hidden instead of --model."
        )
    family = str(config.get("model_type", outer.get("model_type")))
    eps = _first(config, (*_RMS_KEYS, *_LAYER_KEYS, *_NEUTRAL_KEYS))
    dtype = _first(config, ("dtype", "torch_dtype")) or _first(outer, ("dtype", "torch_dtype"))
    return ModelNorm(
        _norm(config, family), width, _FIXED_EPS.get(family) if eps is None else eps, dtype
    )


def _norm(config: dict[str, Any], family: str) -> str | None:
    declared = str(_first(config, ("norm_type", "normalization_type")) or "").lower()
    if family in _RMS_FAMILIES or "rms" in declared or _first(config, _RMS_KEYS) is not None:
        return "rmsnorm"
    if config.get("rms_norm") is True or config.get("rmsnorm") is True:
        return "rmsnorm"
    if family in _LAYER_FAMILIES or family in _FIXED_EPS or "layer" in declared:
        return "layernorm"
    return "layernorm" if _first(config, _LAYER_KEYS) is not None else None


def _first(config: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((config[key] for key in keys if config.get(key) is not None), None)
