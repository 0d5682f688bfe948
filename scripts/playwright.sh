#!/bin/bash
# Downloads Playwright's packages from npm into build/kits, where the mock registry of `make test-kits` finds them.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -ra versions=(1.61.1 1.66.1) # the last for Node.js 18, and a later one
declare version package
mkdir -p build/kits
for version in "${versions[@]}"; do
	for package in playwright playwright-core; do
		[[ -e build/kits/$package-$version.tgz ]] ||
			npm pack --loglevel error --pack-destination build/kits "$package@$version" >/dev/null
	done
done
