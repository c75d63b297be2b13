"""Driving a real demo binary, by the contract alone."""

import json
import os
import shlex
import subprocess

import torch

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
CODES = {"int8": torch.int8, "fp8": torch.float8_e4m3fn}


def strict_json(text):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)


def run_demo(demo, *flags, **variables):
    """The exit status, and the one line of output."""
    done = subprocess.run(
        [demo, *flags], capture_output=True, env={**os.environ, **variables}, timeout=60
    )
    (line,) = done.stdout.decode().splitlines()
    return done.returncode, strict_json(line)


def write_tensors(folder, tensors):
    folder.mkdir(exist_ok=True)
    for name, tensor in tensors.items():
        data = tensor.contiguous().view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
        (folder / f"{name}.bin").write_bytes(data)


def read_tensor(folder, name, dtype):
    data = bytearray((folder / f"{name}.bin").read_bytes())
    return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)


class Served:
    """A demo under --serve."""

    def __init__(self, *command, stderr=None, **variables):
        self.process = subprocess.Popen(
            [*command, "--serve"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={**os.environ, **variables},
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        self.process.stdout.close()
        assert self.process.wait(timeout=30) == 0

    def send(self, line):
        self.process.stdin.write(os.fsencode(line) + b"\n")
        self.process.stdin.flush()
        return strict_json(self.process.stdout.readline().decode())

    def ask(self, *flags):
        return self.send(shlex.join(map(str, flags)))

    def compute(self, folder, op, inputs, **params):
        """Every output for these inputs. x has three axes."""
        x = inputs["grad_y" if op.endswith("_backward") else "x"]
        write_tensors(folder, inputs)
        flags = ["--op", op, "--dtype", str(x.dtype).removeprefix("torch.")]
        flags += ["--batch", x.shape[0], "--seq", x.shape[1], "--hidden", x.shape[2]]
        flags += ["--residual"] * bool({"residual", "residual_out"} & set(inputs))
        for name, value in params.items():
            flag = f"--{name.replace('_', '-')}"
            flags += [flag] if value is True else [flag, value]
        flags += ["--cache", "hot", "--warmup", 0, "--iters", 0]
        answer = self.ask(*flags, "--inputs", folder, "--outputs", folder)
        assert "error" not in answer and "wrong" not in answer, (flags, answer)

        if op.endswith("_backward"):
            columns = ["grad_weight", *["grad_bias"] * ("mean" in inputs)]
            outputs = {name: read_tensor(folder, name, inputs["weight"].dtype) for name in columns}
            return outputs | {"grad_x": read_tensor(folder, "grad_x", x.dtype).view(x.shape)}
        quant = params.get("quant", "none")
        whole = {"y": x.dtype if quant == "none" else CODES[params.get("quant_dtype", "int8")]}
        if "residual" in inputs:
            whole["residual_out"] = x.dtype
        if op == "softmax_dropout":
            whole |= {"scores": x.dtype, "probs": x.dtype, "keep": torch.uint8}
        outputs = {name: read_tensor(folder, name, it).view(x.shape) for name, it in whole.items()}
        for name in ["rstd"] * ("rstd" in params) + ["y_scale"] * (quant not in ("none", "static")):
            outputs[name] = read_tensor(folder, name, torch.float32).view(*x.shape[:2], -1)
        return outputs
