#!/usr/bin/env bash
# virtual-machine.sh BINARY: the local platform on a machine with Debian's own kernel and cgroup v2. QEMU emulates it, slowly.
set -euo pipefail
seatrial=$1 lab=$SHARED/lab
export LAB_NAME=seatrialvm
work=$(mktemp -d)
trap '"$lab/hosts.sh" down; rm -r "$work"' EXIT
on_vm() { "$lab/hosts.sh" ssh 90 "$@"; }

mkdir "$work/local"
printf '%s\n' 'apiVersion: v1' 'metadata: {name: vm}' 'platform: {local: {egress: false}}' >"$work/local/install-config.yaml"
"$lab/fetch.sh" 1.34.3
"$seatrial" stage --dir "$work/local"
"$seatrial" check --depth trial --dir "$work/local"
"$lab/vm.sh" up
[[ $(on_vm stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]

# The machine has no way out, so it gets the cache, and nft from the local machines' own image.
cache=${SEATRIAL_CACHE:-$HOME/.cache/seatrial}
mapfile -t packages < <(sed -n 's/.*sha256: "\?\([0-9a-f]*\).*/packages\/\1/p' "$work/local/seatrial.lock")
on_vm mkdir -p .cache/seatrial
tar -cC "$cache" index images machines verdicts "${packages[@]}" | on_vm tar -xC .cache/seatrial
tar -cC "$work" local -C "$(dirname "$seatrial")" seatrial | on_vm tar -x
# shellcheck disable=SC2016 # It is expanded on the machine.
on_vm 'set -e
  tar -xf "$(ls -t .cache/seatrial/machines/*/root.tar | head -1)" -C / --wildcards ./usr/sbin/nft "*/libnftables*" "*/libjansson*" "*/libedit*" "*/libgmp*"
  modprobe -a overlay br_netfilter
  before=$(sysctl vm.overcommit_memory kernel.panic net.ipv4.ip_forward)
  cd local
  ../seatrial create cluster
  ../seatrial verify
  [ "$(sysctl vm.overcommit_memory kernel.panic net.ipv4.ip_forward)" = "$before" ]
  ../seatrial destroy cluster --yes
  [ -z "$(find /sys/fs/cgroup -name "seatrial-vm*")" ]'
echo "The local platform works on cgroup v2."
