package firewall

import (
	"testing"

	"github.com/stretchr/testify/require"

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
