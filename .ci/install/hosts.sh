#!/usr/bin/env bash
# The OpenSSH server and client that the tests of --hosts run on loopback. Ray comes with the dev extra.
set -euo pipefail

packages=(openssh-client openssh-server)
as_root=()
if [ "$(id -u)" -ne 0 ]; then
  as_root=(sudo)
fi
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  # The package's own service would listen on every address. This file is Debian's way to say no.
  if ! dpkg -s openssh-server >/dev/null 2>&1; then
    "${as_root[@]}" mkdir -p /etc/ssh
    "${as_root[@]}" touch /etc/ssh/sshd_not_to_be_run
  fi
  "${as_root[@]}" apt-get -o DPkg::Lock::Timeout=600 update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends "${packages[@]}"
fi
# An sshd that root starts needs this folder.
"${as_root[@]}" mkdir -p /run/sshd
