#!/usr/bin/env bash
# bench.sh BINARY [RUNS]: seatrial beside kubeadm and bare components, in alternating runs. Prints medians and ratios.
set -euo pipefail
export LC_ALL=C
seatrial=$1 runs=${2:-5} lab=$SHARED/lab
head=$'apiVersion: v1\nmetadata: {name: bench}'

if [[ ! ${work:-} ]]; then
  work=$(mktemp -d)
  export work
  trap '"$lab/hosts.sh" down; rm -r "$work"' EXIT
  "$lab/fetch.sh" 1.34.3
  mkdir "$work"/{local,ssh}
  cp "$(dirname "$0")/../examples/local/install-config.yaml" "$work/local"
  "$seatrial" stage --dir "$work/local" >/dev/null
  # Everything from here on runs with no way out.
  unshare --net "$0" "$@"
  exit
fi
ip link set lo up
trap '"$seatrial" destroy cluster --yes --dir "$work/local" >/dev/null 2>&1' EXIT
bin=${LAB:-${XDG_CACHE_HOME:-$HOME/.cache}/seatrial-lab}
PATH=$bin/k8s/layer/usr/local/bin:$PATH
export KUBECACHEDIR=$work/kubectl

# timed NAME COMMAND...: notes its seconds under NAME.
timed() {
  local start=$EPOCHREALTIME
  "${@:2}" >"$work/log" 2>&1 || { cat "$work/log" >&2 && return 1; }
  awk "BEGIN { print $EPOCHREALTIME - $start }" >>"$work/$1"
}
# peak NAME COMMAND...: notes its largest resident size, in MiB, under NAME.
peak() {
  /usr/bin/time -f %M -o "$work/peak" "${@:2}"
  awk 'END { print $1 / 1024 }' "$work/peak" >>"$work/$1"
}
median() { sort -g "$work/$1" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }
compare() {
  awk -v title="$1" -v a="$(median "$2")" -v b="$(median "$3")" -v goal="$4" \
    'BEGIN { printf "%-58s %8.3f %8.3f %6.2f  at most %s\n", title, a, b, a / b, goal }'
}

create_and_run_a_pod() {
  peak create-memory "$seatrial" create cluster --dir "$work/local"
  export KUBECONFIG=$work/local/auth/kubeconfig
  kubectl run first --image seatrial.invalid/busybox:bundled -- sleep infinity
  kubectl wait pod/first --for jsonpath='{.status.phase}'=Running --timeout 120s
}

bare_start() {
  local data pids
  data=$(mktemp -d -p /dev/shm)
  "$bin/root-node/usr/bin/etcd" --data-dir "$data/etcd" &
  pids=($!)
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 192.0.2.1 --authorization-mode Node,RBAC \
    --tls-cert-file "$work/crt" --tls-private-key-file "$work/key" --service-cluster-ip-range 172.30.0.0/16 \
    --service-account-issuer https://a --service-account-key-file "$work/crt" --service-account-signing-key-file "$work/key" &
  pids+=($!)
  until curl -fsk --noproxy '*' https://127.0.0.1:6443/readyz; do kill -0 "${pids[@]}" && sleep 0.04; done
  kill -9 "${pids[@]}"
  wait "${pids[@]}" || true
  rm -r "$data"
}

hosts_file() {
  printf '%s\n' "$head" 'platform: {ssh: {}}' 'networking: {clusterNetwork: [{cidr: 10.0.0.0/10, hostPrefix: 24}]}' \
    'controlPlane: {platform: {ssh: {hosts: [{address: cp.example.test}]}}}' 'compute:' '- platform:' '    ssh:' '      hosts:'
  seq "$1" | sed 's/.*/      - {address: h&.example.test, name: h&, port: 22}/'
}

openssl req -x509 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=a -keyout "$work/key" -out "$work/crt" 2>/dev/null
printf '%s\n' 'apiVersion: kubeadm.k8s.io/v1beta4' 'kind: ClusterConfiguration' 'kubernetesVersion: v1.34.3' '---' \
  'apiVersion: kubeadm.k8s.io/v1beta4' 'kind: InitConfiguration' 'localAPIEndpoint: {advertiseAddress: 192.0.2.1}' >"$work/kubeadm.yaml"
# The tests' chart, which has a CRD and random lines, with 50 more values: texts, numbers and switches.
cp -r "$(dirname "$0")/../crates/seatrial/tests/it/chart" "$work"
values=$(seq 50 | awk '{ split("text " $1 " true", kinds); printf "v%s: %s, ", $1, kinds[$1 % 3 + 1] }')
{
  echo 'apiVersion: v1' && echo 'kind: ConfigMap' && echo 'metadata: {name: many}' && echo 'data:'
  seq 50 | sed 's/.*/  v&: {{ quote .Values.v& }}/'
} >"$work/chart/templates/many.yaml"
hosts_file 500 >"$work/500.yaml"
hosts_file 5000 >"$work/5000.yaml"
"$seatrial" check --dir "$work/local" >/dev/null 2>&1

for ((run = 1; run <= runs; run++)); do
  echo "run $run of $runs" >&2
  "$lab/kubeadm.sh" 2 | sed -n 's/^a pod runs on a worker: \(.*\) s/\1/p' >>"$work/kubeadm"
  "$lab/hosts.sh" down
  sync
  timed create create_and_run_a_pod
  echo "kubeadm: $(tail -1 "$work/kubeadm") s, seatrial: $(tail -1 "$work/create") s" >&2
  grep -E '\] (trial|cluster: (API|nodes|kubelets))' "$work/log" >&2
  "$seatrial" destroy cluster --yes --dir "$work/local" >/dev/null 2>&1

  timed bare bare_start
  printf '%s\n' "$head" 'platform: {local: {}}' "baseDomain: run-$run-$$.example.test" >"$work/new.yaml"
  timed trial "$seatrial" check --depth trial "$work/new.yaml"
  echo "charts: [{name: a, chart: chart, values: {$values}}]" >>"$work/new.yaml"
  timed with-chart "$seatrial" check --depth trial "$work/new.yaml"
  timed validate kubeadm config validate --config "$work/kubeadm.yaml"
  timed file "$seatrial" check --depth file --dir "$work/local"
  for size in 500 5000; do
    timed "time-$size" peak "memory-$size" "$seatrial" check --depth file "$work/$size.yaml"
  done
done

"$lab/hosts.sh" up 3 --bare >/dev/null
cat >"$work/ssh/install-config.yaml" <<END
$head
platform: {ssh: {user: admin, privateKeyFile: $bin/id_ed25519, knownHostsFile: $bin/run/seatrial/known_hosts}}
artifacts: {source: packages}
controlPlane: {platform: {ssh: {hosts: [{address: 10.77.0.11}]}}}
compute: [{platform: {ssh: {hosts: [{address: 10.77.0.12}, {address: 10.77.0.13}]}}}]
END
timed ssh-create "$lab/hosts.sh" in "$seatrial" create cluster --dir "$work/ssh"
sleep 5
for ((run = 1; run <= runs; run++)); do
  timed idle "$lab/hosts.sh" in "$seatrial" apply --dir "$work/ssh"
  grep -q 'nothing changed' "$work/log"
done
"$lab/hosts.sh" down

printf '%-58s %8s %8s %6s\n' "median of $runs, in seconds" seatrial other ratio
compare "1+2 on local, to a running pod / kubeadm" create kubeadm 0.7
compare "apply with nothing to do, over SSH / kubeadm's create" idle kubeadm 0.1
compare "uncached trial / bare etcd and API server" trial bare 2
compare "trial with a chart of 50 values / without" with-chart trial 3
compare "check --depth file / kubeadm config validate" file validate 1
compare "check of 5,000 hosts / of 500" time-5000 time-500 12
compare "the same, in MiB" memory-5000 memory-500 12
printf 'seatrial itself takes %.0f MiB during create (at most 150)\n' "$(median create-memory)"
