# shellcheck shell=sh
# Prints what the live check needs to know of a host, and changes nothing.
# $1 is the file that marks a host as a cluster's, and $2 is how seatrial's units start.
# The other arguments are paths that seatrial would write.
echo "time $(date +%s)"
[ ! -e "$1" ] || echo "owner $(cat "$1")"
if grep -qsF "$2" /etc/systemd/system/*.service; then echo "own-units yes"; fi
shift 2
echo "hostname $(uname -n)"
echo "arch $(uname -m)"
echo "kernel $(uname -r)"
echo "libc $(getconf GNU_LIBC_VERSION 2>/dev/null || true)"
[ ! -e /etc/machine-id ] || echo "machine-id $(cat /etc/machine-id)"
[ ! -d /run/systemd/system ] || echo "systemd yes"
if systemd-detect-virt --container --quiet 2>/dev/null; then echo "container yes"; fi

for tool in ip ss iptables iptables-restore flock sha256sum nsenter nft; do
  command -v "$tool" >/dev/null || echo "missing-tool $tool"
done
loadable() { modprobe --dry-run "$1" 2>/dev/null; }
grep -qw overlay /proc/filesystems || loadable overlay || echo "missing-module overlay"
[ -e /proc/sys/net/bridge/bridge-nf-call-iptables ] || loadable br_netfilter || echo "missing-module br_netfilter"
for controller in cpu cpuset memory pids; do
  [ -d "/sys/fs/cgroup/$controller" ] || grep -qsw "$controller" /sys/fs/cgroup/cgroup.controllers ||
    echo "missing-controller $controller"
done
[ ! -e /proc/swaps ] || sed -n '2,$s/^/swap /p' /proc/swaps
sed -n 's/^MemTotal: *\([0-9]*\).*/memory \1/p' /proc/meminfo
df -Pk /var/lib | { read -r _ && read -r _ _ _ free _ && echo "disk $free"; }

if command -v ip >/dev/null; then
  ip -o -4 address show scope global | while read -r _ link _ address _; do echo "address $link $address"; done
  ip -o -4 route show | sed 's/^/route /'
fi
if command -v ss >/dev/null; then
  ss -Hltn | while read -r _ _ _ address _; do echo "port ${address##*:}"; done
  ss -Htn state established | while read -r _ _ address _; do echo "connected ${address%:*}"; done
fi

for program in kubelet kube-apiserver etcd containerd dockerd crio k3s k0s rke2; do
  if grep -qsx "$program" /proc/[0-9]*/comm; then echo "foreign a running $program"; fi
done
for unit in kubelet kube-apiserver etcd containerd docker crio k3s k3s-agent rke2-server rke2-agent; do
  for folder in /etc/systemd/system /usr/local/lib/systemd/system /usr/lib/systemd/system /lib/systemd/system; do
    if [ -e "$folder/$unit.service" ]; then
      echo "foreign the unit $unit.service"
      break
    fi
  done
done
for folder in /var/lib/etcd /var/lib/kubelet /var/lib/containerd /etc/kubernetes/manifests /etc/cni/net.d; do
  if [ -d "$folder" ] && [ -n "$(find "$folder/" -mindepth 1 -maxdepth 1 ! -name lost+found -print -quit)" ]; then
    echo "foreign files in $folder"
  fi
done
for path; do
  if [ -e "$path" ] || [ -L "$path" ]; then
    grep -qsF "\"$path\"" /var/lib/seatrial/services/*.json || echo "taken $path"
  fi
done
