package tests

import (
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/require"
)

func TestExecAsRootGivesTheWorkloadNothing(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	ann.does(`sbxd run -d --name box -- sh -c 'until test -e /done; do sleep 0.02; done; exit 7'
		sbxd exec box sh -ec 'mkdir -p sub ~/.local/bin; ln -s /bin/false ~/.local/bin/id; grep -q "exec --user root box" /run/sbxd-info/README.md'`)
	require.Equal(t, "0\n/root /\nNoNewPrivs:\t1\nSeccomp:\t2\n", ann.does(`sbxd exec --user root box sh -ec '
		id -u; echo $HOME $PWD; grep -E "^(Seccomp|NoNewPrivs):" /proc/self/status
		install -m 4755 /usr/bin/id /usr/bin/setuid-id
		sleep 300 </dev/null >/dev/null 2>&1 & echo $! >/pid'`))
	require.Equal(t, "4201\n0000000000000000\n", ann.does(`sbxd exec box sh -ec '
		setuid-id -u; grep -h -E "^Cap(Prm|Eff|Amb)" /proc/1/status /proc/self/status | cut -f2 | sort -u
		if kill -0 $(cat /pid) || ls /proc/$(cat /pid)/fd || touch /usr/bin/mine; then exit 1; fi'`))

	require.Equal(t, "0\n", ann.does(`sbxd exec --user root box chown 4201 /usr/local/bin
		sbxd exec box ln -s /bin/false /usr/local/bin/id; sbxd exec --user root box id -u`), "with a /usr/local of the user's")

	// What enters has no filter at first. The owner shows whose capabilities could trace it.
	require.Equal(t, "65534\n", ann.does(`sbxd exec --user root box sh -c 'stat -c %u /proc/$PPID/mem'`))

	ann.cannot("sbxd exec --user root box curl -fsS https://a.test/", "403")
	require.False(t, w.Origin.Saw("a.test"))
	require.Equal(t, "hello from a.test\n", ann.does("sbxd allow box a.test; sbxd exec --user root box curl -fsS https://a.test/"))

	require.Equal(t, ann.home+"/project/sub\n", ann.does("sbxd exec -w sub box pwd"))
	ann.cannot("sbxd exec -w /missing box true", "choose one that the sandbox has with -w")
	ann.cannot("sbxd exec --user bob box true", "only root")
	require.Equal(t, "124\n", ann.does("sbxd exec --timeout 10ms box sleep 300 || echo $?"))

	// The sandbox ends though root's sleep, which init cannot kill, is still there.
	require.Equal(t, "7\n7\n", ann.does(`(sbxd wait box || echo $?) &
		sbxd exec --user root box touch /done || true; wait; sbxd wait box || echo $?`))
	require.Regexp(t, `\nbox +exited \(7\) +\d+[sm] +\S+/project .* sh -c until`, ann.does("sbxd ls"))
	require.Regexp(t, `\nbox +\w{12} +\d+[sm] +ended \(7\) +\S+/project +sh -c until`, ann.does("sbxd rm -f box; sbxd audit"))
}

func TestStoredRunsAndCachesStillOpen(t *testing.T) {
	w := newWorld(t)
	archive, err := txtar.ParseFile("testdata/stored/runs-v1.txtar")
	require.NoError(t, err)
	for _, f := range archive.Files {
		w.write("state/"+f.Name, string(f.Data))
	}
	require.Regexp(t, `\nolder +0123456789ab +\w+ +ended +- +-\nnewer +\w+ +\w+ +ended \(124, timeout\) +/src/api +make test\n$`, w.must("audit"))
	require.Contains(t, w.must("audit older"), "a.test")
	require.Regexp(t, `^freed [1-9]`, w.must("prune"))
	require.Regexp(t, `^NAME.*\ncache.mine .*\n$`, w.must("volume ls"))
}
