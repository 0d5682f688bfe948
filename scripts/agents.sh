#!/bin/bash
# Installs the real agents from npm into build/agents, for `make test-agents`.
set -euo pipefail
cd "$(dirname "$0")/.."

# The tests read the agents' screens, so the versions are pinned.
declare -ra packages=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0
	@github/copilot@1.0.102 opencode-ai@1.19.5)
declare -r dir=$PWD/build/agents
declare -r oldest_node=20 # for Gemini CLI

[[ $(cat "$dir/installed" 2>/dev/null) == "${packages[*]}" ]] && exit
rm -rf "$dir"
mkdir -p "$dir/bin"

# The tests put bin first on the PATH, and a sandbox sees no Node.js in a home directory.
if (($(PATH=/usr/local/bin:/usr/bin node -p 'parseInt(process.versions.node)' || echo 0) < oldest_node)); then
	if ! command -v micromamba >/dev/null; then
		echo "the agents need Node.js $oldest_node under /usr; install it, or micromamba, which then fetches one" >&2
		exit 1
	fi
	micromamba create --yes --quiet --always-copy --prefix "$dir/node" --override-channels --channel conda-forge 'nodejs>=22'
	ln -s ../node/bin/node "$dir/bin/node"
	PATH=$dir/node/bin:$PATH
fi

declare -ra names=("${packages[@]%@*}")
npm install --global --prefix "$dir" --no-fund --loglevel error "${names[@]/#/--allow-scripts=}" "${packages[@]}"
chmod -R a+rX "$dir"
echo "${packages[*]}" >"$dir/installed"
