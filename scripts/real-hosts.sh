#!/usr/bin/env bash
# real-hosts.sh BINARY [PART...]: clusters on Debian 12 hosts, and on a machine with Debian's own kernel and cgroup v2,
# which QEMU emulates, slowly. The parts are debian_12, vm_ssh and vm_local.
set -euo pipefail
seatrial=$1 parts=("${@:2}") lab=$SHARED/lab
((${#parts[@]})) || parts=(debian_12 vm_ssh vm_local)
export LAB_NAME=seatrialvm
home=${LAB:-${XDG_CACHE_HOME:-$HOME/.cache}/seatrial-lab}
work=$(mktemp -d)
trap '"$lab/hosts.sh" down; rm -r "$work"' EXIT
on_vm() { "$lab/hosts.sh" ssh 90 "$@"; }
over_ssh() { "$lab/hosts.sh" in "$seatrial" --dir "$work/$part" "$@"; }

# ssh_file CONTROL_PLANE [WORKER]
ssh_file() {
  cat >"$work/$part/install-config.yaml" <<END
apiVersion: v1
metadata: {name: real}
platform: {ssh: {user: admin, privateKeyFile: $home/id_ed25519, knownHostsFile: $home/run/$LAB_NAME/known_hosts}}
artifacts: {source: packages}
controlPlane: {platform: {ssh: {hosts: [{address: $1}]}}}
${2:+"compute: [{platform: {ssh: {hosts: [{address: $2}]}}}]"}
END
}

debian_12() {
  cp -r "$lab" "$work/lab"
  # shellcheck disable=SC2016 # These are the scripts' own words.
  sed -i 's/ trixie / bookworm /; s/root-$1/root-12-$1/g; s/root-bare/root-12-bare/' "$work"/lab/{rootfs,hosts}.sh
  "$work/lab/rootfs.sh" bare
  "$work/lab/hosts.sh" up 2 --bare >/dev/null
  "$lab/hosts.sh" ssh 1 grep -q bookworm /etc/os-release
  ssh_file 10.77.0.11 10.77.0.12
  over_ssh create cluster
  over_ssh verify
  over_ssh destroy cluster --yes
}

start_vm() {
  "$lab/vm.sh" up
  [[ $(on_vm stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]
}

vm_ssh() {
  start_vm
  ssh_file 10.77.0.100
  over_ssh create cluster
  over_ssh kubectl -- create deployment web --image seatrial.invalid/busybox:bundled -- httpd -f
  over_ssh verify
  boot=$(on_vm cat /proc/sys/kernel/random/boot_id)
  on_vm systemctl reboot || true
  has_rebooted() { now=$(on_vm cat /proc/sys/kernel/random/boot_id) && [[ $now != "$boot" ]]; }
  for _ in $(seq 60); do
    sleep 10
    has_rebooted && over_ssh kubectl -- --request-timeout 20s exec deployment/web -- true && break
  done 2>/dev/null
  has_rebooted
  over_ssh verify
  over_ssh destroy cluster --yes
}

vm_local() {
  printf '%s\n' 'apiVersion: v1' 'metadata: {name: vm}' 'platform: {local: {egress: false}}' >"$work/$part/install-config.yaml"
  "$seatrial" stage --dir "$work/$part"
  "$seatrial" check --depth trial --dir "$work/$part"
  start_vm
  # The machine has no way out, so it gets the cache, and nft from the local machines' own image.
  cache=${SEATRIAL_CACHE:-$HOME/.cache/seatrial}
  mapfile -t packages < <(sed -n 's/.*sha256: "\?\([0-9a-f]*\).*/packages\/\1/p' "$work/$part/seatrial.lock")
  on_vm mkdir -p .cache/seatrial
  tar -cC "$cache" index images machines verdicts "${packages[@]}" | on_vm tar -xC .cache/seatrial
  tar -cC "$work" "$part" -C "$(dirname "$seatrial")" seatrial | on_vm tar -x
  # shellcheck disable=SC2016 # It is expanded on the machine.
  on_vm 'set -e
    tar -xf "$(ls -t .cache/seatrial/machines/*/root.tar | head -1)" -C / --wildcards ./usr/sbin/nft "*/libnftables*" "*/libjansson*" "*/libedit*" "*/libgmp*"
    modprobe -a overlay br_netfilter
    before=$(sysctl vm.overcommit_memory kernel.panic net.ipv4.ip_forward)
    cd vm_local
    ../seatrial create cluster
    ../seatrial verify
    [ "$(sysctl vm.overcommit_memory kernel.panic net.ipv4.ip_forward)" = "$before" ]
    ../seatrial destroy cluster --yes
    [ -z "$(find /sys/fs/cgroup -name "seatrial-vm*")" ]'
}

"$lab/fetch.sh" 1.34.3
"$seatrial" create install-config --dir "$work/cache" >/dev/null
"$seatrial" stage --dir "$work/cache"
for part in "${parts[@]}"; do
  mkdir "$work/$part"
  case $part in
    debian_12 | vm_ssh | vm_local) "$part" ;;
    *) echo "there is no part $part" >&2 && exit 2 ;;
  esac
  "$lab/hosts.sh" down
  echo "$part: passed"
done
