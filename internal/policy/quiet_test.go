package policy

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQuietNamesHostsAndChangesNoRule(t *testing.T) {
	f, err := ParseFile(Origin{Name: "p.json"}, []byte(`{"quiet": ["Stats.a.test", "*.b.test", "c.test/stats/"]}`))
	require.NoError(t, err)
	require.Empty(t, append(f.Allow, f.Deny...))
	quiet, err := ParseQuiet(f.Quiet...)
	require.NoError(t, err)
	for name, want := range map[Name]bool{"stats.a.test": true, "a.test": false, "x.b.test": true, "b.test": false, "c.test": false} {
		require.Equal(t, want, quiet.Covers(name, ""), name)
		require.Equal(t, want, quiet.Covers(name, "/other"), name)
	}
	require.True(t, quiet.Covers("c.test", "/stats/1"))
	for _, text := range []string{"", "**", "192.0.2.1", "a.test:22", "https://a.test", "GET a.test/x", "a.test/**", "a.test,b.test"} {
		_, err := ParseQuiet(text)
		require.ErrorContains(t, err, `"quiet" takes a name`, text)
	}
}
