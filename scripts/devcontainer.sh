#!/bin/bash
# Installs the devcontainer CLI from npm into build/devcontainer, for `make test-containers`.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -r package=@devcontainers/cli@0.92.0 dir=$PWD/build/devcontainer
[[ $(cat "$dir/installed" 2>/dev/null) == "$package" ]] && exit
npm install --global --prefix "$dir" --no-fund --loglevel error "$package"
echo "$package" >"$dir/installed"
