//go:build released

package released

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// upgradeAcrossReboot installs today's version, and leaves it only what the release stored on disk.
func (h *host) upgradeAcrossReboot() {
	h.t.Helper()
	require.NoError(h.t, h.StopService())
	require.NoError(h.t, os.RemoveAll(h.Paths.Run()))
	h.install(today)
}

func TestStoredWorkspacesOpen(t *testing.T) {
	const project = `git init -q -b main; mkdir -p moved/deep replaced emptied becomes-file ignored; echo ignored >.gitignore
		for f in edited gone script becomes-dir moved/a moved/deep/b replaced/old emptied/c becomes-file/d ignored/e; do
			seq 20 | sed "s|^|$f |" >$f
		done
		ln -s edited link; git add -A; git commit -qm first`
	const work = `echo committed >committed; git add committed; git commit -qm second
		sed -i 's/ 18$/ theirs/' edited; rm gone; chmod +x script; ln -sfn script link
		mv moved renamed; echo more >>renamed/deep/b; rm -r replaced emptied; mkdir replaced; echo new >replaced/new
		rm -r becomes-file becomes-dir; echo file >becomes-file; mkdir becomes-dir; echo child >becomes-dir/child
		printf '\0\377' >binary; echo odd >"$(printf 'odd \377')"; echo built >ignored/built
		git rev-parse HEAD; ` + tree

	forEachRelease(t, func(t *testing.T, h *host) {
		h.install(release)
		h.do(project + "; mkdir ../other; echo old >../other/file")
		commit, files, _ := strings.Cut(h.do("old run --keep --name work --patch ../work.patch sh -ec "+quote(work)), "\n")
		patch, summary := h.do("old diff work"), h.do("old diff --stat work")
		require.Contains(t, patch, "renamed/deep/b")

		// The release applies one workspace halfway, takes the changes out of a second, and leaves a third alone.
		h.do(`cd ../other; old run -d --name applied; old exec applied sh -c 'echo 1 | tee file >brief'; old apply applied
			old exec applied sh -c 'echo 2 >>file; rm brief'; old stop applied
			old run --keep --name taken --patch ../taken.patch touch taken
			old run -d --name untaken touch untaken; old logs -f untaken`)
		require.NoError(t, h.AwaitCleanUp())
		listed := h.do("old ls --json")

		h.upgradeAcrossReboot()
		h.requireSameObjects(listed, h.do("new ls --json"), "ls")
		require.Equal(t, patch, h.do("new diff work"))
		require.Equal(t, summary, h.do("new diff --stat work"))
		require.Equal(t, files, h.do("new apply work >&2; "+tree))
		require.Equal(t, commit+"\n", h.do("git fetch -q sandbox-diff-work-*.bundle main; git rev-parse FETCH_HEAD"))
		h.do("git fsck --no-dangling")
		edited := h.do("sed -i 's/ 2$/ mine/' edited; " + tree)
		require.Equal(t, edited, h.do("new apply work >&2; "+tree), "applying again changes nothing")

		require.Equal(t, "file\n1\n2\n", h.do("cd ../other; new apply applied >&2; ls; cat file"))
		h.fails("new rm untaken", 125, "not taken out")
		h.fails("new rm work", 125, "1 ignored file")
		h.do("new cp work:ignored ../ignored; new rm work applied taken; new diff untaken | grep -q untaken; new rm -f untaken")
		h.requireClean()
	})
}

func TestStoredKeysVolumesAndRecordsOpen(t *testing.T) {
	const key = "made-up-key-1234"
	forEachRelease(t, func(t *testing.T, h *host) {
		h.install(release)
		h.do("echo " + key + ` | old secret set KEY --host keyed.test
			old run --volume cache:/v sh -c 'mkdir /v/dir; echo stored >/v/dir/file; chmod 600 /v/dir/file; ln -s dir /v/link'
			old run --name removed --allow a.test curl -fsS https://a.test/
			old run -d --name job --allow a.test --secret KEY@keyed.test sh -c ` + quote(`curl -fsS https://a.test/
				curl -s https://denied.test/ >/dev/null; `+sendKey("keyed.test")+`; echo err >&2; printf 'last\377'; exit 3`) + `
			old logs -f job`)
		require.NoError(t, h.AwaitCleanUp())
		before := map[string]string{}
		for _, command := range []string{"ls", "secret ls", "volume ls", "audit job", "audit job --denied", "audit removed"} {
			before[command] = h.do("old " + command + " --json")
		}
		stderr := h.do("old logs job 2>&1 >/dev/null")
		require.Contains(t, stderr, "err\n")

		h.upgradeAcrossReboot()
		for command, printed := range before {
			h.requireSameObjects(printed, h.do("new "+command+" --json"), command)
		}
		require.Equal(t, "hello from a.test\nhello from keyed.test\nlast\xff", h.do("new logs job"))
		require.Equal(t, stderr, h.do("new logs job 2>&1 >/dev/null"))
		require.Regexp(t, `denied\.test .*no rule`, h.do("new audit job"))
		require.Contains(t, h.do("new audit"), "removed")

		sent := len(h.Origin.Requests("keyed.test"))
		h.do("new run --secret KEY@keyed.test " + sendKey("keyed.test"))
		require.Len(t, h.Origin.Requests("keyed.test"), sent+1)
		h.requireKeyAt("keyed.test", key)
		h.fails("new run --secret KEY@other.test "+sendKey("other.test"), 125, "other hosts")
		require.Empty(t, h.Origin.Requests("other.test"), "the key is still bound to its host")

		require.Equal(t, "stored\nmore\n", h.do("new run --volume cache:/v sh -ec 'echo more >>/v/link/file; cat /v/dir/file'"))
		require.NoError(t, h.AwaitCleanUp())
		require.Empty(t, h.do("new rm job; new secret rm KEY >&2; new volume rm cache >&2; new secret ls --json; new volume ls --json"))
		h.requireClean()
	})
}

func TestSettingsPoliciesAndCachesOpen(t *testing.T) {
	forEachRelease(t, func(t *testing.T, h *host) {
		disk := `, "disk": "1g"`
		if h.release == lastingRelease {
			disk = "" // now and then, it takes a directory that is being removed for one that it cannot measure
		}
		h.asRoot(`mkdir -m 755 ../config; echo ` + quote(`{"version": 1, // with a comment
			"ceiling": ["*.corp.test", "registry.test"], "deny": ["banned.corp.test"], "changeFirewalls": false,
			"auditSize": "10m", "limits": {"sandboxes": 9, "memory": "1g", "pids": 500`+disk+`}}`) +
			` >../config/config.json; chmod 644 ../config/config.json`)
		h.write("../.config/sbxd/policy.json", `{"allow": ["own.corp.test", "banned.corp.test", "above.test"]}`)
		h.write("../kit/input", "from the kit\n")
		h.write("../kit/kit.json", `{"allow": ["kit.corp.test"], "env": {"SHAPE": "round"}, "files": {"/etc/input": "input"},
			"setup": {"allow": ["setup.corp.test"], "run": ["curl -fsS https://setup.corp.test/ >/usr/share/made; rm /usr/bin/yes"]},
			"command": ["sh", "-ec", "echo $SHAPE; cat /etc/input /usr/share/made; test ! -e /usr/bin/yes"]}`)
		h.write("../image-kit.json", `{"setup": {"run": ["echo set up >/made; rm /merged/old"]}}`)
		image := h.serveImage(
			[]string{"gone=1", "replaced/old=1", "merged/old=1", "changed=old"},
			[]string{".wh.gone", "replaced/.wh..wh..opq", "replaced/new=1", "merged/new=1", "changed=new\n"})
		h.install(release)
		h.do("old run --learn ../learned.json curl -fsS https://learned.corp.test/")

		use := func() {
			require.Equal(t, "round\nfrom the kit\nhello from setup.corp.test\n", h.do("sbxd run --kit ../kit"))
			require.Equal(t, "hello from own.corp.test\nhello from kit.corp.test\nhello from learned.corp.test\n",
				h.do(`sbxd run --kit ../kit --policy ../learned.json sh -ec '
					for name in own kit learned; do curl -fsS https://$name.corp.test/; done
					for name in banned.corp.test above.test; do if curl -fs https://$name/; then exit 1; fi; done'`))
			require.False(t, h.Origin.Saw("banned.corp.test") || h.Origin.Saw("above.test"))
			h.fails("sbxd run --memory 2g true", 125, "--memory")
			require.Equal(t, "red /merged/new /merged/old /replaced/new\nnew\n", h.do("sbxd run --image "+image+
				" sh -ec 'test ! -e /gone; echo $COLOUR /merged/* /replaced/*; cat /changed'"))
			require.Equal(t, "/merged/new\nset up\n",
				h.do("sbxd run --image "+image+" --kit ../image-kit.json sh -ec 'echo /merged/*; cat /made'"))
		}
		use()
		h.upgradeAcrossReboot()
		use() // A cache may be used or built again.

		require.NoError(t, h.AwaitCleanUp())
		h.do("new prune")
		require.Empty(t, h.asRoot("find "+h.Paths.Cache(userID)+" -name changed -o -name made"), "prune frees the release's caches too")
		h.requireClean()
	})
}
