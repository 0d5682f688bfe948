package stored

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/sys/install"
)

// The sample is never edited.
func TestVersion1OpensWhole(t *testing.T) {
	p, err := Open(install.Paths{State: "testdata/v1"}, 1000).Get("agent")
	require.NoError(t, err)
	require.Equal(t, []string{"api.example.com", "db:5432"}, p.Allow)
	require.Equal(t, []string{"DELETE https://api.example.com"}, p.Deny)
	require.Equal(t, []string{"telemetry.example.com"}, p.Quiet)
	require.Equal(t, api.Refuse, p.OnDeny)
	require.Equal(t, map[string]string{"EDITOR": "vi"}, p.Env)
	require.Len(t, p.Credentials["api"].Inject, 1)
	require.Equal(t, "api", p.Secrets["api"].Stored)

	store := Open(install.Paths{State: t.TempDir()}, 1000)
	require.NoError(t, store.Set("copy", p))
	again, err := store.Get("copy")
	require.NoError(t, err)
	require.Equal(t, p, again)
}

func TestAFileThatCannotBeReadIsNoPolicyButCanBeRemoved(t *testing.T) {
	for text, why := range map[string]string{`{"v":1,`: "damaged", `{"v":2}`: "newer", `{"v":1,"protocol":999}`: "newer"} {
		store := Open(install.Paths{State: t.TempDir()}, 1000)
		require.NoError(t, store.Set("agent", api.Policy{}))
		require.NoError(t, os.WriteFile(store.path("agent"), []byte(text), 0o600))
		_, err := store.Get("agent")
		require.ErrorContains(t, err, why)
		require.Len(t, store.List(), 1)
		require.NoError(t, store.Remove("agent"))
	}
}
