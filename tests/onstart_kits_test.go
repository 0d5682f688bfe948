//go:build kits

package tests

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnStartRunsInsideBeforeTheCommandAtEachStart(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	ann.does(`echo '{"volumes": {"v": "~/v"}, "onStart": ["cat; echo $(id -u) $PWD $1 >>~/v/log", "echo said; test -z \"$FAIL\""]}' >../p.json`)
	const run = "sbxd run --policy ../p.json "
	line := "4201 " + ann.home + "/project "
	r := ann.finish(ann.command("echo input | " + run + "-e odd.name=1 -- python3 -c " +
		`'import os; print(open(os.path.expanduser("~/v/log")).read() + input(), os.environ["odd.name"])'`))
	require.Equal(t, result{0, line + "python3\ninput 1\n", "said\n"}, r)

	r = ann.finish(ann.command(run + "-e FAIL=1 echo ran"))
	require.Equal(t, 125, r.status)
	require.Empty(t, r.stdout)
	require.Contains(t, r.stderr, `a command of "onStart" failed`)

	ann.does(run + "-d --name box sleep 600")
	ann.does("sbxd exec box sh -c 'until grep -q sleep ~/v/log; do sleep 0.01; done'")
	require.Equal(t, line+"python3\n"+line+"echo\n"+line+"sleep\n", ann.does("sbxd exec box sh -c 'cat ~/v/log'; sbxd rm -f box >&2"))
}
