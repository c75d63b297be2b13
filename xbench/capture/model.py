"""Running a transformers model from its config alone, on tensors that hold no values."""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from xbench.capture.log import Log
from xbench.capture.recorder import Recorder


class _WithoutValues(TorchFunctionMode):
    """Code that asks for values gets zeros. So a mixture's router sends no token to any expert."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **(kwargs := kwargs or {}))
        except (RuntimeError, NotImplementedError):
            if not (args and isinstance(first := args[0], Tensor) and first.is_meta):
                raise
            zeros = torch.zeros(first.shape, dtype=first.dtype, device="cpu")
            return func(zeros, *args[1:], **kwargs)


def _build(path: str, dtype: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    config = transformers.AutoConfig.from_pretrained(
        path, local_files_only=True, trust_remote_code=False
    )
    own = getattr(config, "dtype", None)
    kind: Any = transformers.AutoModelForSeq2SeqLM
    if not config.is_encoder_decoder:
        config = config.get_text_config()
        is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        kind = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel
    if not (dtype or own):
        print(
            f"warning: {path} gives no dtype, so float32 is assumed. To choose, add --dtype.",
            file=sys.stderr,
        )
    with torch.device("meta"):
        return kind.from_config(
            config, dtype=getattr(torch, dtype) if dtype else own or torch.float32
        ).eval()


def main(folder: str, path: str, dtype: str, *tokens: str) -> None:
    try:
        model = _build(path, dtype)
        names = ["input_ids", *["decoder_input_ids"] * model.config.is_encoder_decoder]
        with torch.no_grad(), _WithoutValues(), Recorder(Log(Path(folder), False)):
            for count in map(int, tokens):
                model(
                    **dict.fromkeys(names, torch.zeros(1, count, dtype=torch.int64, device="meta"))
                )
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        (Path(folder) / "error").write_text(f"{type(error).__name__}: {cause}")
