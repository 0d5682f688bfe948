#!/bin/bash
# Prints the directory with Debian's newest cloud kernel of a series, unpacked.
# Usage: unpack.sh WORKDIR SERIES
set -euo pipefail

readonly work=$1 series=$2
package=$(apt-cache search --names-only "^linux-image-${series/./\\.}\\..*-cloud-amd64-unsigned\$" | cut -d' ' -f1 | sort -V | tail -n 1)
if [[ -z $package ]]; then
	echo "apt knows no cloud kernel $series; this needs Debian 12, after apt-get update" >&2
	exit 1
fi
readonly dir=$work/$package
if [[ ! -e $dir/unpacked ]]; then
	rm -rf "$dir"
	mkdir -p "$dir"
	(cd "$dir" && apt-get -qq -o APT::Sandbox::User=root download "$package" && dpkg-deb -x ./*.deb . && rm ./*.deb) >&2
	[[ -d $dir/lib/modules ]] || ln -s usr/lib "$dir/lib"
	depmod -b "$dir" "$(ls "$dir/lib/modules")"
	touch "$dir/unpacked"
fi
echo "$dir"
