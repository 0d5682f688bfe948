//go:build vm || containers || kubernetes

package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/stretchr/testify/require"
)

// hasDocker installs Docker on the lab's host.
func (w world) hasDocker() {
	dir := must(filepath.Abs("../build/docker"))
	require.DirExists(w.t, dir, "run scripts/docker.sh")
	w.host("mount --bind " + dir + " /usr/local")
}

// fetchProgram is testdata/fetch, as an entry of an image's layer.
var fetchProgram = sync.OnceValue(func() string {
	path := filepath.Join(scratch, "fetch")
	build := exec.Command("go", "build", "-ldflags=-s", "-o", path, "./testdata/fetch")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	must(build.Output())
	return "bin/fetch=" + string(must(os.ReadFile(path)))
})
