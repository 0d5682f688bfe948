#!/bin/bash
# Boots Debian 12 with systemd and Docker in QEMU, with no network device, and runs guest.sh on the package.
# After a shutdown, it boots the same disk again for rebooted.sh.
# Usage: run.sh DEB WORKDIR KERNELDIR
set -euo pipefail

readonly deb=$1 work=$2 kernel=$3 here=${0%/*}
# shellcheck source=tests/package/debian.sh
. "$here/debian.sh"

make_root docker.io
cp "$deb" "$root/test/old.deb"
dpkg-deb -R "$deb" "$root/test/new"
sed -i 's/^Version: .*/&+upgrade/' "$root/test/new/DEBIAN/control"
dpkg-deb -Znone -b "$root/test/new" "$root/test/new.deb" >/dev/null
install "$here"/{lib,guest,rebooted}.sh "$root/test"
make_disk
boot guest
boot rebooted systemd.unified_cgroup_hierarchy=0
