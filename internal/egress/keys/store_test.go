package keys

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADamagedSecretIsListedAndNeverWidened(t *testing.T) {
	store := Store{t.TempDir()}
	for _, name := range []string{"damaged", "whole"} {
		require.NoError(t, store.Set(name, "made-up", []string{"a.test"}))
	}
	require.NoError(t, os.Truncate(store.path("damaged"), 10))
	list, err := store.List()
	require.NoError(t, err)
	require.Len(t, list, 2)
	require.Contains(t, list[0].Error, "sbxd secret rm damaged")
	require.Empty(t, list[1].Error)
	require.Equal(t, []string{"a.test"}, list[1].Hosts)

	require.ErrorContains(t, store.Set("damaged", "another", nil), "give --host")
	require.NoError(t, store.Set("damaged", "another", []string{"b.test"}))
}
