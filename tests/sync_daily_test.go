//go:build daily

package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSyncAfterApplyAndAfterBranch(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `sbxd run -d --name box`)

	// Both sides go on from what was applied, each in the line that was.
	ann.syncInside(`sed -i "s/^2$/two/; s/^10$/ten/" a; echo new >new; echo changed >b`)
	ann.does(`sbxd apply box; sed -i s/^ten$/TEN/ a; git add -A; git commit -qm applied`)
	ann.syncInside(`sed -i s/^two$/TWO/ a; echo b >b`)
	ann.does(`sbxd sync box`)
	require.Equal(t, "applied\n M a\n M b\nTWO\nTEN\nb\n", ann.syncInside(`git log -1 --format=%s; git status -s; grep [A-Z] a; cat b`))
	require.Equal(t, "a b ", ann.syncChanged())

	// The same with a branch of the sandbox's own, which has commits and uncommitted work.
	ann.syncInside(`git switch -qc fix; git commit -qam fix; echo draft >new`)
	ann.does(`sbxd branch box; echo host >dir/c; git commit -qam host; git merge -q --no-edit sbxd/box
		sed -i s/^TWO$/2/ a; git commit -qam after`)
	ann.syncInside(`echo final >new`)
	ann.does(`sbxd sync box`)
	require.Equal(t, "after\n## fix\n M new\nfinal\n", ann.syncInside(`git log -1 --format=%s; git status -sb; cat new`))
	require.Equal(t, "new ", ann.syncChanged())
	ann.does(`sbxd branch box; git merge -q --ff-only sbxd/box; sbxd sync box`)
	require.Empty(t, ann.syncInside(`git status -s; git fsck --no-progress --no-dangling`)+ann.syncChanged())

	// A commit of uncommitted work that the user has rebased is no base: the sandbox never had the commits below it.
	ann.syncInside(`echo again >new`)
	ann.does(`sbxd branch box; echo below >dir/c; git commit -qam below; git cherry-pick sbxd/box; sbxd sync box`)
	require.Equal(t, "below\n", ann.syncInside(`git status -s; cat dir/c`)+ann.syncChanged())

	// A file that came by a sync is the user's, so deleting it is the sandbox's work.
	ann.does(`echo later >later; sbxd sync box; sbxd exec box rm later; sbxd stop box`)
	ann.cannot(`sbxd rm box`, "1 file changed: later")
	ann.does(`sbxd apply box; test ! -e later; sbxd rm box`)
}

func TestSyncRevertsOnlyWhatTheUserHasReverted(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `sbxd run -d --name box; sbxd exec box sh -c 'echo earlier >b'; sbxd branch box earlier
		sbxd rm -f box; sbxd run -d --name box; git merge -q earlier; sbxd sync box`)
	require.Equal(t, "earlier\n", ann.syncInside("cat b; git status -s")+ann.syncChanged(), "the work of a namesake is the user's")

	ann.syncInside(`sed -i s/^2$/two/ a`)
	ann.does(`sbxd apply box; git checkout -q a; sed -i s/^19$/nineteen/ a; git commit -qam other; sbxd sync box`)
	require.Equal(t, "two\nnineteen\n", ann.syncInside("grep [a-z] a"), "work that the user has only tried stays")

	ann.syncInside(`echo junk >junk; echo wrong >b; echo built >out; git add -A; git commit -qm work`)
	ann.does(`sbxd branch box; git merge -q sbxd/box; git rm -q junk; git checkout -q earlier b
		git rm -q --cached out; echo out >>.gitignore; git commit -qam undone; sbxd sync box`)
	require.Equal(t, "earlier\ntwo\nnineteen\nbuilt\n", ann.syncInside("cat b; grep [a-z] a; cat out; test ! -e junk; git status -s"))

	ann.syncInside(`sed -i s/^two$/TWO/ a; git commit -qam more`)
	ann.does(`sbxd branch box; sed -i s/^10$/debug/ a; sbxd sync box; git checkout -q a; git merge -q --no-edit sbxd/box; sbxd sync box`)
	require.Equal(t, "TWO\nnineteen\n", ann.syncInside("grep -i [a-z] a; git status -s"), "an edit that the user has dropped goes")
}

func TestAnUntrackedPolicyFileStaysOutOfGit(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `echo '{}' >'my [policy].json'; mkdir -p ~/.config/git; echo '*.tmp' >~/.config/git/ignore
		sbxd run -d --name box --policy 'my [policy].json'`)
	require.Equal(t, "?? work\n?? \"my [policy].json\"\n", ann.syncInside(`touch work x.tmp; git stash -qu; git stash pop -q >&2; git status -s
		git init -q /tmp/other; cd /tmp/other; touch "my [policy].json"; git status -s`))
	require.Equal(t, "work\n", ann.does(`sbxd branch box >&2; git merge -q sbxd/box; git show --name-only --format=`))
}

func TestSyncAfterASquashOrARebase(t *testing.T) {
	for name, take := range map[string]string{
		"squash": "git merge -q --squash sbxd/box; git commit -qm squashed",
		"rebase": "git rebase -q main sbxd/box; git switch -q main; git merge -q sbxd/box",
	} {
		t.Run(name, func(t *testing.T) {
			ann, _ := newWorld(t).team()
			ann.does(syncRepository + `sbxd run -d --name box`)
			ann.syncInside(`sed -i "s/^2$/two/; s/^10$/ten/" a; git commit -qam fix; echo first >new`)
			ann.does(`sbxd branch box; sbxd stop box; sbxd start box; sbxd exec box sh -c 'echo draft >new'; sbxd branch box`)
			require.Equal(t, "draft\n", ann.does("git show sbxd/box:new"), "a sandbox keeps its branch over its starts")
			ann.syncInside(`sed -i s/^two$/TWO/ a; echo final >new`)
			ann.does(`echo host >b; git commit -qam host; ` + take + `; sed -i s/^ten$/TEN/ a; sbxd sync box`)
			require.Equal(t, "TWO\nTEN\nfinal\nhost\n", ann.syncInside(`grep [A-Z] a; cat new b`))
			require.Equal(t, "a new ", ann.syncChanged())
		})
	}
}

func TestSyncKilledBetweenTheIndexAndTheRefLeavesNothingStaged(t *testing.T) {
	w := newWorld(t)
	w.Env = append(w.Env, "SBXD_FAULTS="+filepath.Dir(w.write("faults/steps", "")))
	ann, _ := w.team()
	ann.does(syncRepository + `sbxd run -d --name box; echo second | tee b new; git add -A; git commit -qm second`)
	fault := w.write("faults/kill", "sync: record")
	ann.cannot("sbxd sync box", ".")
	require.NoError(t, os.Remove(fault))
	w.serve()
	ann.syncInside("git reset -q --soft @^") // as if the ref had not moved yet
	ann.does("echo third >b; git rm -q new; git commit -qam third; sbxd sync box")
	require.Equal(t, "third\nthird\n", ann.syncInside("git log -1 --format=%s; git status -s; cat b"))
}

func TestSyncWithCommitsOnBothSides(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `git branch old; git branch side; git gc -q; sbxd run -d --name box`)
	ann.syncInside(`echo mine >b; git commit -qam mine`)
	out := ann.does(`echo yours >dir/c; echo new >new; git add -A; git commit -qm yours; git branch -qD old; git branch -f side
		git gc -q; sbxd sync box 2>&1`)
	_, command, found := strings.Cut(out, "which are sbxd-host/main there. To merge them, run inside: ")
	require.True(t, found, out)
	require.Equal(t, "main mine\nside yours\n", ann.syncInside(`git branch --format="%(refname:short) %(subject)"`))
	require.Equal(t, "b ", ann.syncChanged())
	require.Equal(t, "4\nmine\nyours\n", ann.syncInside("exec 3>&1 >&2; "+command+"exec >&3; git status -s; git rev-list --count @; cat b dir/c"))

	ann.does(`sbxd stop box`)
	ann.cannot(`sbxd rm box`, "has new commits: main\\b[^,]")
	require.Equal(t, "mine\n", ann.does(`sbxd apply box; git fetch -q sandbox-diff-*.bundle main; git show FETCH_HEAD:b; sbxd rm box`))
}

func TestSyncOfAStoppedWorktreeFollowsTheUsersBranch(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `git worktree add -q ../tree; cd ../tree; sbxd run -d --name box; sbxd exec box sh -c 'echo mine >own'
		sbxd stop box; git switch -qc next; rm -r dir b; echo file >dir; mkdir b; ln -s ../a b/link; chmod +x a
		git add -A; git commit -qm reshaped; sbxd sync box; sbxd start box`)
	require.Equal(t, "reshaped\n## next\n?? own\n", ann.syncInside(`git log -1 --format=%s; git status -sb`))
	require.Equal(t, "own ", ann.syncChanged())
	ann.does(`cd ../tree; git switch -q tree; sbxd sync box`)
	require.Equal(t, "first\n## tree\n?? own\n", ann.syncInside(`git log -1 --format=%s; git status -sb`))
	require.Equal(t, "own ", ann.syncChanged())
	ann.does(`sbxd stop box; sbxd apply box; sbxd rm box`)
}

func TestSyncLeavesKeysPoliciesAndIgnoredFilesAlone(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `echo made-up-key-1 >key; echo key >.git/info/exclude; echo linked >x.log
		echo '{"credentials": {"k": {"inject": [{"on": "a.test", "header": "K"}]}}, "secrets": {"k": {"file": "'$PWD'/key"}}}' >../keys.json
		echo '{"allow": ["a.test"]}' >policy.json; git add -A; git commit -qm policy; cp policy.json ../before
		sbxd run -d --name box --policy policy.json --policy ../keys.json`)
	out := ann.does(`: >.git/info/exclude; echo made-up-key-2 >key; echo '{"allow": ["b.test"]}' >policy.json; echo b >.gitignore
		git rm -q --cached b; git add policy.json .gitignore x.log; git commit -qm changed; ln x.log ../inode; echo new >x.new; mv x.new x.log
		sbxd sync box 2>&1`)
	require.Contains(t, out, "policy.json is a policy file")
	require.Equal(t, ann.does("cat ../before")+" M x.log\nb\nnew\n",
		ann.syncInside(`test ! -e key; if echo >policy.json; then exit 1; fi; cat policy.json; git status -s; cat b x.log`))
	require.Equal(t, "linked\n", ann.does("cat ../inode"))
	require.Empty(t, ann.syncChanged())

	for mode, answer := range map[string]string{"rw": "sees your files as they are", "ro": "sees your files", "none": "has no project"} {
		ann.cannot(fmt.Sprintf("sbxd run -d --name %s --workspace %[1]s; sbxd sync %[1]s", mode), answer)
	}
}

func TestSyncLeavesOutAKeyThatALaterStartNames(t *testing.T) {
	ann, _ := newWorld(t).team()
	ann.does(syncRepository + `sbxd open --name box -- true; echo made-up-key >key; echo new >other
		echo '{"credentials": {"k": {"inject": [{"on": "a.test"}]}}, "secrets": {"k": {"file": "'$PWD'/key"}}}' >../keys.json
		sbxd open -d --policy ../keys.json -- sleep 600; sbxd sync box`)
	require.Equal(t, "new\n", ann.syncInside("test ! -s key; cat other"))
	ann.does("git add key other; git commit -qm key; sbxd sync box")
	require.Empty(t, ann.syncInside("git status -s"), "a commit inside would undo the user's")
}

func TestSyncLosesNoWriteOfTheWorkload(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	await := func(file string) string { return "until test -e " + file + "; do sleep 0.02; done; " }
	ann.does(`seq 20 >a; sbxd run -d --name box sh -c 'exec 3>>a; touch /tmp/open; ` + await("/tmp/go") +
		`echo late >&3; exec 3>&-; touch /tmp/closed; sleep 600'`)
	ann.syncInside(await("/tmp/open"))
	ann.cannot(`sed -i s/^1$/one/ a; echo new >new; sbxd sync box`, "nothing was synced.*open for writing")
	ann.syncInside("test ! -e new; touch /tmp/go; " + await("/tmp/closed"))
	ann.does("sbxd sync box")
	require.Equal(t, "one\nlate\n", ann.syncInside("grep [a-z] a"))

	writer := ann.command(`sbxd exec box sh -c 'i=0; until test -e /tmp/stop; do i=$((i+1)); echo w$i >>a; sleep 0.02; done; echo $i'`)
	var count strings.Builder
	writer.Stdout = &count
	require.NoError(t, writer.Start())
	ann.does(`for i in 1 2 3 4 5; do sed -i "1s/.*/round$i/" a; sbxd sync box || true; done; sbxd exec box touch /tmp/stop`)
	require.NoError(t, writer.Wait())
	ann.does("sbxd sync box")
	require.Equal(t, "round5\n"+count.String(), ann.syncInside("head -1 a; grep -c ^w a"))
}

// syncWorkers returns the service's children that have a role.
func syncWorkers(service int, role string) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", service))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for pid := range strings.FieldsSeq(string(children)) {
			if groups, _ := os.ReadFile("/proc/" + pid + "/cgroup"); strings.Contains(string(groups), "/"+role) {
				pids = append(pids, must(strconv.Atoi(pid)))
			}
		}
	}
	return pids
}

func TestSyncKilledAtEachStepLosesNothing(t *testing.T) {
	w := newWorld(t)
	faults := filepath.Dir(w.write("faults/steps", ""))
	w.Env = append(w.Env, "SBXD_FAULTS="+faults)
	ann, _ := w.team()
	ann.does(syncRepository + `sbxd run -d --name box`)
	ann.syncInside(`sed -i s/^20$/mine/ a`)
	round := 0
	commit := func() {
		round++
		ann.does(fmt.Sprintf(`sed -i 1s/.*/round%d/ a; git mv b* b%[1]d; for i in $(seq 100); do echo %[1]d >dir/$i; done
			git add -A; git commit -qm round%[1]d`, round))
	}
	requireNextSyncFinishes := func(after string) {
		require.Contains(t, ann.does("sbxd diff box"), "+mine", after)
		commit()
		ann.does("sbxd sync box")
		require.Equal(t, fmt.Sprintf("round%d\n M a\nround%[1]d\nmine\n", round), ann.syncInside(
			`git log -1 --format=%s; git status -s --ignored; grep [a-z] a; find .git -name "*.lock" -o -name "tmp_*"`), after)
		require.Equal(t, "a ", ann.syncChanged(), after)
	}

	for _, step := range []string{"mark", "merge", "record", "clean up"} {
		commit()
		fault := w.write("faults/kill", "sync: "+step)
		ann.cannot("sbxd sync box", ".")
		require.NoError(t, os.Remove(fault))
		w.serve()
		requireNextSyncFinishes("the service at " + step)
	}

	service := must(w.Service())
	// interrupt reports whether the kill came in time to fail the sync.
	interrupt := func(role, awaited string) bool {
		cmd, ended := ann.command("exec sbxd sync box"), make(chan error, 1)
		require.NoError(t, cmd.Start())
		go func() { ended <- cmd.Wait() }()
		for len(ended) == 0 {
			pids := syncWorkers(service, strings.Replace(role, "client", "copy", 1))
			_, err := os.Lstat(filepath.Join(w.Paths.Workspace(int(ann.uid), "box"), "project/upper", awaited))
			if pids == nil || err != nil {
				time.Sleep(time.Millisecond)
				continue
			}
			if role == "client" {
				_ = cmd.Process.Kill() // it may have ended
			} else {
				_ = syscall.Kill(pids[0], syscall.SIGKILL) // likewise
			}
			break
		}
		return <-ended != nil
	}
	for _, victim := range []struct{ role, awaited string }{
		{"snapshot", ""}, {"changes", ""}, {"copy", ""}, {"copy", ".git/index.lock"}, {"client", ""}, {"client", ".git/index.lock"},
	} {
		for tries, killed := 0, false; !killed; tries++ {
			require.Less(t, tries, 50, "no kill of %v came in time", victim)
			commit()
			killed = interrupt(victim.role, victim.awaited)
			t.Log(victim, killed)
			requireNextSyncFinishes(fmt.Sprint(victim))
		}
	}
}
