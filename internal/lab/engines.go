package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"sbxd/internal/sys/cgroup"
	"sbxd/runtime"
)

// engineHost keeps container engines from the machine's directories and its settings, and shows them cgroup v2 alone.
const engineHost = `
mount -t tmpfs -o mode=755 tmpfs /run
for dir in /var/lib /var/log /var/cache /var/tmp /dev/shm; do mount -t tmpfs tmpfs $dir; done
# Docker's containerd makes /opt/containerd.
mkdir -p /run/opt/upper /run/opt/work; mount -t overlay -o lowerdir=/opt,upperdir=/run/opt/upper,workdir=/run/opt/work overlay /opt
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
for dir in kernel vm fs; do mount --bind -o ro /proc/sys/$dir /proc/sys/$dir; done
# A user namespace may mount a /proc only if one is wholly visible.
mkdir -m 700 /run/whole; mkdir /run/whole/proc; mount -t proc proc /run/whole/proc
mkdir /run/net; cp -a /dev/net/tun /run/net; chmod 666 /run/net/tun; mount --bind /run/net /dev/net
mount --make-rshared /
mkdir /run/sbxd; ln -s "$SBXD_SOCKET" /run/sbxd/sbxd.sock # engines give a runtime none of our variables
ln -s "$(dirname "$1")/sbxd" /run/sbxd/sbxd-runc
`

// EngineRuntime is sbxd-runc on a host that is ready for engines.
const EngineRuntime = "/run/sbxd/sbxd-runc"

// ForEngines makes the host ready for Docker, Podman and containerd. It must come before the service starts.
// It returns a cgroup for them, which Close empties and removes.
func (l *Lab) ForEngines() (group string, err error) {
	if out, err := l.Command("sh", "-ec", engineHost, "sh", l.binary).Output(); err != nil {
		return "", fmt.Errorf("prepare the host for engines: %w: %s", err, out)
	}
	group = "/sbxd-lab-" + strings.ToLower(rand.Text()[:8])
	dir := cgroup.Dir(runtime.Cgroup(group))
	return group, l.steps.Do("cgroup", func() error { return os.Mkdir(dir, 0o755) }, func() error { return removeCgroups(dir) })
}

// InCgroup has a command start in a new cgroup of that path. It returns what to close after the start.
func (c *Cmd) InCgroup(group string) (*os.File, error) {
	path := cgroup.Dir(runtime.Cgroup(group))
	if err := os.MkdirAll(path, 0o755); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if c.SysProcAttr == nil {
		c.SysProcAttr = &syscall.SysProcAttr{}
	}
	c.SysProcAttr.UseCgroupFD, c.SysProcAttr.CgroupFD = true, int(dir.Fd())
	return dir, nil
}

func removeCgroups(top string) error {
	return Eventually(func() error {
		err := os.WriteFile(filepath.Join(top, "cgroup.kill"), []byte("1"), 0)
		var dirs []string
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error { // one that is missed fails the removal
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
		for _, dir := range slices.Backward(dirs) {
			err = errors.Join(err, os.Remove(dir))
		}
		return err
	})
}
