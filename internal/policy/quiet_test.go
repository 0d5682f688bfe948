package policy

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQuietNamesHostsAndChangesNoRule(t *testing.T) {
	f, err := ParseFile(Origin{Name: "p.json"}, []byte(`{"quiet": ["Stats.a.test", "*.b.test"]}`))
	require.NoError(t, err)
	require.Empty(t, append(f.Allow, f.Deny...))
	hosts, err := ParseQuiet(f.Quiet...)
	require.NoError(t, err)
	for name, want := range map[Name]bool{"stats.a.test": true, "a.test": false, "x.b.test": true, "b.test": false, "": false} {
		require.Equal(t, want, hosts.Covers(name), name)
	}
	for _, text := range []string{"**", "192.0.2.1", "a.test:22", "https://a.test", "GET a.test/x"} {
		_, err := ParseQuiet(text)
		require.ErrorContains(t, err, `"quiet" takes names`, text)
	}
}
