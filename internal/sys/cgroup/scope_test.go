package cgroup

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSliceIsBesideInitScope(t *testing.T) {
	for membership, want := range map[string]string{
		"0::/init.scope\n": "sbxd.slice",
		"2:memory:/\n1:name=systemd:/init.scope\n0::/init.scope\n": "sbxd.slice",
		"0::/lxc/guest/init.scope\n":                               "lxc/guest/sbxd.slice",
		"0::/\n":                                                   "",
		"0::/system.slice/docker-1.scope\n":                        "",
		"0::/../../init.scope\n":                                   "",
		"1:name=systemd:/init.scope\n":                             "",
		"":                                                         "",
	} {
		require.Equal(t, want, findSlice(membership), membership)
	}
}
