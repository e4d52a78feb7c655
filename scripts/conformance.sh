#!/usr/bin/env bash
# conformance.sh BINARY: the checks against the cases in $SHARED.
set -euo pipefail
seatrial=$1
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

"$SHARED/cases/run" "$seatrial" file trial storage
if [[ ${GPU_OPERATOR_CHARTS:-} ]]; then
  "$SHARED/cases/run" "$seatrial" gpu
else
  echo "The GPU cases were left out: GPU_OPERATOR_CHARTS names no folder of NVIDIA's charts."
fi

"$seatrial" import inventory "$SHARED/cases/inventory/hosts" >"$scratch/imported.yaml" 2>"$scratch/remarks"
"$seatrial" check --depth trial --artifacts packages "$scratch/imported.yaml"
diff -u "$(dirname "$0")/imported.yaml" "$scratch/imported.yaml"
grep 'hosts:19: openshift_hosted_router_replicas: no equivalent' "$scratch/remarks"
