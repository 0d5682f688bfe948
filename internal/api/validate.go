package api

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"sbxd/internal/policy"
	"sbxd/internal/sys/lazy"
)

var plainName = lazy.Regexp(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)

// CheckName refuses what cannot name a sandbox or a volume, whichever kind says.
func CheckName(kind, name string) error {
	if len(name) > 63 || !plainName().MatchString(name) {
		return fmt.Errorf("bad %s name %.70q: use up to 63 letters, digits, -, _ and ., starting with a letter or digit", kind, name)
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
	case !slices.Contains([]OnDeny{Explain, Refuse, Ask}, r.OnDeny):
		return fmt.Errorf("--on-deny is explain, refuse or ask, not %q", r.OnDeny)
	case r.Isolation != "" && r.Isolation.Check() != nil:
		return fmt.Errorf("--isolation is container or vm, not %q", r.Isolation)
	case r.Memory != 0 && r.Memory < leastMemory:
		return errors.New("--memory must be at least 4m; write it with a unit, as in 512m or 2g")
	case r.CPUs != 0 && !(r.CPUs >= leastCPUs && r.CPUs <= mostCPUs):
		return errors.New("--cpus must be a number of cores from 0.01 up, such as 1.5")
	case r.PIDs < 0 || r.PIDs > mostPIDs:
		return fmt.Errorf("--pids must be from 1 to %d, or 0 for no limit", mostPIDs)
	}
	if err := checkCommand(r.WorkDir, r.TimeoutMS); err != nil {
		return err
	}
	switch {
	case r.Detach && r.Records:
		return errors.New("a detached sandbox has no --audit file; `sbxd audit NAME --json` prints its records")
	case r.Name != "":
		if err := CheckName("sandbox", r.Name); err != nil {
			return err
		}
	}
	return r.checkShares()
}

func (r *Run) checkShares() error {
	const most = 256
	if len(r.Mounts)+len(r.Volumes)+len(r.Ports)+len(r.Setups) > most {
		return fmt.Errorf("there are more than %d mounts, volumes, ports and setups; share a directory that holds several", most)
	}
	if len(r.Caches) > most || len(r.KitParts) > 4*most {
		return fmt.Errorf("there are more than %d caches or %d kits; join some", most, 4*most)
	}
	errs := []error{r.Tools.check()}
	for _, c := range r.Caches {
		errs = append(errs, c.Check())
	}
	for _, m := range r.Mounts {
		if !filepath.IsAbs(string(m.Source)) || !slices.Contains([]WorkspaceMode{CopyOnWrite, ReadWrite, ReadOnly}, m.Mode) {
			return errors.New("a mount has an absolute source, and is ro, rw or cow")
		}
		errs = append(errs, policy.CheckTarget(string(m.Target)))
	}
	for _, v := range r.Volumes {
		errs = append(errs, CheckName("volume", v.Name), policy.CheckTarget(v.Target))
	}
	for _, f := range r.Files {
		errs = append(errs, policy.CheckTarget(f.Target))
	}
	if slices.ContainsFunc(r.Ports, func(p Port) bool { return p.Check() != nil }) {
		return errors.New("-p takes [ADDR:]HOSTPORT:PORT, as in 8080:80; the sandbox's ports 1 and 2 are sbxd's own")
	}
	return cmp.Or(errs...)
}
