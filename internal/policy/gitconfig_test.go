package policy

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSSHRemotesAreRewrittenUnlessSSHIsProvidedFor(t *testing.T) {
	for _, c := range []struct {
		rule                string
		sshAgent, rewritten bool
	}{
		{"a.test:22", false, true}, {"**", false, true}, {"*.github.com", false, true}, {"10.0.0.0/8", false, true},
		{"a.test", true, false}, {"github.com:22", false, false}, {"tcp://.github.com:22", false, false},
		{"tcp://ssh.github.com:443", false, false},
	} {
		var l Loader
		_, err := l.LoadKit("github")
		require.NoError(t, err)
		require.NoError(t, l.Add(Allow, c.rule))
		l.KeepSSHRemotes(c.sshAgent)
		require.Equal(t, c.rewritten, len(l.GitIncludes()) == 1, "%+v", c)
	}
}
