// Package cgroup places a sandbox's cgroup, in a scope where systemd runs (scope.go). It starts sbxd's own processes in
// cgroups below that, each with a limit on its memory.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/fscommon"

	"sbxd/internal/sys/thread"
	"sbxd/runtime"
)

const mount = "/sys/fs/cgroup"

// Leaf is a cgroup for one kind of process.
type Leaf struct {
	unified string // its directory in the v2 hierarchy
	memory  string // the directory with its memory controller, which may be in a v1 hierarchy; empty if there is none
}

// New makes the cgroup name below parent, unless it is there. Its processes may use memory bytes together, and no swap.
// Zero is no limit.
func New(parent runtime.Cgroup, name string, memory int64) (*Leaf, error) {
	if !cgroups.IsCgroup2UnifiedMode() && !cgroups.IsCgroup2HybridMode() {
		return nil, fmt.Errorf("cgroup v2 is mounted neither at %s nor at %[1]s/unified; "+
			"mount it, or boot with systemd.unified_cgroup_hierarchy=1", mount)
	}
	l := &Leaf{unified: filepath.Join(Dir(parent), name)}
	err := os.MkdirAll(l.unified, 0o755)
	if err == nil && cgroups.IsCgroup2UnifiedMode() {
		err = l.limitV2(memory)
	} else if err == nil {
		err = l.limitV1(filepath.Join(mount, "memory", string(parent), name), memory)
	}
	if err != nil {
		return nil, fmt.Errorf("create a cgroup: %w", err)
	}
	return l, nil
}

func (l *Leaf) limitV2(memory int64) error {
	for _, dir := range []string{mount, filepath.Dir(l.unified)} {
		enabled, _ := cgroups.ReadFile(dir, "cgroup.subtree_control") // if it cannot be read, it cannot be written either
		if !strings.Contains(enabled, "memory") && cgroups.WriteFile(dir, "cgroup.subtree_control", "+memory") != nil {
			return nil //nolint:nilerr // The kernel has no memory controller for us.
		}
	}
	l.memory = l.unified
	if memory == 0 {
		return nil
	}
	return errors.Join(cgroups.WriteFile(l.memory, "memory.max", strconv.FormatInt(memory, 10)), l.writeIfThere("memory.swap.max", 0))
}

func (l *Leaf) limitV1(dir string, memory int64) error {
	if !cgroups.PathExists(mount + "/memory/memory.limit_in_bytes") {
		return nil
	}
	l.memory = dir
	if err := os.MkdirAll(dir, 0o755); err != nil || memory == 0 {
		return err
	}
	return errors.Join(l.writeIfThere("memory.limit_in_bytes", memory), l.writeIfThere("memory.memsw.limit_in_bytes", memory))
}

func (l *Leaf) writeIfThere(file string, value int64) error {
	err := cgroups.WriteFile(l.memory, file, strconv.FormatInt(value, 10))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// LimitsMemory reports whether the kernel has a memory controller to enforce the limit with.
func (l *Leaf) LimitsMemory() bool { return l.memory != "" }

// Start starts cmd in the cgroup. prepare, if it is not nil, first runs on the thread that forks.
func (l *Leaf) Start(cmd *exec.Cmd, prepare func() error) error {
	dir, err := os.Open(l.unified)
	if err != nil {
		return err
	}
	defer dir.Close()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return thread.Disposable(func() error {
		// In cgroup v1, the child inherits the cgroup of this thread. A thread that moves itself does not make the
		// kernel wait for an RCU grace period, which moving the child would.
		if l.memory != "" && l.memory != l.unified {
			if err := cgroups.WriteFile(l.memory, "tasks", "0"); err != nil {
				return err
			}
		}
		if prepare != nil {
			if err := prepare(); err != nil {
				return err
			}
		}
		return cmd.Start()
	})
}

// OOMKills returns how many of the cgroup's processes the kernel has killed for want of memory.
func (l *Leaf) OOMKills() uint64 {
	file := "memory.oom_control"
	if l.memory == l.unified {
		file = "memory.events"
	}
	kills, _ := fscommon.GetValueByKey(l.memory, file, "oom_kill") // without the controller, there were none
	return kills
}
