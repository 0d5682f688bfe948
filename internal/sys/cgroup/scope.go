package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/cgroups"

	"sbxd/internal/sys/systemd"
	"sbxd/runtime"
)

const slice = "sbxd.slice"

// stoppedLater has the units that a shutdown stops only once every sandbox has ended.
var stoppedLater = []string{"sbxd.service", "network.target", "nss-lookup.target", "local-fs.target", "remote-fs.target"}

// How long systemd may take to start a scope, which waits for the units before it, and to answer a question.
const startTimeout, queryTimeout = time.Minute, 10 * time.Second

// sliceCgroup returns the cgroup of our slice, or nothing if systemd is not PID 1.
var sliceCgroup = sync.OnceValue(func() string {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return ""
	}
	membership, _ := os.ReadFile("/proc/1/cgroup") // without it, there is no slice to find
	return findSlice(string(membership))
})

// findSlice reads PID 1's cgroups. In a container, systemd's tree may begin below the top. A PID 1 that is not in
// init.scope, or is outside our cgroup namespace, is not a systemd that could take our processes.
func findSlice(membership string) string {
	for line := range strings.Lines(membership) {
		own, unified := strings.CutPrefix(strings.TrimSpace(line), "0::/")
		if unified && path.Base(own) == "init.scope" && filepath.IsLocal(own) {
			return path.Join(path.Dir(own), slice)
		}
	}
	return ""
}

func topLevel(id string) runtime.Cgroup { return runtime.Cgroup("sbxd-" + id) }

func scopeName(id string) string { return "sbxd-" + id + ".scope" }

// Of returns the cgroup of the sandbox id: a scope under systemd, and a top-level cgroup elsewhere.
func Of(id string) runtime.Cgroup {
	if sliceCgroup() == "" {
		return topLevel(id)
	}
	return runtime.Cgroup(path.Join(sliceCgroup(), scopeName(id)))
}

// Dir returns a cgroup's directory in the v2 hierarchy.
func Dir(group runtime.Cgroup) string {
	if cgroups.IsCgroup2UnifiedMode() {
		return filepath.Join(mount, string(group))
	}
	return filepath.Join(mount, "unified", string(group))
}

// Remove kills what is left of the sandbox id, and removes its cgroup. An earlier release made a top-level one under
// systemd too.
func Remove(id string) error {
	if Of(id) == topLevel(id) {
		return Of(id).Remove()
	}
	return errors.Join(Of(id).Remove(), topLevel(id).Remove())
}

// Reserve makes Of(id) ready for New. Under systemd, it starts the scope, which is stopped before the filesystem of
// stateDir is unmounted. A scope ends with its last process, so an idle one is in it until release.
func Reserve(id, description, stateDir string) (release func(), err error) {
	if sliceCgroup() == "" {
		return func() {}, nil
	}
	stateDir, err = filepath.EvalSymlinks(stateDir)
	if err != nil {
		return nil, err
	}
	holder := runtime.IdleCommand()
	input, err := holder.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := holder.Start(); err != nil {
		return nil, err
	}
	release = func() {
		input.Close()
		_ = holder.Wait() // it is only reaped
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	err = systemd.System.Start(ctx, systemd.Scope{
		Name: scopeName(id), Slice: slice, Description: description, PID: holder.Process.Pid,
		After: stoppedLater, Dir: stateDir,
	})
	if err == nil {
		err = moveBelow(Of(id), holder.Process.Pid)
	}
	if err != nil {
		release()
		return nil, fmt.Errorf("systemd did not start %s: %w; unless the machine is shutting down, "+
			"see `systemctl list-jobs` and `journalctl -u %[1]s`", scopeName(id), err)
	}
	return release, nil
}

// moveBelow moves a process into a leaf, since a cgroup that has processes of its own cannot pass controllers on.
func moveBelow(group runtime.Cgroup, pid int) error {
	leaf := filepath.Join(Dir(group), "holder")
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	return cgroups.WriteFile(leaf, "cgroup.procs", strconv.Itoa(pid))
}

// IsStopping reports whether systemd is stopping the scope of the sandbox id, or is about to.
func IsStopping(id string) (bool, error) {
	if sliceCgroup() == "" {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	return systemd.System.IsStopping(ctx, scopeName(id))
}
