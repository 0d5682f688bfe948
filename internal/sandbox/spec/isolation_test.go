package spec

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/policy/config"
)

func TestTheAdministratorsIsolationFillsInAndBounds(t *testing.T) {
	onlyVMs, flat := config.Config{Isolation: policy.VM}, config.Config{NoNesting: true}
	for _, c := range []struct {
		run   api.Run
		admin config.Config
		want  string
	}{
		{api.Run{}, config.Config{}, "container nested=false"},
		{api.Run{Docker: true}, config.Config{}, "container nested=true"},
		{api.Run{}, onlyVMs, "vm nested=false"},
		{api.Run{Isolation: policy.Container}, onlyVMs, "allows only VMs"},
		{api.Run{Docker: true}, flat, "forbids --docker"},
		{api.Run{Docker: true, Nested: true, Isolation: policy.VM}, flat, "vm nested=false"},
		{api.Run{Nested: true, Mounts: []api.Mount{{Source: "/a", Target: "/a", Mode: api.ReadWrite}}}, config.Config{}, "cannot have an rw"},
	} {
		c.run.Workspace, c.run.OnDeny = api.NoWorkspace, api.Explain
		s, _, err := Resolve(ann, &c.run, c.admin)
		got := fmt.Sprint(s.Isolation, " nested=", s.Nested)
		if err != nil {
			got = err.Error()
		}
		require.Contains(t, got, c.want)
	}
}
