package notes

import (
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/policy"
)

func TestOnlyASandboxWithoutDockerIsToldThatItCannotBecomeRoot(t *testing.T) {
	p, err := new(policy.File).Policy(false, policy.Bounds{})
	require.NoError(t, err)
	readme := func(s Sandbox) string { return string((&Notes{sandbox: s}).readme(p)) }
	require.Contains(t, readme(Sandbox{}), "cannot become root")
	require.NotContains(t, readme(Sandbox{Docker: true}), "cannot become root")
}
