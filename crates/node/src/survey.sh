# shellcheck shell=sh
# Prints the state of seatrial's files and units. Standard input has lines of "small PATH" and "large PATH".
owner=$1 records=$2 digests=$3 installer=$4
shift 4
[ ! -e "$owner" ] || echo "owner $(cat "$owner")"
[ ! -L "$installer" ] || echo "installer $(readlink "$installer")"

# systemd may still be starting, in which case nothing of ours runs yet.
states=$(systemctl is-active "$@" 2>/dev/null) || true
units=$*
for state in $states; do
  [ "$state" != active ] || echo "running $1"
  shift
done
# To systemd, a process that was stopped by a signal is still active.
grep -lsE '^State:[[:space:]]+T' /proc/[0-9]*/status | while read -r status; do
  sed -n 's|.*/system\.slice/\([^/]*\)\.service$|frozen \1|p' "${status%status}cgroup" 2>/dev/null || true
done

set --
for unit in $units; do
  [ ! -L "/etc/systemd/system/multi-user.target.wants/$unit.service" ] || echo "enabled $unit"
  for file in "/etc/systemd/system/$unit.service.d"/*.conf; do
    [ ! -f "$file" ] || set -- "$@" "$file"
  done
done
large=
while read -r size file; do
  [ -f "$file" ] || continue
  if [ "$size" = small ]; then set -- "$@" "$file"; else large="$large $file"; fi
done
if [ $# -gt 0 ]; then
  stat -L -c 'mode %a %n' -- "$@"
  sha256sum -- "$@"
fi
# shellcheck disable=SC2086 # These paths are seatrial's own, and hold no blanks.
[ -z "$large" ] || stat -L -c '%a %s-%.9Y %n' $large | while read -r mode stamp file; do
  echo "mode $mode $file"
  if [ -s "$digests/$stamp" ] && read -r digest <"$digests/$stamp"; then echo "$digest $file"; else sha256sum "$file"; fi
done

printf '\nrecords\n'
for file in "$records"/*.json; do
  [ ! -f "$file" ] || cat "$file"
done
