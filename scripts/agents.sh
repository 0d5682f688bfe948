#!/bin/bash
# Installs the real agents from npm into build/agents, for `make test-agents`.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -ra packages=(@anthropic-ai/claude-code @openai/codex @google/gemini-cli @github/copilot opencode-ai)
[[ -e build/agents/installed ]] && exit
npm install --global --prefix build/agents --no-fund --loglevel error "${packages[@]/#/--allow-scripts=}" "${packages[@]}"
touch build/agents/installed
