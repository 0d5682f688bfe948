#!/bin/bash
# Puts Debian's Docker and conda-forge's Compose into build/docker, laid out as /usr/local is. Nothing is started.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -r dir=$PWD/build/docker tree=$PWD/build/unpacked
[[ $dir/installed -nt scripts/docker.sh ]] && exit
if ! command -v micromamba >/dev/null; then
	echo "these tests need micromamba, which fetches Docker Compose" >&2
	exit 1
fi
scripts/unpack.sh docker.io containerd
rm -rf "$dir"
mkdir -p "$dir"/{bin,libexec/docker/cli-plugins}
cp "$tree"/usr/{sbin/docker{d,-proxy},bin/{docker,containerd,containerd-shim-runc-v2}} "$dir/bin"
micromamba create --yes --quiet --no-deps --prefix "$dir/conda" --override-channels --channel conda-forge 'docker-compose=2' >/dev/null
cp -L "$dir/conda/bin/docker-compose" "$dir/libexec/docker/cli-plugins"
rm -rf "$dir/conda"
chmod -R a+rX "$dir"
touch "$dir/installed"
