#!/usr/bin/env bash
# What the CPU kernels' tests build and run the Arm path with.
set -euo pipefail

packages=(g++-aarch64-linux-gnu qemu-user)
if [ "$(uname -m)" != x86_64 ] || dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  exit 0
fi
as_root=()
if [ "$(id -u)" -ne 0 ]; then
  as_root=(sudo)
fi
"${as_root[@]}" apt-get -o DPkg::Lock::Timeout=600 update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "${packages[@]}"
