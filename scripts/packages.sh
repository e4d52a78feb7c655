#!/usr/bin/env bash
# packages.sh run | test FOLDER: installs the system packages that are missing, and unpacks test tools into FOLDER.
set -euo pipefail

packages=(build-essential ca-certificates debian-archive-keyring iproute2 mmdebstrap nftables slirp4netns)
if [[ $1 == test ]]; then
  packages+=(ansible-core apache2-utils curl openssh-client procps python3-jsonschema python3-pip shellcheck time)
fi

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
registry=${2:-}/registry
needs_registry=$([[ $1 != test || -e $registry ]] || echo yes)
if ((${#missing[@]})) || [[ $needs_registry ]]; then
  echo "Root is needed to update apt's lists${missing[*]:+ and to install: ${missing[*]}}."
  as_root apt-get update -qq || echo "Some of apt's lists could not be updated; going on with the others."
fi
if ((${#missing[@]})); then
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
fi

# Installing this one would start a registry on this computer, so it is only unpacked.
if [[ $needs_registry ]]; then
  scratch=$(mktemp -d)
  trap 'rm -r "$scratch"' EXIT
  (cd "$scratch" && apt-get download -qq docker-registry && dpkg -x ./*.deb registry)
  mkdir -p "$2"
  mv "$scratch/registry" "$registry"
fi

requirements=$(dirname "$0")/requirements.txt
if [[ $1 == test ]] && ! cmp -s "$requirements" "$2/python/requirements.txt"; then
  rm -rf "$2/python"
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --target "$2/python" -r "$requirements"
  cp "$requirements" "$2/python"
fi
