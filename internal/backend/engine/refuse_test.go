package engine

import (
	"os"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"

	"sbxd/internal/backend/oci"
	"sbxd/internal/sys/install"
)

func bind(source, target string, options ...string) specs.Mount {
	return specs.Mount{Type: "bind", Source: source, Destination: target, Options: options}
}

func TestMountsThatLeadOutAreRefused(t *testing.T) {
	dir := t.TempDir()
	paths := install.Paths{Socket: dir + "/run/socket", State: dir + "/state", Config: dir + "/config"}
	require.NoError(t, os.MkdirAll(dir+"/disk/secrets", 0o700))
	require.NoError(t, os.Symlink("disk", paths.State))
	for _, m := range []specs.Mount{bind(paths.Secrets(), "/s"), bind(paths.Live(), "/s"), bind("/sys", "/sys"), bind("/proc/sys/kernel", "/s")} {
		require.ErrorContains(t, checkMounts([]specs.Mount{m}, outOfReach(paths)), "leave it out", m.Source)
	}
	require.NoError(t, checkMounts([]specs.Mount{bind("/sys", "/sys", "ro"), bind(dir+"/disk2", "/s")}, outOfReach(paths)))
}

func TestAHostsFileMustNotBeWritableAnotherWay(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(dir+"/hosts", nil, 0o600))
	beside := func(m specs.Mount) error {
		return checkNameFiles(&oci.Config{Spec: specs.Spec{Mounts: []specs.Mount{bind(dir+"/hosts", "/etc/hosts"), m}}})
	}
	require.ErrorContains(t, beside(bind(dir, "/project")), "could change its /etc/hosts")
	require.NoError(t, beside(bind(dir, "/project", "ro")))
	require.NoError(t, beside(bind(dir+"/src", "/project")))
}
