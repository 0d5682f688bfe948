#!/bin/bash
# Builds sbxd, and lays out the tree that every package and `make install` are made from.
# Usage: stage.sh DIR VERSION ARCH
set -euo pipefail

readonly tree=$1 version=$2 arch=$3 here=${0%/*}
readonly units=$tree/usr/lib/systemd/system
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

umask 022
rm -rf "$tree"
mkdir -p "$units/sockets.target.wants" "$tree/usr/share/doc/sbxd"
env "${target[@]}" go build -trimpath -ldflags "-s -X main.release=$version" -o "$tree/usr/bin/sbxd" ./cmd/sbxd
ln -s sbxd "$tree/usr/bin/sbxd-runc"
go run -trimpath -tags manuals -ldflags "-X main.release=$version" ./cmd/sbxd "$tree/usr/share"
gzip -9n "$tree"/usr/share/man/man1/*

install -m 644 "$here"/systemd/sbxd.* "$units"
ln -s ../sbxd.socket "$units/sockets.target.wants"
install -D -m 644 "$here/systemd/sysusers.conf" "$tree/usr/lib/sysusers.d/sbxd.conf"
install -D -m 644 "$here/config.json" "$tree/etc/sbxd/config.json"
for manual in README.md docs examples; do
	[[ ! -e $manual ]] || cp -R "$manual" "$tree/usr/share/doc/sbxd"
done
cp -R "$here/install.sh" "$here/hooks" "$tree"
chmod -R a+rX,go-w "$tree"
