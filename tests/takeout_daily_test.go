//go:build daily

package tests

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoCommitInsideUndoesWhatASyncLeavesOut(t *testing.T) {
	const leftOut = "sbxd.json .env old.env new.env gone.env forced.log"
	for name, c := range map[string]struct {
		tracked  string // at the start
		diverged bool
	}{
		"after a fast-forward":        {".", false},
		"after a merge":               {".", true},
		"first committed after start": {"'*.env'", true},
	} {
		t.Run(name, func(t *testing.T) {
			ann, _ := newWorld(t).team()
			ann.does(syncRepository + `for f in .env old.env gone.env; do echo 1 >$f; done; sbxd init
				git add ` + c.tracked + `; git commit -qm policy; sbxd open -d --name box --hide '*.env' -- sleep 100`)
			ann.does(`sbxd allow --save box a.test; echo 2 | tee .env new.env forced.log; rm gone.env; echo host >b
				git add -A; git add -f forced.log; git commit -qm second; git tag second`)
			if c.diverged {
				ann.syncInside(`echo own >dir/c; git commit -qm own dir/c`)
			}
			_, advice, found := strings.Cut(ann.does(`sbxd sync box 2>&1`), "run inside: ")
			require.Equal(t, c.diverged, found)
			command, _, _ := strings.Cut(advice, "\n")
			require.Empty(t, ann.syncInside("("+command+"\n:) >/dev/null; git status -s"))
			ann.does(`sbxd branch box; sbxd stop box; sbxd start box`)
			ann.syncInside(`echo more >a; git commit -qam more; ! echo 2>/dev/null >sbxd.json`)
			require.Equal(t, "sbxd/box\n", ann.does(`sbxd branch box 2>/dev/null`), "it keeps its branch over its starts")
			require.Equal(t, "more\nhost\n", ann.does(`git merge -q --ff-only sbxd/box; git diff second -- `+leftOut+`; cat a b`))
		})
	}
}

func TestNoCommitInsideUndoesAMovedSubmoduleOrADeletedPolicy(t *testing.T) {
	for name, diverged := range map[string]bool{"after a fast-forward": false, "after a merge": true} {
		t.Run(name, func(t *testing.T) {
			ann, _ := newWorld(t).team()
			ann.does(syncRepository + `git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add "$PWD/../lib" lib
				sbxd init; git add -A; git commit -qm lib; sbxd open -d --name box -- sleep 100
				echo newer >lib/b; git -C lib commit -qam newer; git rm -q sbxd.json; git commit -qam second; git tag second`)
			if diverged {
				ann.syncInside(`echo own >dir/c; git commit -qm own dir/c`)
			}
			_, advice, found := strings.Cut(ann.does(`sbxd sync box 2>&1`), "run inside: ")
			require.Equal(t, diverged, found)
			command, _, _ := strings.Cut(advice, "\n")
			require.Empty(t, ann.syncInside("("+command+"\n:) >/dev/null; git status -s"))
			ann.syncInside(`test -e sbxd.json; git add -A; git diff --cached --quiet`)
			ann.does(`sbxd stop box; sbxd trust --revoke; sbxd start box`)
			ann.syncInside(`echo more >a; git add -A; git commit -qam more; echo draft >b`)
			require.Equal(t, "more\ndraft\n", ann.does(`sbxd branch box >&2; git merge -q --ff-only sbxd/box
				git diff second HEAD -- lib sbxd.json; cat a b`))
		})
	}
}

func TestNoCommitInsideUndoesAnAddedOrRemovedSubmodule(t *testing.T) {
	for name, diverged := range map[string]bool{"after a fast-forward": false, "after a merge": true} {
		t.Run(name, func(t *testing.T) {
			ann, _ := newWorld(t).team()
			const add = `add() { for m; do git -c protocol.file.allow=always submodule -q add "$PWD/../lib" $m; done; }; `
			ann.does(syncRepository + add + `git clone -q . ../lib; add gone plain; git commit -qm libs; sbxd open -d --name box -- sleep 100
				git rm -q gone plain; mkdir plain; echo text >plain/file; git add plain
				add new unset; git commit -qm second; git submodule -q deinit unset; git tag second`)
			if diverged {
				ann.syncInside(`echo own >dir/c; git commit -qm own dir/c`)
			}
			_, advice, found := strings.Cut(ann.does(`sbxd sync box 2>&1`), "run inside: ")
			require.Equal(t, diverged, found)
			command, _, _ := strings.Cut(advice, "\n")
			require.Empty(t, ann.syncInside("("+command+"\n:) >/dev/null; git status -s"))
			ann.syncInside(`echo more >a; git add -A; git commit -qam more; echo draft >b`)
			require.Equal(t, "more\ndraft\n", ann.does(`sbxd branch box >&2; git merge -q --ff-only sbxd/box
				git diff second HEAD -- gone plain new unset .gitmodules; cat a b`))
			ann.syncInside(`echo own >new/dir/c`)
			ann.cannot("sbxd branch box", "belong to a repository that is not in the workspace")
		})
	}
}

func TestNoCommitInsideDeletesAHiddenFile(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `mkdir keys; echo 1 | tee .env keys/a; git add -A; git commit -qm keys
		git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add "$PWD/../lib" lib; git commit -qm lib
		git worktree add -q ../linked; git update-index --split-index`)
	const work = `sh -ec 'test ! -e .env; git status -s; git reset -q --hard; test ! -e .env; echo more >a; git add -A; git commit -qam more'`
	for n, dir := range []string{".", "../linked"} {
		branch := "work" + strconv.Itoa(n)
		require.Equal(t, "a\n", ann.does(`cd `+dir+`; sbxd run --hide .env --hide keys --branch `+branch+` -- `+work+`
			git diff --name-only HEAD `+branch))
	}
	require.Equal(t, "H .env\n", ann.does(`sbxd run -- git ls-files -t .env`), "the cached copy of the index follows --hide")
}

func TestWorkComesOutAfterTheProjectHasMoved(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add "$PWD/../lib" lib; git commit -qm lib
		mkdir ../old; cp -a . ../old/p; cd ../old/p
		sbxd open --name box -- sh -ec 'echo new >b; git commit -qam work; echo draft >a; git -C lib commit -q --allow-empty -m sub'
		cd ../..; mv old new`)
	for _, verb := range []string{"apply", "branch"} {
		ann.cannot("sbxd "+verb+" box", "has been moved or removed; move it back, or say where it is with `sbxd "+verb+" box --dir DIR`")
		ann.cannot("sbxd "+verb+" box --dir nowhere", "cannot use --dir")
	}
	ann.cannot("sbxd rm box", "add --dir DIR")
	ann.cannot("sbxd sync box", "has been moved or removed")
	require.Equal(t, "draft\nsub\ndraft\nnew\nwork\n", ann.does(`cd ../new/p; sbxd branch box --dir . >/dev/null; git show sbxd/box:a
		git -C lib log -1 --format=%s refs/sbxd/box/head
		sbxd apply box --dir .; cat a b; git fetch -q sandbox-diff-box-*.bundle main; git log -1 --format=%s FETCH_HEAD; sbxd rm box`))
}

func TestRemovingALastingSandboxNamesFilesOutsideTheProject(t *testing.T) {
	ann, _ := newWorld(t).team()
	const junk = `mkdir -p ~/.tool ~/go/pkg/mod ~/x/node_modules /tmp/go-build1
		echo x | tee ~/.bash_history ~/.tool/a ~/go/pkg/mod/a ~/x/node_modules/a /tmp/go-build1/a`
	const notes = `mkdir ../sibling; echo x | tee ~/notes.md /tmp/plan.md ../sibling/y`
	ann.does(`sbxd open --name box --kit node -- sh -ec '` + junk + `'; sbxd rm box
		sbxd run --keep --name box -- sh -ec 'echo x | tee ~/notes.md /tmp/plan.md'; sbxd rm box
		sbxd open --name box -- sh -ec '` + junk + "\n" + notes + `'`)
	refusal := ann.does(`sbxd rm box 2>&1 && exit 1; :`)
	require.Equal(t, 3, strings.Count(refusal, "1 file outside the project"), refusal)
	for _, name := range []string{"/notes.md", "/tmp/plan.md", "/sibling"} {
		require.Contains(t, refusal, name)
	}
	for line := range strings.Lines(refusal) {
		if _, command, found := strings.Cut(line, "sbxd cp "); found {
			ann.does("sbxd cp " + strings.TrimRight(command, "`)\n"))
		}
	}
	ann.does("sbxd rm box")
}

func TestSyncRefusesMarkersAndApplyNamesEarlierBundles(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `sbxd run -d --name box`)
	ann.syncInside(`echo theirs >b; git commit -qam one`)
	require.NotContains(t, ann.does(`echo ours >b; sbxd apply box --merge 2>&1 || test $? = 1`), "earlier")
	ann.cannot(`sbxd sync box`, `nothing was synced: "b" still has the conflict markers`)
	require.Equal(t, "theirs\n", ann.syncInside("cat b"))
	ann.does(`echo both >b; sbxd sync box`)
	require.Equal(t, "both\n", ann.syncInside("git commit -qam two; cat b"))

	_, advice, _ := strings.Cut(ann.does(`touch sandbox-diff-box-2-20260101-000000.bundle; sbxd apply box 2>&1`), "1 earlier bundle")
	_, command, found := strings.Cut(advice, ": rm ")
	require.True(t, found, advice)
	require.Equal(t, "2\n", ann.does("rm "+command+"ls *.bundle | wc -l"))
}
