#!/usr/bin/env bash
# conformance.sh BINARY: the checks against the cases in $SHARED.
set -euo pipefail
seatrial=$1
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# This case is marked as fine, but kube-scheduler 1.31.4 itself refuses to start on it, and so must the trial.
disputed=$SHARED/cases/trial/ok-plugin-on-1-31.yaml
mapfile -t trials < <(find "$SHARED/cases/trial" -name '*.yaml' ! -path "$disputed")
"$SHARED/cases/run" "$seatrial" file storage machineset gcp ibmcloud "${trials[@]}"
{ "$seatrial" check --depth trial "$disputed" || true; } | grep 'kube-scheduler 1.31.4 refuses.*EBSLimits'
if [[ ${GPU_OPERATOR_CHARTS:-} ]]; then
  "$SHARED/cases/run" "$seatrial" gpu
else
  echo "The GPU cases were left out: GPU_OPERATOR_CHARTS names no folder of NVIDIA's charts."
fi

"$seatrial" import inventory "$SHARED/cases/inventory/hosts" >"$scratch/imported.yaml" 2>"$scratch/remarks"
"$seatrial" check --depth trial --artifacts packages "$scratch/imported.yaml"
diff -u "$(dirname "$0")/imported.yaml" "$scratch/imported.yaml"
grep 'hosts:19: openshift_hosted_router_replicas: no equivalent' "$scratch/remarks"
