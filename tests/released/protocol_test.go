//go:build released

package released

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheReleasesCLIWorksWithTodaysService(t *testing.T) {
	forEachRelease(t, func(t *testing.T, h *host) { useAcrossVersions(t, h, release, today) })
}

func TestTodaysCLIWorksWithTheReleasesService(t *testing.T) {
	forEachRelease(t, func(t *testing.T, h *host) { useAcrossVersions(t, h, today, release) })
}

func useAcrossVersions(t *testing.T, h *host, cli, service version) {
	sbxd := string(cli) + " "
	h.install(service)
	h.do(`git init -q -b main; mkdir dir; echo old | tee edited gone >dir/file; git add -A; git commit -qm first
		echo hidden >.env; echo .env >.git/info/exclude; echo mounted >../shared`)

	// A run in the foreground gives its output, exit status and audit, a patch and a bundle.
	const work = `test ! -e .env; cat /shared >edited; rm gone; mv dir moved; git commit -qam second
		curl -fsS https://a.test/ >fetched; echo "$COLOUR" >/v/colour; ` + tree
	files := h.do(sbxd + `run --allow a.test --hide .env --mount ../shared:/shared --volume cache:/v -e COLOUR=red \
		--memory 1g --timeout 3m --audit ../audit.jsonl sh -ec ` + quote(work) + " 2>../summary")
	for _, advice := range []string{`To apply: (.*)`, `For its commits: (.*)`} {
		command := regexp.MustCompile(advice).FindStringSubmatch(h.do("cat ../summary"))
		require.NotNil(t, command, advice)
		h.do(command[1])
	}
	require.Equal(t, files, h.do("rm .env; "+tree))
	require.Equal(t, "second\n", h.do("git log -1 --format=%s --remotes"))
	require.Contains(t, h.do("cat ../audit.jsonl"), `"name":"a.test"`)
	h.fails(sbxd+"run --volume cache:/v sh -c 'cat /v/colour; exit 3'", 3, "red\n")
	h.fails(sbxd+"run no-such-program", 127, "no-such-program")
	require.Contains(t, h.do("script -qec '"+sbxd+"run -q tty' /dev/null"), "/dev/pts/")
	// Where either side knows no job control, Ctrl-Z must not leave the command stopped.
	h.write("../suspends", "kill -TSTP $$; echo went on; exit 4")
	h.fails("script -qec '"+sbxd+"run -q --mount ../suspends:/suspends sh /suspends; exit $?' /dev/null", 4, "went on")

	// The CLI sends what it read in a kit: a setup, files, and a key from its own environment.
	h.write("../input", "from the kit\n")
	h.write("../kit.json", `{"files": {"/etc/input": "input"}, "setup": {"run": ["echo set up >/made"]}}`)
	require.Equal(t, "from the kit\nset up\n", h.do(sbxd+"run --kit ../kit.json cat /etc/input /made"))
	h.write("../cached.json", `{"kits": ["node"], "setup": {"run": ["touch /made"]}}`)
	require.Equal(t, "/made\n", h.do(sbxd+"run --kit ../cached.json ls /made"), "a kit with caches")
	h.do("KEY=made-up-key-5678 " + sbxd + "run --secret KEY@env.test " + sendKey("env.test"))
	h.requireKeyAt("env.test", "made-up-key-5678")
	require.Equal(t, "content", h.do(fmt.Sprintf("%srun --image %s sh -c 'cat /file'", sbxd, h.serveImage([]string{"file=content"}))))

	h.detach(cli, "detached")
	id := h.requireSupervisor("detached", service)
	h.control(cli, "detached")

	require.NoError(t, h.AwaitCleanUp())
	require.Regexp(t, `(?s)KEY.*cache`, h.do(sbxd+"secret ls; "+sbxd+"volume ls"))
	h.do(sbxd + "secret rm KEY; " + sbxd + "volume rm cache; " + sbxd + "prune")
	require.Empty(t, h.do(sbxd+"secret ls --json; "+sbxd+"volume ls --json"))
	h.requireClean(id)
}

func TestAttachAcrossVersions(t *testing.T) {
	forEachRelease(t, func(t *testing.T, h *host) {
		const waits = ` sh -c 'echo started; until test -e /tmp/go; do sleep 0.02; done; exit 5'`
		h.install(release)
		h.do("old run -d --name older" + waits)
		if h.release < lastingRelease {
			h.fails("new attach older", 125, "service")
		}

		h.install(today)
		h.do("new run -d -t --name newer" + waits)
		h.await("old logs newer", "started")
		for _, name := range []string{"older", "newer"} {
			attached := h.command("new attach " + name + " >../shown 2>&1")
			require.NoError(t, attached.Start())
			h.await("cat ../shown", "started")
			h.do("old exec " + name + " touch /tmp/go || true") // the sandbox may end first
			require.Error(t, attached.Wait())
			require.Equal(t, 5, attached.ProcessState.ExitCode(), h.do("cat ../shown; rm ../shown"))
		}
	})
}
