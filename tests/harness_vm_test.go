//go:build vm

package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/sys/cgroup"
)

// guestKernel returns the file of Debian's cloud kernel of a series, which `make test-vm` has unpacked.
func guestKernel(t *testing.T, series string) string {
	found := must(filepath.Glob(must(filepath.Abs("../build/kernels/*/linux-image-" + series + ".*/boot/vmlinuz-*"))))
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

// hasDocker installs Docker on the lab's host. No engine runs there.
func (w world) hasDocker() {
	dir := must(filepath.Abs("../build/docker"))
	require.DirExists(w.t, dir, "run `make test-vm`")
	w.host("mount --bind " + dir + " /usr/local")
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

// fetchProgram is testdata/fetch, as an entry of an image's layer.
var fetchProgram = sync.OnceValue(func() string {
	path := filepath.Join(scratch, "fetch")
	build := exec.Command("go", "build", "-ldflags=-s", "-o", path, "./testdata/fetch")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	must(build.Output())
	return "bin/fetch=" + string(must(os.ReadFile(path)))
})
