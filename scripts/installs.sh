#!/usr/bin/env bash
# installs.sh BINARY: installs the last commit in each of three ways outside the checkout, and has each make a cluster.
set -euo pipefail
source=$(realpath "$(dirname "$0")/..")
read -ra sudo <<<"${SUDO:-}"
work=$(mktemp -d)
trap '"${sudo[@]}" rm -r "$work"' EXIT
# The ways share their dependencies' builds with each other and with the tests.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$source/target}

# The program runs where the checkout and the build's sources are hidden, and with no network.
main_job() {
  mkdir -p "$work/cluster"
  cp "$source/examples/local/install-config.yaml" "$work/cluster"
  "$1" stage --dir "$work/cluster"
  # shellcheck disable=SC2016 # It is expanded inside.
  "${sudo[@]}" unshare --net --mount bash -ec 'ip link set lo up; cd "$2/cluster"; mount -t tmpfs none "$3"
    trap "$1 destroy cluster --yes" EXIT; "$1" create cluster 2>log || { cat log; exit 1; }; "$1" verify' - "$1" "$work" "$source"
}

dpkg -x "$("$source/scripts/deb.sh" "$1" "$work")" "$work/deb"
ls "$work"/deb/usr/share/{man/man1/seatrial-create-cluster.1.gz,bash-completion/completions/seatrial}
main_job "$work/deb/usr/bin/seatrial"

git clone --quiet "$source" "$work/clone"
(cd "$work" && cargo install --quiet --debug --locked --root git --git "file://$work/clone" seatrial)

# The crates are in no registry, so each stands in for itself.
(cd "$work/clone" && cargo package --quiet --workspace --exclude seatrial-simulator --no-verify --target-dir "$work/packed")
rm -rf "$work/clone"
main_job "$work/git/bin/seatrial"

mkdir "$work/crates"
patches=()
for crate in "$work"/packed/package/*.crate; do
  tar -xf "$crate" -C "$work/crates"
  name=$(basename "$crate" .crate)
  [[ $name == seatrial-[0-9]* ]] || patches+=(--config "patch.crates-io.${name%-*}.path='$work/crates/$name'")
done
(cd "$work"/crates/seatrial-[0-9]* && cargo build --quiet "${patches[@]}" --target-dir "$CARGO_TARGET_DIR")
install -D "$CARGO_TARGET_DIR/debug/seatrial" "$work/package/seatrial"
rm -r "$work/crates"
main_job "$work/package/seatrial"
echo "The .deb, cargo install --git and the packaged crates each make a cluster."
