#!/usr/bin/env bash
# build-commit.sh COMMIT FILE: builds the seatrial binary of an earlier commit.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
git -C "$(dirname "$0")/.." archive "$1" | tar -xC "$work"
# In the checkout's target folder, Cargo would take today's crates for fresh builds of these older files.
(cd "$work" && cargo build --locked --bin seatrial --target-dir target)
install -D "$work/target/debug/seatrial" "$2"
