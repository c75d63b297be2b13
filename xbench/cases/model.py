"""A model's norm, from its Hugging Face `config.json`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xbench.cases.model_families import FIXED_EPS, NORMS, ONE_PLUS_WEIGHT
from xbench.errors import UsageError, listed, warn
from xbench.text_files import read_text

DECODE_TOKENS = (1, 8, 32, 128)
PREFILL_TOKENS = (512, 2048, 8192)

_WIDTH_KEYS = ("hidden_size", "d_model", "n_embd", "n_embed", "dim")
_RMS_KEYS = ("rms_norm_eps", "rms_norm_epsilon")
_LAYER_KEYS = ("layer_norm_eps", "layer_norm_epsilon", "layernorm_epsilon")
_NEUTRAL_KEYS = ("norm_eps", "norm_epsilon")
_EPS_KEYS = (*_RMS_KEYS, *_LAYER_KEYS, *_NEUTRAL_KEYS)
_DTYPE_KEYS = ("dtype", "torch_dtype")
_TEXT_KEYS = ("text_config", "llm_config", "language_config")


@dataclass(frozen=True)
class ModelNorm:
    """What the config does not say is None."""

    op: str | None
    assumed_from: str | None
    """The key whose name is the only sign of which norm it is."""
    width: int
    eps: object | None
    dtype: object | None
    adds_one: bool
    """To its weight."""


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
    if width is None:
        raise UsageError(
            f"{file} gives no width: it has none of {', '.join(_WIDTH_KEYS)}. "
            "Use --hidden instead of --model."
        )
    if type(width) is not int or width < 1:
        raise UsageError(
            f"{file} gives no width: {width!r:.40} is not a positive whole number with no quotes. "
            "Correct it, or use --hidden instead of --model."
        )
    family = str(config.get("model_type", outer.get("model_type")))
    eps = _first(config, _EPS_KEYS)
    if family in FIXED_EPS and eps not in (None, FIXED_EPS[family]):
        warn(f"{file}: its eps is not used, as the code of {family} has {FIXED_EPS[family]}.")
    _warn_of_the_rest(file, outer, config)
    dtype = _first(config, _DTYPE_KEYS) or _first(outer, _DTYPE_KEYS)
    eps = FIXED_EPS.get(family, eps)
    return ModelNorm(*_norm(config, family), width, eps, dtype, family in ONE_PLUS_WEIGHT)


def _norm(config: dict[str, Any], family: str) -> tuple[str | None, str | None]:
    """The op, and the key that it is assumed from."""
    declared = str(_first(config, ("norm_type", "normalization_type")) or "").lower()
    if family in NORMS:
        return NORMS[family], None
    if "rms" in declared or True in (config.get("rms_norm"), config.get("rmsnorm")):
        return "rmsnorm", None
    if "layer" in declared:
        return "layernorm", None
    for key in (*_RMS_KEYS, *_LAYER_KEYS):
        if config.get(key) is not None:
            return "rmsnorm" if key in _RMS_KEYS else "layernorm", key
    return None, None


def _warn_of_the_rest(file: Path, outer: dict[str, Any], config: dict[str, Any]) -> None:
    """Of the model's other parts, and of keys that disagree."""
    parts = {key: part for key, part in outer.items() if isinstance(part, dict)}
    if others := [
        repr(key)
        for key, part in parts.items()
        if part is not config and _first(part, ("model_type", *_WIDTH_KEYS))
    ]:
        warn(f"{file}: parts of the model that are not used: {listed(others)}.")
    for keys in (_WIDTH_KEYS, _EPS_KEYS, _DTYPE_KEYS):
        given = [key for key in keys if config.get(key) is not None]
        if differ := [key for key in given if config[key] != config[given[0]]]:
            warn(f"{file}: {given[0]} is used, and not {listed(differ)}, which differs.")


def _first(config: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((config[key] for key in keys if config.get(key) is not None), None)
