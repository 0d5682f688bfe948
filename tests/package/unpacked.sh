#!/bin/bash
# Checks the packages, `make install` and `go install`, each outside the checkout, and installs nothing on this machine.
# Usage: unpacked.sh DIST VERSION ARCH
set -euo pipefail

readonly dist=$1 version=$2 arch=$3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
trap 'echo "$0:$LINENO failed" >&2' ERR
verify() { (cd / && ${SUDO:-} "$1" verify | grep -E 'FAIL|passed, '); }
files() { (cd "$1" && find . ! -type d | cut -c 2- | sort); }

echo "== the .deb"
dpkg-deb -x "$dist/sbxd_${version}_$arch.deb" "$work/deb"
[[ $("$work/deb/usr/bin/sbxd" version) == "sbxd $version" ]]
verify "$work/deb/usr/bin/sbxd"
zgrep -q -e '--allow' "$work/deb/usr/share/man/man1/sbxd-run.1.gz"
bash -n "$work/deb/usr/share/bash-completion/completions/sbxd"

echo "== the .rpm has the same files"
diff <(files "$work/deb" | sed 's|zsh/vendor-completions|zsh/site-functions|') \
	<(rpm --dbpath "$work/rpm" -qp --qf '[%{FILEMODES:perms} %{FILENAMES}\n]' "$dist/sbxd-$version"-1.*.rpm | grep -v '^d' | cut -d' ' -f2- | sort -u)

echo "== the tarball installs them too, and uninstalls all but the settings"
tar -C "$work" -xf "$dist/sbxd-$version-linux-$arch.tar.gz"
PREFIX=/usr DESTDIR=$work/root "$work/sbxd-$version-linux-$arch/install.sh"
diff <(files "$work/deb" | sed 's|zsh/vendor-completions|zsh/site-functions|') <(files "$work/root")
cmp "$work/deb/usr/bin/sbxd" "$work/root/usr/bin/sbxd"
make -s uninstall PREFIX=/usr DESTDIR="$work/root"
[[ $(files "$work/root") == /etc/sbxd/config.json ]]

echo "== make install keeps the settings"
echo '{}' >"$work/root/etc/sbxd/config.json"
make -s install PREFIX=/opt/sbxd DESTDIR="$work/root"
grep -qx 'ExecStart=/opt/sbxd/bin/sbxd serve' "$work/root/opt/sbxd/lib/systemd/system/sbxd.service"
grep -qx '{}' "$work/root/etc/sbxd/config.json"

echo "== git clone and go install"
git clone -q "file://$PWD" "$work/clone"
(cd "$work/clone" && GOBIN=$work/bin go install ./cmd/sbxd)
rm -rf "$work/clone"
verify "$work/bin/sbxd"
