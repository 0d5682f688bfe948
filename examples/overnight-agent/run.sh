#!/bin/sh
# Usage: run.sh TASK. Starts the agent on the project in the current directory, and returns at once.
set -eu

name=$(sbxd run -d --policy "$(dirname "$0")/policy.json" --timeout 8h --memory 8g --cpus 4 --hide '.env*' -- \
	claude --dangerously-skip-permissions -p "${1:?give the task}. Push a branch, and open a pull request.")

cat <<END
What it says:      sbxd logs $name -f
What it talked to: sbxd audit $name
What it changed:   sbxd diff $name
When you are done: sbxd rm $name
END
