#!/bin/sh
# Installs the tree beside this script, or uninstalls it. PREFIX is /usr/local unless set.
# With DESTDIR, it only copies or deletes files below that directory.
# Usage: install.sh [uninstall]
set -eu

here=$(dirname "$0")
prefix=${PREFIX:-/usr/local}
root=${DESTDIR:-}
to=$root$prefix
hook() { [ -n "$root" ] || "$here/hooks/$1.sh" "$2"; }

if [ -z "$root" ] && [ "$(id -u)" != 0 ]; then
	echo "$0 needs root; run it with sudo" >&2
	exit 1
fi
if [ -z "$root" ] && [ "$prefix" != /usr ] && [ "$prefix" != /usr/local ]; then
	echo "systemd would not find sbxd's files in $prefix; use PREFIX=/usr/local, or copy the binary alone" >&2
	exit 1
fi
umask 022

case ${1:-install} in
install)
	(cd "$here/usr" && find . ! -type d) | while read -r file; do
		mkdir -p "$(dirname "$to/$file")"
		cp -P --remove-destination "$here/usr/$file" "$to/$file" # the old binary may be running
	done
	sed -i "s|=/usr/bin/|=$prefix/bin/|" "$to/lib/systemd/system/sbxd.service"
	[ -e "$root/etc/sbxd/config.json" ] || install -D -m 644 "$here/etc/sbxd/config.json" "$root/etc/sbxd/config.json"
	hook installed configure
	;;
uninstall)
	hook removing remove
	rm -rf "$to/bin/sbxd" "$to/bin/sbxd-runc" "$to/share/doc/sbxd" "$to"/share/man/man1/sbxd.1.gz "$to"/share/man/man1/sbxd-*.1.gz \
		"$to"/lib/systemd/system/sbxd.socket "$to"/lib/systemd/system/sbxd.service "$to"/lib/systemd/system/sbxd.slice \
		"$to/lib/systemd/system/sockets.target.wants/sbxd.socket" \
		"$to/lib/sysusers.d/sbxd.conf" "$to/share/bash-completion/completions/sbxd" "$to/share/zsh/site-functions/_sbxd" \
		"$to/share/fish/vendor_completions.d/sbxd.fish"
	hook removed remove
	;;
*)
	echo "usage: $0 [uninstall]" >&2
	exit 2
	;;
esac
