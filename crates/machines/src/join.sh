# shellcheck shell=bash
# The first thing that a new Machine runs. The controller puts its settings above this line.
# shellcheck disable=SC2154
set -euo pipefail
umask 022
[ ! -e "$joined" ] || exit 0
eval "$prepare"
mkdir -p "$store"
fetch() {
  # shellcheck disable=SC2016
  timeout 120 bash -c 'exec 3<>"/dev/tcp/$1/$2"; echo "$3" >&3; cat <&3' - "$1" "$port" "$agent" >"$store/$agent.part" &&
    sha256sum --check --status <<<"$agent  $store/$agent.part" &&
    chmod 755 "$store/$agent.part" && mv "$store/$agent.part" "$store/$agent"
}
for _ in $(seq 60); do
  for server in "${servers[@]}"; do
    [ -e "$store/$agent" ] || fetch "$server" || true
  done
  if [ -e "$store/$agent" ] && "$store/$agent" join <<<"$join_config"; then
    : >"$joined"
    exit 0
  fi
  sleep 5
done
exit 1
