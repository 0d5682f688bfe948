package vm

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAGuestCannotBeLargerThanItsHost(t *testing.T) {
	h := Host{memory: 24 << 30}
	require.NoError(t, h.CheckMemory(0))
	require.NoError(t, h.CheckMemory(24<<30))
	require.ErrorContains(t, h.CheckMemory(900<<30), "900GiB of memory, because this machine has only 24GiB")
}
