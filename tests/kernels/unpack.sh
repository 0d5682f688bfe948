#!/bin/bash
# Prints the directory with Debian's newest cloud kernel of a series, or with its static busybox, unpacked.
# Usage: unpack.sh WORKDIR ARCH SERIES|busybox
set -euo pipefail

readonly arch=$2 work=$1/$2 wanted=$3
declare -a apt=(-o APT::Sandbox::User=root)
if [[ $arch != "$(dpkg --print-architecture)" ]]; then # lists of its own, so that the machine's apt stays as it is
	apt+=(-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/lists")
	mkdir -p "$work/lists/partial"
	apt-get "${apt[@]}" -qq update >&2
fi
package=busybox-static
if [[ $wanted != busybox ]]; then
	package=$(apt-cache "${apt[@]}" search --names-only "^linux-image-${wanted/./\\.}\\..*-cloud-$arch-unsigned\$" | cut -d' ' -f1 | sort -V | tail -n 1)
fi
if [[ -z $package ]]; then
	echo "apt knows no cloud kernel $wanted; this needs Debian 12, after apt-get update" >&2
	exit 1
fi
readonly dir=$work/$package
if [[ ! -e $dir/unpacked ]]; then
	rm -rf "$dir"
	mkdir -p "$dir"
	(cd "$dir" && apt-get "${apt[@]}" -qq download "$package" && dpkg-deb -x ./*.deb . && rm ./*.deb) >&2
	if [[ $wanted != busybox ]]; then
		[[ -d $dir/lib/modules ]] || ln -s usr/lib "$dir/lib"
		depmod -b "$dir" "$(ls "$dir/lib/modules")"
	fi
	touch "$dir/unpacked"
fi
echo "$dir"
