# shellcheck shell=sh
# Prints a node's logs, states and settings, each after a line with its name. It reads no file that holds a key.
set +e
part() {
  printf '\n\036%s\n' "$1"
  shift
  "$@" 2>&1
}
units="seatrial-agent seatrial-images etcd kube-apiserver kube-controller-manager kube-scheduler containerd kubelet kube-proxy"
for unit in $units; do
  [ -e "/etc/systemd/system/$unit.service" ] || continue
  part "units/$unit.state" systemctl show -p ActiveState,SubState,Result,NRestarts,ActiveEnterTimestamp,MemoryCurrent "$unit"
  part "units/$unit.service" systemctl cat "$unit"
  part "logs/$unit.log" journalctl --no-pager --output=short-iso-precise --lines=5000 --unit "$unit"
done
for file in /etc/seatrial/agent.json /etc/seatrial/kube-*.yaml /etc/seatrial/authentication.yaml /var/lib/kubelet/config.yaml \
  /etc/containerd/config.toml /etc/cni/net.d/*.conflist /var/lib/seatrial/etcd-membership.env /etc/os-release; do
  [ ! -f "$file" ] || part "files$file" cat "$file"
done
for file in /etc/seatrial/*.env; do
  [ ! -f "$file" ] || part "files$file" sed -n 's/^\([A-Z_][A-Z0-9_]*\)=".*/\1=(hidden)/p' "$file"
done
part failed-units.txt systemctl --failed --no-pager
part system.txt sh -c 'uname -a; date -u; cat /proc/loadavg /proc/meminfo; df -h /var/lib'
part network.txt sh -c 'ip address; ip route; iptables-save'
exit 0
