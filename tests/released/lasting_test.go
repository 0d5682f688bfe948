//go:build released

package released

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASandboxThatLastsOpensAfterAnUpgrade(t *testing.T) {
	forEachReleaseSince(t, lastingRelease, func(t *testing.T, h *host) {
		h.install(release)
		h.write("sbxd.json", `{"allow": ["a.test"], "kits": ["node"], "setup": {"run": ["echo set up >/made"]}}`)
		h.do(`git init -q -b main; echo first >file; git add -A; git commit -qm first; old trust --yes
			echo made-up-key-1234 | old secret set KEY
			old open --allow b.test --secret KEY@keyed.test -e COLOUR=red -- sh -ec '
				echo second >>file; git commit -qam second; echo note >~/note; echo loose >loose'
			old branch project taken
			echo synced >synced; git add synced; git commit -qm synced
			old open -d -- sleep 600; old sync project; old allow project c.test
			old exec --user root project sh -c 'echo installed >/usr/share/installed'`)
		patch := h.do("old stop project >&2; old diff project")
		require.NoError(t, h.AwaitCleanUp())

		h.upgradeAcrossReboot()
		require.Equal(t, patch, h.do("new diff project"))
		require.Equal(t, "red\nset up\nfirst\nsecond\nnote\nloose\nsynced\ninstalled\n",
			h.do(`new open -- sh -ec 'echo $COLOUR; cat /made file ~/note loose synced /usr/share/installed
				for site in a b c; do curl -fsS https://$site.test/ >/dev/null; done'`))
		h.do("new open -- " + sendKey("keyed.test"))
		h.requireKeyAt("keyed.test", "made-up-key-1234")
		require.Equal(t, "loose\n", h.do("new branch project later >&2; git show later:loose"))
		h.do("new rm -f project")
		h.requireClean()
	})
}
