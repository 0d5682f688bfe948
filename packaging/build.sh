#!/bin/bash
# Builds programs for a release.
# Usage: build.sh DIR VERSION ARCH PROGRAM...
set -euo pipefail

readonly dir=$1 version=$2 arch=$3
shift 3
declare -rA machines=([amd64]=x86_64 [arm64]=aarch64)
if [[ -z ${machines[$arch]:-} ]]; then
	echo "ARCH is $arch; sbxd builds for ${!machines[*]}" >&2
	exit 1
fi
declare -a target=(CGO_ENABLED=1 "GOARCH=$arch")
if [[ $arch != "$(go env GOHOSTARCH)" ]]; then
	scripts/deps.sh "cross-$arch"
	target+=("CC=${machines[$arch]}-linux-gnu-gcc")
fi
# The tags keep out the C library's lookups, which a static binary could use only beside the same version of it.
env "${target[@]}" go build -trimpath -tags netgo,osusergo -ldflags "-s -X main.release=$version" -o "$dir/" "${@/#/./cmd/}"
