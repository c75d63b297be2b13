#!/usr/bin/env bash
# The real programs that the tests run.
set -euo pipefail

packages=(
  openssh-client openssh-server              # --hosts
  chromium chromium-driver fonts-dejavu-core # the HTML page
  libbenchmark-tools python3-scipy           # Google Benchmark's compare.py
  libbenchmark-dev                           # a program for the gbench reader
)
if [ "$(uname -m)" = x86_64 ]; then
  packages+=(g++-aarch64-linux-gnu qemu-user) # the CPU kernels' Arm path
fi

as_root=()
[ "$(id -u)" -eq 0 ] || as_root=(sudo)
# An sshd that root starts needs the first folder.
"${as_root[@]}" mkdir -p /run/sshd /etc/ssh
# The package's own service would listen on every address. This file is Debian's way to say no.
dpkg -s openssh-server >/dev/null 2>&1 || "${as_root[@]}" touch /etc/ssh/sshd_not_to_be_run
"$(dirname "$0")/../apt" "${packages[@]}"
