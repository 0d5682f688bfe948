// Package install knows where an installation of sbxd keeps its files.
package install

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// Paths locates an installation.
type Paths struct {
	Socket string `json:"socket"`
	State  string `json:"state"`
	Config string `json:"config"`
}

// FromEnv returns the installation that the environment names.
func FromEnv() (p Paths, err error) {
	for _, v := range p.variables() {
		if *v.path, err = filepath.Abs(cmp.Or(os.Getenv(v.name), v.fallback)); err != nil {
			return p, fmt.Errorf("%s: %w", v.name, err)
		}
	}
	return p, nil
}

type variable struct {
	name, fallback string
	path           *string
}

func (p *Paths) variables() []variable {
	return []variable{
		{"SBXD_SOCKET", "/run/sbxd/sbxd.sock", &p.Socket},
		{"SBXD_STATE", "/var/lib/sbxd", &p.State},
		{"SBXD_CONFIG", "/etc/sbxd", &p.Config},
	}
}

// Env returns the variables that name the installation.
func (p Paths) Env() (env []string) {
	for _, v := range p.variables() {
		env = append(env, v.name+"="+*v.path)
	}
	return env
}

// Run is the directory for what means nothing after a reboot.
func (p Paths) Run() string { return p.Socket + ".d" }

// Log is where a service that was started on demand, and its supervisors, report trouble.
func (p Paths) Log() string { return filepath.Join(p.Run(), "log") }

// Live has a directory for each sandbox that has not been cleaned up yet. Its supervisor holds a lock on it.
func (p Paths) Live() string { return filepath.Join(p.Run(), "sandboxes") }

// ControlSocket is where the supervisor of the sandbox id listens.
func (p Paths) ControlSocket(id string) string { return filepath.Join(p.Live(), id, "control.sock") }

// Names has a symlink to the id of each running sandbox.
func (p Paths) Names() string { return filepath.Join(p.Run(), "names") }

// NameLink is the symlink for a user's sandbox.
func (p Paths) NameLink(uid int, name string) string {
	return filepath.Join(p.Names(), fmt.Sprintf("%d.%s", uid, name))
}

// Logins has what a user's sandboxes share about the renewal of refresh tokens.
func (p Paths) Logins(uid int) string { return filepath.Join(p.Run(), "logins", strconv.Itoa(uid)) }

// Scratch has a directory for each sandbox, with what it wrote outside its workspace.
func (p Paths) Scratch() string { return filepath.Join(p.State, "scratch") }

// Secrets has a directory for each user's stored keys.
func (p Paths) Secrets() string { return filepath.Join(p.State, "secrets") }

// Workspaces has a directory for each sandbox that runs or is kept.
func (p Paths) Workspaces() string { return filepath.Join(p.State, "workspaces") }

// Workspace is the directory of a user's sandbox.
func (p Paths) Workspace(uid int, name string) string {
	return filepath.Join(p.Workspaces(), filepath.Base(p.NameLink(uid, name)))
}

// Volumes has a user's volumes.
func (p Paths) Volumes(uid int) string { return filepath.Join(p.State, "volumes", strconv.Itoa(uid)) }

// Policies has a user's stored policies.
func (p Paths) Policies(uid int) string { return filepath.Join(p.State, "policies", strconv.Itoa(uid)) }

// Audit has the records of a user's sandboxes.
func (p Paths) Audit(uid int) string { return filepath.Join(p.State, "audit", strconv.Itoa(uid)) }

// Cache has a cache.Dir for each kind of thing that is cached for a user.
func (p Paths) Cache(uid int) string { return filepath.Join(p.State, "cache", strconv.Itoa(uid)) }

// Pins is a bpffs with a directory for each sandbox's id.
func (p Paths) Pins() string { return filepath.Join(p.Run(), "bpf") }

// HostRootCache holds the copies of the host's /etc.
func (p Paths) HostRootCache() string { return filepath.Join(p.State, "cache", "host-root") }

// HostSnapshots holds the snapshots of the host's packages.
func (p Paths) HostSnapshots() string { return filepath.Join(p.State, "cache", "host-system") }

// Hidden lists what no sandbox may see, by its real paths.
func (p Paths) Hidden() (paths []string) {
	for _, path := range []string{p.Socket, p.Run(), p.State, p.Config} {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			paths = append(paths, resolved)
		}
	}
	return paths
}

// AtSocket calls use with an address for the Unix socket at path, which may be longer than such an address can be.
func AtSocket(path string, use func(address string) error) error {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return use(path)
	}
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
