#!/usr/bin/env bash
# bench.sh BINARY PYTHON [PART...]: seatrial beside kubeadm and bare components, in alternating runs. Prints medians and
# ratios. The parts are create, checks, scale and clouds; RUNS is the number of runs.
set -euo pipefail
export LC_ALL=C
seatrial=$1 python=$2 parts=("${@:3}") runs=${RUNS:-5} lab=$SHARED/lab
((${#parts[@]})) || parts=(create checks scale clouds)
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
destroy_local() { "$seatrial" destroy cluster --yes --dir "$work/local" >/dev/null 2>&1; }
trap destroy_local EXIT
bin=${LAB:-${XDG_CACHE_HOME:-$HOME/.cache}/seatrial-lab}
PATH=$bin/k8s/layer/usr/local/bin:$PATH
export KUBECACHEDIR=$work/kubectl
# Both sides log in with the lab's key exchange. OpenSSH 9's own choice costs a tenth of a second of CPU for each host.
printf '#!/bin/sh\nexec %s -o KexAlgorithms=curve25519-sha256 "$@"\n' "$(command -v ssh)" | install -D /dev/stdin "$work/bin/ssh"
PATH=$work/bin:$PATH

since() { awk "BEGIN { print $EPOCHREALTIME - $2 }" >>"$work/$1"; }
forget_verdicts() { rm -rf "${SEATRIAL_CACHE:?}/verdicts"; }
# timed NAME COMMAND...: notes its seconds under NAME.
timed() {
  local start=$EPOCHREALTIME
  "${@:2}" >"$work/log" 2>&1 || { cat "$work/log" >&2 && return 1; }
  since "$1" "$start"
}
# peak NAME COMMAND...: notes its largest resident size, in MiB, under NAME.
peak() {
  /usr/bin/time -f %M -o "$work/peak" "${@:2}"
  awk 'END { print $1 / 1024 }' "$work/peak" >>"$work/$1"
}
median() { sort -g "$work/$1" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }
compare() {
  awk -v title="$1" -v a="$(median "$2")" -v b="$(median "$3")" -v goal="${4:+at most $4}" \
    'BEGIN { printf "%-62s %8.3f %8.3f %6.2f  %s\n", title, a, b, a / b, goal }'
}

# schedulable NODES: waits until that many nodes are Ready, and have no taint of Kubernetes' own.
schedulable() {
  local name ready taints watch
  local -A clear=()
  exec {watch}< <(exec "${kubectl[@]}" get nodes --watch --request-timeout 120s \
    -o 'jsonpath={.metadata.name} {.status.conditions[?(@.type=="Ready")].status} {.spec.taints[*].key}{"\n"}' 2>&1)
  while ((${#clear[@]} < $1)); do
    read -r -u "$watch" name ready taints || return
    if [[ $ready == True && $taints != *node.kubernetes.io/* ]]; then clear[$name]=1; else unset "clear[$name]"; fi
  done
  kill $!
}

# to_a_pod NAME NODES FOLDER [WRAPPER...]: the clock that the lab holds for kubeadm: a pod is made once every node is
# schedulable. The end of the command, which waits for DNS too, is noted as NAME-end.
to_a_pod() {
  local start=$EPOCHREALTIME kubectl=("${@:4}" kubectl --kubeconfig "$3/auth/kubeconfig") line
  {
    peak "$1-memory" "${@:4}" "$seatrial" create cluster --timings --dir "$3" 2>&1
    since "$1-end" "$start"
  } | tee "$work/$1.log" | while read -r line; do
    # The kubeconfig has its rights a moment after this line.
    [[ $line == *'ClusterRoleBinding seatrial:cluster-admins'* ]] || continue
    schedulable "$2" || schedulable "$2" || schedulable "$2" || exit
    timeout 60 sh -c 'until "$@"; do sleep 0.1; done' - "${kubectl[@]}" run first --image seatrial.invalid/busybox:bundled -- sleep infinity
    "${kubectl[@]}" wait pod/first --for jsonpath='{.status.phase}'=Running --timeout 120s || exit
    since "$1" "$start"
  done >/dev/null || { cat "$work/$1.log" >&2 && return 1; }
}

# by_lab NAME SCRIPT ARGS...
by_lab() {
  "${@:2}" | sed -n 's/^a pod runs on a worker: \(.*\) s/\1/p' >>"$work/$1"
  "$lab/hosts.sh" down
}

# over_ssh NAME CONTROL_PLANES WORKERS [uncached]: on fresh bare hosts, with the artifacts in place.
over_ssh() {
  hosts() { seq -f '{address: 10.77.0.%g}' -s, "$((10 + $1))" "$((10 + $2))"; }
  "$lab/hosts.sh" down
  "$lab/hosts.sh" up "$(($2 + $3))" --bare >/dev/null
  rm -rf "$work/ssh" && mkdir "$work/ssh"
  cat >"$work/ssh/install-config.yaml" <<END
$head
platform: {ssh: {user: admin, privateKeyFile: $bin/id_ed25519, knownHostsFile: $bin/run/seatrial/known_hosts}}
artifacts: {source: packages}
baseDomain: example.test
controlPlane: {platform: {ssh: {hosts: [$(hosts 1 "$2")]}}}
compute: [{platform: {ssh: {hosts: [$(hosts $(($2 + 1)) $(($2 + $3)))]}}}]
END
  if [[ ${4:-} ]]; then forget_verdicts; else timed warm-up "$seatrial" check --depth trial --dir "$work/ssh"; fi
  timed warm-up "$lab/hosts.sh" in "$seatrial" stage --dir "$work/ssh"
  sync
  to_a_pod "$1" $(($2 + $3)) "$work/ssh" "$lab/hosts.sh" in
}

create() {
  # The lab's kubeadm with seatrial's kind of keys and its rate limit for the controllers.
  cp -r "$lab" "$work/tuned-lab"
  sed -i '/^imageRepository:/a encryptionAlgorithm: ECDSA-P256\ncontrollerManager: {extraArgs: [{name: kube-api-qps, value: "200"}, {name: kube-api-burst, value: "400"}]}' \
    "$work/tuned-lab/kubeadm.sh"
  timed warm-up "$seatrial" check --dir "$work/local"
  for ((run = 1; run <= runs; run++)); do
    by_lab kubeadm "$lab/kubeadm.sh" 2
    sync
    to_a_pod local-2 3 "$work/local"
    destroy_local
    over_ssh ssh-2 1 2
    timed idle "$lab/hosts.sh" in "$seatrial" apply --dir "$work/ssh"
    grep -q 'nothing changed' "$work/log"
    by_lab kubeadm-5 "$lab/kubeadm.sh" 5
    over_ssh ssh-5 1 5
    by_lab tuned "$work/tuned-lab/kubeadm.sh" 2
    over_ssh ssh-3-2 3 2
    by_lab floor "$lab/direct.sh" 1 2
    (cd "$work" && echo "run $run: $(tail -qn1 kubeadm local-2 ssh-2 kubeadm-5 ssh-5 tuned ssh-3-2 floor | xargs)") >&2
  done
  over_ssh first 1 2 uncached
  "$lab/hosts.sh" down
  compare "1+2 on local, booting included / kubeadm" local-2 kubeadm 0.7
  compare "1+2 over SSH / kubeadm" ssh-2 kubeadm 0.5
  compare "1+5 over SSH / kubeadm" ssh-5 kubeadm-5 0.5
  compare "3+2 over SSH / 1+2" ssh-3-2 ssh-2 2
  compare "1+2 over SSH / kubeadm with the same tuning" ssh-2 tuned
  compare "1+2 over SSH / components started by hand" ssh-2 floor
  compare "the first 1+2 over SSH, with its trial / kubeadm" first kubeadm
  compare "1+2 on local until DNS answers / kubeadm's pod" local-2-end kubeadm
  compare "1+2 over SSH until DNS answers / kubeadm's pod" ssh-2-end kubeadm
  compare "apply with nothing to do, over SSH / kubeadm" idle kubeadm 0.1
  printf 'seatrial itself takes %.0f MiB during create (at most 150)\n' "$(median local-2-memory)"
  sed -n '/critical path/,$p' "$work/ssh-2.log"
}

scale() {
  for workers in 2 20; do
    sed -i "s/replicas: .*/replicas: $workers/" "$work/local/install-config.yaml"
    timed warm-up "$seatrial" check --dir "$work/local"
    sync
    timed "scale-$workers" "$seatrial" create cluster --dir "$work/local"
    timed warm-up "$seatrial" verify --dir "$work/local"
    destroy_local
  done
  compare "1+20 on local until DNS answers / 1+2" scale-20 scale-2 10
}

clouds() {
  "$(dirname "$seatrial")/cloud-bench" "$seatrial" "$python" "$work"
  compare "GCP create / its critical path" gcp-3-create{,-path} 1.2
  compare "GCP create of 100 workers / of 3" gcp-100-create gcp-3-create 1.5
  compare "IBM Cloud create / its critical path" ibmcloud-3-create{,-path} 1.2
  compare "IBM Cloud destroy / its critical path" ibmcloud-3-destroy{,-path} 1.2
  compare "GCP plan of 1,000 machines / of 100" plan-1000 plan-100 12
  printf 'that plan takes %.0f MiB (at most 300)\n' "$(median plan-1000-memory)"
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

checks() {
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
  for ((run = 1; run <= runs; run++)); do
    timed bare bare_start
    printf '%s\n' "$head" 'platform: {local: {}}' >"$work/new.yaml"
    forget_verdicts
    timed trial "$seatrial" check --depth trial "$work/new.yaml"
    echo 'kubernetes: {kubelet: {config: {maxPods: 50}}, scheduler: {args: {v: 2}}}' >>"$work/new.yaml"
    timed edited "$seatrial" check --depth trial "$work/new.yaml"
    echo "charts: [{name: a, chart: chart, values: {$values}}]" >>"$work/new.yaml"
    forget_verdicts
    timed with-chart "$seatrial" check --depth trial "$work/new.yaml"
    timed validate kubeadm config validate --config "$work/kubeadm.yaml"
    timed file "$seatrial" check --depth file --dir "$work/local"
    for size in 500 5000; do
      timed "time-$size" peak "memory-$size" "$seatrial" check --depth file "$work/$size.yaml"
    done
  done
  compare "uncached trial / bare etcd and API server" trial bare 2
  compare "trial after an edit that needs no API server / uncached" edited trial 0.35
  compare "trial with a chart of 50 values / without" with-chart trial 3
  compare "check --depth file / kubeadm config validate" file validate 1
  compare "check of 5,000 hosts / of 500" time-5000 time-500 12
  compare "the same, in MiB" memory-5000 memory-500 12
}

printf '%-62s %8s %8s %6s\n' "in seconds" seatrial other ratio
for part in "${parts[@]}"; do
  case $part in
    create | checks | scale | clouds) "$part" ;;
    *) echo "there is no part $part" >&2 && exit 2 ;;
  esac
done
