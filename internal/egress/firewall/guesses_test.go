package firewall

import (
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/dnsguard"
	"sbxd/internal/policy"
)

func TestOnlyTheNameThatTheUserGaveIsARefusal(t *testing.T) {
	search := []string{"default.svc.cluster.local", "svc.cluster.local", "cluster.local"}
	var g guesses
	for _, given := range []string{"example.com", "db", "web.other.svc.cluster.local"} {
		for _, domain := range search {
			require.True(t, g.isGuess(policy.Name(given+"."+domain), search), given)
		}
		require.False(t, g.isGuess(policy.Name(given), search), given)
	}
}

func TestARefusalInASearchDomainIsOnRecord(t *testing.T) {
	var file policy.File
	require.NoError(t, file.Add(policy.Allow, "db:5432"))
	p, err := file.Policy(false, policy.Bounds{})
	require.NoError(t, err)
	var g guesses
	files := &dnsguard.Files{ResolvConf: "search corp.test\n"}
	require.False(t, g.isQuiet("wiki.corp.test", files, p))
	require.True(t, g.isQuiet("db.corp.test", files, p))
	require.True(t, g.isQuiet("example.com.corp.test", &dnsguard.Files{ResolvConf: "search corp.test\noptions ndots:5\n"}, p))
}
