#!/bin/bash
# Builds sbxd, and lays out the tree that every package and `make install` are made from.
# Usage: stage.sh DIR VERSION ARCH
set -euo pipefail

readonly tree=$1 version=$2 arch=$3 here=${0%/*}
readonly units=$tree/usr/lib/systemd/system

umask 022
rm -rf "$tree"
mkdir -p "$units/sockets.target.wants" "$tree/usr/share/doc/sbxd"
"$here/build.sh" "$tree/usr/bin" "$version" "$arch" sbxd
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
