package engine

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"sbxd/internal/egress/trust"
	"sbxd/runtime"
)

const surveyCommand = "__survey"

// survey is what an image has, of the things that its trust in the CA depends on.
type survey struct {
	Roots []byte
	Java  bool
}

// surveyImage has a process that is not root read the container's files, which a workload may have written.
func surveyImage(rootDir string) (s survey, err error) {
	top, err := os.OpenFile(rootDir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return s, err
	}
	defer top.Close()
	cmd := exec.Command("/proc/self/exe", surveyCommand)
	cmd.Env, cmd.Dir, cmd.ExtraFiles = []string{}, "/", []*os.File{top}
	text, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(text, &s)
	}
	if err != nil {
		return s, fmt.Errorf("read the image's certificates: %s", err.Error()) // wrapped, Main would take it for runc's
	}
	return s, nil
}

func surveyMain() {
	const nobody, topFD = 65534, 3
	// A rootless engine's namespace may have no such user, and its root is nobody to the host.
	_, _, _ = syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)
	image := runtime.Files{Top: os.NewFile(topFD, "/")}
	if json.NewEncoder(os.Stdout).Encode(survey{trust.Bundle(image), trust.HasJava(image)}) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}
