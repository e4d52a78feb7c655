# shellcheck shell=sh
# Prints the facts that change a node's settings. $1 is the node's address.
if systemd-detect-virt --container --quiet; then echo "container yes"; fi
read -r _ _ users </proc/1/uid_map
[ "$users" = 4294967295 ] || echo "user-namespace yes"
sed -n 's/^CapBnd:[[:space:]]*/capabilities /p' /proc/1/status
[ ! -e /sys/fs/cgroup/cgroup.controllers ] || echo "cgroup-v2 yes"
for file in /etc/resolv.conf /run/systemd/resolve/resolv.conf; do
  if grep -qs '^nameserver' "$file" && ! grep -qE '^nameserver[[:space:]]+(127\.|::1)' "$file"; then
    echo "resolver $file"
  fi
done
ip -o -4 address show to "$1" | while read -r _ link _; do
  ip -o link show dev "$link" | sed -n 's/.* mtu \([0-9]*\).*/mtu \1/p'
done
echo "user ${SUDO_USER:-root}"
if [ -r /etc/seatrial/containerd.sha256 ] && [ -r /etc/containerd/config.toml ]; then
  echo "containerd $(cat /etc/seatrial/containerd.sha256) $(base64 -w0 /etc/containerd/config.toml)"
fi
