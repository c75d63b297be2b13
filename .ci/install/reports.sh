#!/usr/bin/env bash
# What the report tests read their exports with: Chromium, and Google Benchmark's compare.py.
set -euo pipefail

packages=(chromium chromium-driver fonts-dejavu-core libbenchmark-tools python3-scipy)
if dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  exit 0
fi
as_root=()
if [ "$(id -u)" -ne 0 ]; then
  as_root=(sudo)
fi
"${as_root[@]}" apt-get -o DPkg::Lock::Timeout=600 update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "${packages[@]}"
