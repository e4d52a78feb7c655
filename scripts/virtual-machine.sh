#!/usr/bin/env bash
# virtual-machine.sh BINARY: both platforms on a machine with Debian's own kernel and cgroup v2. QEMU emulates it, slowly.
set -euo pipefail
seatrial=$1 lab=$SHARED/lab
export LAB_NAME=seatrialvm
state=${LAB:-${XDG_CACHE_HOME:-$HOME/.cache}/seatrial-lab}
work=$(mktemp -d)
trap '"$lab/hosts.sh" down; rm -r "$work"' EXIT
on_vm() { "$lab/hosts.sh" ssh 90 "$@"; }

mkdir "$work"/{local,ssh}
printf '%s\n' 'apiVersion: v1' 'metadata: {name: vm}' 'platform: {local: {egress: false}}' >"$work/local/install-config.yaml"
cat >"$work/ssh/install-config.yaml" <<END
apiVersion: v1
metadata: {name: vm}
platform: {ssh: {user: admin, privateKeyFile: $state/id_ed25519, knownHostsFile: $state/run/$LAB_NAME/known_hosts}}
artifacts: {source: packages}
controlPlane: {platform: {ssh: {hosts: [{address: 10.77.0.100}]}}}
END
"$lab/fetch.sh" 1.34.3
"$seatrial" stage --dir "$work/local"
"$seatrial" check --depth trial --dir "$work/local"
"$lab/vm.sh" up
[[ $(on_vm stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]

echo "The local platform:"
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

echo "The ssh platform:"
for command in 'create cluster' verify 'destroy cluster --yes'; do
  # shellcheck disable=SC2086 # The command is several words.
  "$lab/hosts.sh" in "$seatrial" --dir "$work/ssh" $command
done

echo "Both platforms work on cgroup v2."
