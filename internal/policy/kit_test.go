package policy

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// Only packages.sh knows mirror lists, and goes on when one source fails.
func TestBuiltInKitsLeaveAptToTheirScript(t *testing.T) {
	for _, kit := range BuiltInKits() {
		var l Loader
		_, err := l.LoadKit(kit)
		require.NoError(t, err, kit)
		commands := l.AllowFrom
		for _, setup := range l.Setups {
			commands = slices.Concat(commands, setup.AllowFrom, setup.Run)
		}
		for _, command := range commands {
			require.NotContains(t, command, "apt-get", kit)
		}
	}
}
