#!/usr/bin/env bash
# The parts of other people's packages that the backend tests run, or read signatures from.
# They are unpacked, not installed: most cannot be imported without their vendor's GPU.
set -euo pipefail

root="$(cd "$(dirname "$0")/../.." && pwd)"
python="$root/.venv/bin/python"
[ -x "$python" ] || python=python3
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT

# unpack NAME VERSION PATTERN...
unpack() {
  local name=$1 version=$2 folder="$root/.tools/peers/$1-$2"
  shift 2
  [ "$(cat "$folder/.unpacked" 2>/dev/null)" = "$*" ] && return
  "$python" -m pip download --quiet --no-deps --only-binary=:all: --python-version "${abi:-3.12}" \
    --platform manylinux_2_28_x86_64 --dest "$scratch" "$name==$version"
  rm -rf "$folder.partial"
  "$python" - "$scratch"/*.whl "$folder.partial" "$@" <<'PYTHON'
import fnmatch, sys, zipfile

wheel, folder, *patterns = sys.argv[1:]
with zipfile.ZipFile(wheel) as archive:
    for pattern in patterns:
        archive.extractall(folder, fnmatch.filter(archive.namelist(), pattern) or [pattern])
PYTHON
  echo "$*" >"$folder.partial/.unpacked"
  rm -rf "$folder"
  mv "$folder.partial" "$folder"
  rm "$scratch"/*.whl
}

unpack liger-kernel 0.8.7 'liger_kernel/*'
unpack flag-gems 5.0.2 'flag_gems/*'
# Its compiled module is imported, so it must suit this Python.
abi="$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')" \
  unpack nvidia-cudnn-frontend 1.35.1 'cudnn/*.py' 'cudnn/*.so'
quack=(quack/{rmsnorm,softmax,cross_entropy,gemm_interface}.py)
unpack quack-kernels 0.2.2 "${quack[@]}"
unpack quack-kernels 0.6.5 "${quack[@]}" quack/rotary.py
unpack flashinfer-python 0.6.8 flashinfer/{norm/__init__,sampling,activation,rope,prefill}.py
unpack amd-aiter 0.1.7.post2.dev18 aiter/tuned_gemm.py \
  aiter/ops/{norm,rmsnorm,activation,rope,mha,triton/norm,triton/rmsnorm}.py
unpack nvfuser-cu128-torch210 0.2.36.dev20260301 \
  nvfuser_direct/__init__.py 'nvfuser_direct/_C_DIRECT*.so'
unpack vllm 0.35.0 'vllm/config/*.py' vllm/model_executor/layers/{layernorm,activation}.py \
  vllm/vllm_flash_attn/flash_attn_interface.py vllm/v1/attention/backends/fa_utils.py \
  vllm/_C_stable_libtorch.abi3.so
