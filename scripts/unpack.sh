#!/bin/bash
# Unpacks Debian packages, and those that they need and this machine lacks, into build/unpacked.
# It is for daemons and firewalls, which installing would switch on. Usage: unpack.sh PACKAGE...
set -euo pipefail
cd "$(dirname "$0")/.."

declare -r tree=$PWD/build/unpacked
declare -a missing=()
for package; do
	[[ -e $tree/.packages/$package ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
	echo "these tests need Debian's packages ${missing[*]}; run them on Debian or Ubuntu" >&2
	exit 1
fi
echo "unpacking ${missing[*]}" >&2
downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT
declare -a needed
mapfile -t needed < <(apt-get install --simulate --no-install-recommends "${missing[@]}" | awk '$1 == "Inst" { print $2 }')
(cd "$downloads" && apt-get download -qq -o APT::Sandbox::User=root "${missing[@]}" "${needed[@]}")
mkdir -p "$tree/.packages"
for deb in "$downloads"/*.deb; do
	dpkg-deb --extract "$deb" "$tree"
done
(cd "$tree/.packages" && touch "${missing[@]}")
