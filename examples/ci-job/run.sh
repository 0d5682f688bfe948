#!/bin/sh
# Usage: run.sh COMMAND... Builds in place, and leaves audit.jsonl for the job's artifacts.
# A pull request can change a policy in its own checkout, so take this folder from the main branch.
set -u

name=ci-$$
sbxd run --name "$name" --policy "$(dirname "$0")/policy.json" --workspace rw --timeout 30m --memory 4g -- "$@" </dev/null
status=$?

# The build could write here, so what it left under that name is removed, not followed.
rm -f audit.jsonl
sbxd audit "$name" --json >audit.jsonl || exit
sbxd audit "$name"
if sbxd audit "$name" --denied --json | grep -qv '"type":"PTR"\|"reason":"nothing sent"'; then
	echo "the build tried to reach what its policy does not allow" >&2
	exit 1
fi
exit $status
