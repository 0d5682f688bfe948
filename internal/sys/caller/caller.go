// Package caller identifies the user for whom sbxd acts, and acts with that user's rights.
package caller

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"sbxd/internal/sys/thread"
)

// Caller is a user of the host.
type Caller struct {
	UID    int    `json:"uid"`
	GID    int    `json:"gid"`
	Groups []int  `json:"groups,omitempty"`
	Name   string `json:"name,omitempty"`
	Home   string `json:"home,omitempty"`
}

// Current returns the user who runs this process or, for root under sudo, the one who typed the command.
func Current() (Caller, error) {
	c := Caller{UID: os.Geteuid(), GID: os.Getegid()}
	if text := os.Getenv("SUDO_UID"); c.UID == 0 && text != "" && text != "0" {
		uid, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return c, fmt.Errorf("SUDO_UID is %q, which is no user id; unset it", text)
		}
		c = LookUp(int(uid))
		if gid, err := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 31); err == nil {
			c.GID = int(gid)
		}
		c.Name = cmp.Or(c.Name, os.Getenv("SUDO_USER"))
		c.Groups = groupsOf(c.Name)
		return c, nil
	}
	known := LookUp(c.UID)
	c.Name, c.Home = known.Name, cmp.Or(os.Getenv("HOME"), known.Home)
	var err error
	c.Groups, err = os.Getgroups()
	return c, err
}

// LookUp asks getent about users who are not in /etc/passwd: a static binary cannot load the modules that know them.
func LookUp(uid int) Caller {
	found, err := user.LookupUid(uid)
	if err != nil {
		found = user.User{Uid: uid, Gid: uid}
		line, _ := exec.Command("getent", "passwd", strconv.Itoa(uid)).Output() // no output, no entry
		if users, _ := user.ParsePasswd(strings.NewReader(string(line))); len(users) == 1 {
			found = users[0]
		}
	}
	return Caller{UID: uid, GID: found.Gid, Name: found.Name, Home: found.Home}
}

// Find returns the user with a name or a number, and that user's groups.
func Find(name string) (Caller, bool) {
	uid, err := strconv.ParseUint(name, 10, 31)
	if found, missing := user.LookupUser(name); missing == nil {
		uid, err = uint64(found.Uid), nil
	} else if err != nil {
		line, _ := exec.Command("id", "-u", "--", name).Output() // no output, no user
		uid, err = strconv.ParseUint(strings.TrimSpace(string(line)), 10, 31)
	}
	if err != nil {
		return Caller{}, false
	}
	c := LookUp(int(uid))
	if c.Name != "" {
		c.Groups = groupsOf(c.Name)
	}
	return c, true
}

// GroupID returns the id of the group called name, if there is one.
func GroupID(name string) (int, bool) {
	found, err := user.LookupGroup(name)
	if err == nil {
		return found.Gid, true
	}
	line, _ := exec.Command("getent", "group", name).Output() // no output, no entry
	if groups, _ := user.ParseGroup(strings.NewReader(string(line))); len(groups) == 1 {
		return groups[0].Gid, true
	}
	return 0, false
}

func groupsOf(name string) (gids []int) {
	if _, err := user.LookupUser(name); err == nil {
		groups, _ := user.ParseGroupFileFilter("/etc/group", func(g user.Group) bool { return slices.Contains(g.List, name) })
		for _, g := range groups {
			gids = append(gids, g.Gid)
		}
		return gids
	}
	line, _ := exec.Command("id", "-G", "--", name).Output() // with no groups, the user can only do less
	for field := range strings.FieldsSeq(string(line)) {
		if gid, err := strconv.Atoi(field); err == nil {
			gids = append(gids, gid)
		}
	}
	return gids
}

// Expand replaces a leading ~/ by the caller's home.
func (c Caller) Expand(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return filepath.Join(c.Home, rest)
	}
	return path
}

// Do runs f with the caller's rights. Goroutines that f starts do not have them: they have this process's.
func (c Caller) Do(f func() error) error {
	if c.UID == os.Geteuid() {
		return f()
	}
	return thread.Disposable(func() error {
		if err := c.become(); err != nil {
			return err
		}
		return f()
	})
}

// become changes this thread alone, which thereby loses its capabilities too. The filesystem ids would not be enough:
// /proc/sys goes by the effective ones, and with CAP_SYS_PTRACE, /proc/PID/root leads into any sandbox.
func (c Caller) become() error {
	err := errors.Join(unix.Setgroups(c.Groups), setEffective(unix.SYS_SETRESGID, c.GID), setEffective(unix.SYS_SETRESUID, c.UID))
	if err != nil || os.Geteuid() != c.UID {
		return errors.Join(fmt.Errorf("cannot act as user %d", c.UID), err)
	}
	return nil
}

// setEffective goes past Go's own functions, which would change every thread.
func setEffective(call uintptr, id int) error {
	const unchanged = math.MaxUint32
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 {
		return errno
	}
	return nil
}

// Open opens path with the caller's rights. It refuses /proc's links, which would lead to this process's own files.
func (c Caller) Open(path string, flags int) (f *os.File, err error) {
	err = c.Do(func() error {
		fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_MAGICLINKS})
		if err != nil {
			return &os.PathError{Op: "open", Path: path, Err: err}
		}
		f = os.NewFile(uintptr(fd), path)
		return nil
	})
	return f, err
}

// Credential makes a command run as the caller. It is nil if this process is the caller already.
func (c Caller) Credential() *syscall.Credential {
	if c.UID == os.Geteuid() {
		return nil
	}
	credential := &syscall.Credential{Uid: uint32(c.UID), Gid: uint32(c.GID)}
	for _, gid := range c.Groups {
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	return credential
}
