package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"
)

const cgroupMount = "/sys/fs/cgroup"

// Cgroup is the path of a sandbox's cgroup, from the top of every hierarchy. Below it are one for the workload, which
// has the limits and the firewall's hooks, one for the supervisor, which thereby outlives the service, and any that its
// owner adds.
type Cgroup string

const workloadCgroup, supervisorCgroup = "workload", "supervisor"

// unified returns where the cgroup is in the v2 hierarchy.
func (c Cgroup) unified() (string, error) {
	for _, mount := range []string{cgroupMount, cgroupMount + "/unified"} {
		var st unix.Statfs_t
		if unix.Statfs(mount, &st) == nil && st.Type == unix.CGROUP2_SUPER_MAGIC {
			return filepath.Join(mount, string(c)), nil
		}
	}
	return "", fmt.Errorf("cgroup v2 is mounted neither at %s nor at %[1]s/unified; mount it, or boot with systemd.unified_cgroup_hierarchy=1", cgroupMount)
}

// OpenSupervisor makes the supervisor's cgroup, and opens it for SysProcAttr.CgroupFD.
func (c Cgroup) OpenSupervisor() (*os.File, error) {
	dir, err := c.unified()
	if err != nil {
		return nil, err
	}
	dir = filepath.Join(dir, supervisorCgroup)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("create a cgroup: %w", err)
	}
	return os.Open(dir)
}

// Remove kills what is left in the cgroup, and removes it. The directory of a systemd scope is only emptied: systemd
// removes it, and could miss the scope's end if it were gone already.
func (c Cgroup) Remove() error {
	unified, err := c.unified()
	if err != nil {
		return nil //nolint:nilerr // Without cgroup v2, none was made.
	}
	if err := cgroups.WriteFile(unified, "cgroup.kill", "1"); err != nil && !isGone(err) {
		return err
	}
	all, _ := filepath.Glob(filepath.Join(cgroupMount, "*", string(c))) // the pattern is valid
	for _, dir := range append(all, unified) {
		entries, _ := os.ReadDir(dir) // it may be gone already
		for _, entry := range entries {
			if !entry.IsDir() {
				continue
			}
			if err := removeCgroup(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
		if dir == unified && filepath.Ext(dir) == ".scope" {
			continue
		}
		if err := removeCgroup(dir); err != nil {
			return err
		}
	}
	return nil
}

// isGone reports whether an error says that a cgroup has been removed, before or during the call.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

func removeCgroup(dir string) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		err := unix.Rmdir(dir)
		if err == nil || isGone(err) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
	}
}
