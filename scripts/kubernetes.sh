#!/bin/bash
# Puts what a cluster needs into build/kubernetes: conda-forge's Kubernetes, etcd, CNI plugins and Helm, and Debian 13's
# containerd, since Debian 12's has no NRI. Nothing is started.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -r dir=$PWD/build/kubernetes
[[ $dir/installed -nt scripts/kubernetes.sh ]] && exit
if ! command -v micromamba >/dev/null; then
	echo "these tests need micromamba, which fetches Kubernetes" >&2
	exit 1
fi
rm -rf "$dir"
mkdir -p "$dir"/{bin,cni,apt/{lists/partial,cache}}
micromamba create --yes --quiet --no-deps --prefix "$dir/conda" --override-channels --channel conda-forge \
	kubernetes-{server,node,client}=1.34 etcd cni-plugins kubernetes-helm >/dev/null
cp -L "$dir"/conda/bin/{etcd,helm,kube{let,ctl,-apiserver,-proxy,-scheduler,-controller-manager}} "$dir/bin"
cp -L "$dir"/conda/lib/cni/{bridge,host-local,loopback} "$dir/cni"

# apt checks Debian 13's signatures with the keys that this machine has, and keeps those lists apart from its own.
declare mirror
# shellcheck disable=SC2016 # apt fills that in
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -1)
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$dir/apt/sources.list"
declare -ra apt=(apt-get -qq -o "Dir::Etc::SourceList=$dir/apt/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$dir/apt/lists"
	-o "Dir::Cache=$dir/apt/cache" -o Dir::State::status=/dev/null -o APT::Sandbox::User=root)
"${apt[@]}" update
(cd "$dir/apt" && "${apt[@]}" download containerd && dpkg-deb --extract containerd_*.deb tree)
cp "$dir"/apt/tree/usr/bin/{containerd,containerd-shim-runc-v2,ctr} "$dir/bin"
rm -rf "$dir"/{conda,apt}
chmod -R a+rX "$dir"
touch "$dir/installed"
