#!/usr/bin/env bash
# deb.sh BINARY FOLDER: writes a .deb with the man pages and completions into FOLDER, and prints its path.
set -euo pipefail
umask 022
seatrial=$1 source=$(dirname "$0")/..
root=$(mktemp -d)
trap 'rm -r "$root"' EXIT
chmod 755 "$root"
read -r _ version < <("$seatrial" version)
architecture=$(dpkg --print-architecture)

install -D "$seatrial" "$root/usr/bin/seatrial"
"$seatrial" man "$root/usr/share/man/man1" >/dev/null
gzip -9n "$root"/usr/share/man/man1/*
for place in bash:bash-completion/completions/seatrial zsh:zsh/vendor-completions/_seatrial fish:fish/vendor_completions.d/seatrial.fish; do
  "$seatrial" completion "${place%%:*}" | install -Dm644 /dev/stdin "$root/usr/share/${place#*:}"
done
install -Dm644 "$source/LICENSE" "$root/usr/share/doc/seatrial/copyright"
cp -r "$source"/{README.md,CHANGELOG.md,docs} "$root/usr/share/doc/seatrial"

install -Dm644 /dev/stdin "$root/DEBIAN/control" <<END
Package: seatrial
Version: $version
Architecture: $architecture
Maintainer: The seatrial project
Section: admin
Priority: optional
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: ca-certificates, openssh-client
Recommends: debian-archive-keyring, iproute2, mmdebstrap, nftables, slirp4netns
Description: installs and runs upstream Kubernetes clusters from one file
 It works on this computer, on SSH hosts, on GCP and on IBM Cloud.
 The recommended packages are for clusters on this computer.
END
package=$2/seatrial_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
