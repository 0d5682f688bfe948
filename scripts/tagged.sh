#!/bin/bash
# Prints the names of the tests in the files that have the build tag $1, joined by "|" for `go test -run`.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -r tag=$1
grep -rlZ --include='*_test.go' "^//go:build $tag\\b" tests internal |
	xargs -0 grep -hoP '^func \KTest\w+(?=\(\w+ \*testing\.T\))' | paste -sd'|' ||
	echo '(' # go test refuses this, whereas it would pass with no name
