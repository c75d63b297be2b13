#!/usr/bin/env bash
# What the Ascend tests need, unpacked under .tools/ascend: torch_npu for its ACL headers and its
# operators' schemas, and pyasc. Neither is installed: without CANN, torch_npu breaks `import torch`.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
tools=$root/.tools/ascend
python=$root/.venv/bin/python
[ -x "$python" ] || python=python3

# unpack FOLDER REQUIREMENT...
unpack() {
  local folder=$tools/$1
  shift
  if [ "$(cat "$folder/.unpacked" 2>/dev/null)" = "$*" ]; then
    return
  fi
  rm -rf "$folder"
  mkdir -p "$folder/wheels"
  "$python" -m pip download --quiet --no-deps --only-binary :all: --dest "$folder/wheels" "$@"
  for wheel in "$folder"/wheels/*.whl; do
    "$python" -m zipfile --extract "$wheel" "$folder"
  done
  rm -r "$folder/wheels"
  echo "$*" >"$folder/.unpacked"
}

unpack torch-npu torch-npu==2.13.0
# The tests replace private parts of pyasc, so its version is exact.
unpack pyasc pyasc==1.1.1 pybind11==2.13.1

# CANN's compiler is a clang, and one test reads the kernels as clang compiles them.
"$(dirname "$0")/../apt" clang-19
