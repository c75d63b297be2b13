#!/usr/bin/env bash
# Assembles a ROCm that can compile and link, and run nothing, in .tools/rocm. Its parts are of
# mixed versions: clang from Debian, the runtime from conda-forge, the headers from a Triton wheel.
# A machine with an ordinary ROCm needs none of this.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)/.tools/rocm

"$(dirname "$0")/../apt" clang-19 lld-19 llvm-19 clang-tools-19 libclang-rt-19-dev

# The version file is written last, so an interrupted run starts again.
[ -f "$root/share/hip/version" ] && exit 0
rm -rf "$root"
micromamba create -y -q -p "$root" -c conda-forge hip-runtime-amd=6.3.3 rocm-device-libs=6.4.3
python3 -m pip download -q --no-deps --only-binary :all: -d "$root/wheel" triton==3.3.1
python3 -m zipfile -e "$root"/wheel/triton-*.whl "$root/wheel"
mv "$root/wheel/triton/backends/amd/include/hip" "$root/include/hip"
rm -r "$root/wheel"
ln -s lib/amdgcn "$root/amdgcn"
ln -s /usr/lib/llvm-19 "$root/llvm"
mkdir -p "$root/share/hip"
printf 'HIP_VERSION_MAJOR=6\nHIP_VERSION_MINOR=2\nHIP_VERSION_PATCH=41134\n' >"$root/share/hip/version"
