//go:build vm

package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/sys/cgroup"
)

// guestKernel returns the file of Debian's cloud kernel of a series, which `make test-vm` has unpacked.
func guestKernel(t *testing.T, series string) string {
	found := must(filepath.Glob(must(filepath.Abs("../build/kernels/" + runtime.GOARCH + "/linux-image-" + series + ".*/boot/vmlinuz-*"))))
	require.NotEmpty(t, found, "run `make test-vm`")
	return found[len(found)-1]
}

func vmSettings(t *testing.T, series string) string {
	return fmt.Sprintf(`"vm": {"emulate": true, "kernel": %q}`, guestKernel(t, series))
}

// newVMUser returns an ordinary user on a host whose VMs are emulated. The binary has no race detector, since it is
// also the guest's init.
func newVMUser(t *testing.T, series string) person {
	t.Parallel()
	w := newSerialWorld(t, plain)
	w.write("config/config.json", "{"+vmSettings(t, series)+"}")
	ann, _ := w.team()
	return ann
}

// inBox runs a script in the sandbox box.
func (p person) inBox(flags, script string) string {
	p.t.Helper()
	p.write("script", script)
	return p.does("sbxd exec " + flags + ` box -- sh -ec "$(cat ` + p.Dir + `/script)"`)
}

// programOf returns the host's process of a program of the sandbox box.
func (p person) programOf(part, name string) int {
	p.t.Helper()
	for pid := range strings.FieldsSeq(readFile(p.t, filepath.Join(cgroup.Dir(cgroup.Of(p.boxID())), part, "cgroup.procs"))) {
		if comm, _ := os.ReadFile("/proc/" + pid + "/comm"); strings.HasPrefix(string(comm), name) {
			return must(strconv.Atoi(pid))
		}
	}
	require.Fail(p.t, "no process "+name)
	return 0
}
