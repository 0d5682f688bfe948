package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
	"sbxd/internal/sys/cgroup"
)

// sandboxCgroupFiles returns those of the files that exist in a leaf of the sandbox's cgroup, in any hierarchy.
func sandboxCgroupFiles(id, leaf string, names ...string) (paths []string) {
	for _, name := range names {
		for _, top := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/*"} {
			paths = append(paths, must(filepath.Glob(filepath.Join(top, string(cgroup.Of(id)), leaf, name)))...)
		}
	}
	return paths
}

// processesIn returns the ids of the processes in a leaf of the sandbox's cgroup, one to a line.
func processesIn(id, leaf string) string {
	procs, _ := os.ReadFile(filepath.Join(cgroup.Dir(cgroup.Of(id)), leaf, "cgroup.procs")) // without the leaf, it has none
	return strings.TrimSpace(string(procs))
}

// requireNoCgroup also shows that no process and no hook is left.
func (w world) requireNoCgroup(id string) {
	w.t.Helper()
	require.Empty(w.t, sandboxCgroupFiles(id, "*", "cgroup.procs"))
	require.NoError(w.t, lab.Eventually(func() error { // systemd removes a scope's own directory in its own time
		if left := sandboxCgroupFiles(id, "", ""); left != nil {
			return fmt.Errorf("cgroups are left: %v", left)
		}
		return nil
	}))
}
