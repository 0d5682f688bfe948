package api

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var sandboxName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$`)

// CheckName refuses what cannot name a sandbox.
func CheckName(name string) error {
	if !sandboxName.MatchString(name) {
		return fmt.Errorf("bad sandbox name %.70q: use up to 63 letters, digits, -, _ and ., starting with a letter or digit", name)
	}
	return nil
}

// Check refuses a request that no sandbox could satisfy. The errors name the flags of `sbxd run`.
func (r *Run) Check() error {
	const leastMemory, leastCPUs, mostCPUs, mostPIDs = 4 << 20, 0.01, 1 << 16, 1<<22 - 1
	switch {
	case !slices.Contains([]WorkspaceMode{CopyOnWrite, ReadWrite, ReadOnly, NoWorkspace}, r.Workspace):
		return fmt.Errorf("--workspace is cow, rw, ro or none, not %q", r.Workspace)
	case r.Workspace != NoWorkspace && (!filepath.IsAbs(string(r.Dir)) || filepath.Clean(string(r.Dir)) == "/"):
		return errors.New("the project must be a directory below /; choose one with --dir")
	case !slices.Contains([]OnDeny{Explain, Refuse}, r.OnDeny):
		return fmt.Errorf("--on-deny is explain or refuse, not %q", r.OnDeny)
	case r.Memory != 0 && r.Memory < leastMemory:
		return errors.New("--memory must be at least 4m; write it with a unit, as in 512m or 2g")
	case r.CPUs != 0 && !(r.CPUs >= leastCPUs && r.CPUs <= mostCPUs):
		return errors.New("--cpus must be a number of cores from 0.01 up, such as 1.5")
	case r.PIDs < 0 || r.PIDs > mostPIDs:
		return fmt.Errorf("--pids must be from 1 to %d, or 0 for no limit", mostPIDs)
	case r.TimeoutMS < 0:
		return errors.New("--timeout must not be negative")
	case slices.ContainsFunc(slices.Concat(r.Args, r.Env), func(b Bytes) bool { return strings.Contains(string(b), "\x00") }):
		return errors.New("an argument or a variable holds a NUL byte")
	case r.Name != "":
		return CheckName(r.Name)
	}
	return nil
}
