package guarded

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"sbxd/dnsguard"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/lazy"
	"sbxd/runtime"
)

// process is where a process is.
type process struct {
	network *os.File
	inode   uint64 // of that
	cgroup  string // its directory in the v2 hierarchy
}

var (
	pidLine    = lazy.Regexp(`(?m)^Pid:\s+([1-9]\d*)$`)
	cgroupLine = lazy.Regexp(`(?m)^0::/(.*)$`)
)

// findProcess looks at the process behind a pidfd. The caller closes its network.
func findProcess(pidfd *os.File) (p process, err error) {
	pidOf := func() string {
		info, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", pidfd.Fd())) // no text, no process
		if found := pidLine().FindSubmatch(info); found != nil {
			return string(found[1])
		}
		return ""
	}
	pid := pidOf()
	if p, err = locate(pid); err != nil || pidOf() != pid { // whose number may have gone to another
		p.network.Close()
		return p, errors.Join(errors.New("the container's process has ended, or is out of the service's sight"), err)
	}
	return p, nil
}

func locate(pid string) (p process, err error) {
	membership, err := os.ReadFile("/proc/" + pid + "/cgroup")
	if err != nil {
		return p, err
	}
	if found := cgroupLine().FindSubmatch(membership); found != nil && filepath.IsLocal(string(found[1])) {
		p.cgroup = cgroup.Dir(runtime.Cgroup(found[1]))
	}
	if p.network, err = os.Open("/proc/" + pid + "/ns/net"); err != nil {
		return p, err
	}
	var st unix.Stat_t
	err = unix.Fstat(int(p.network.Fd()), &st)
	p.inode = st.Ino
	return p, err
}

// checkIsContainer refuses a process that shares its network or its cgroup with the host, or with the peer who sent it.
// A peer who is not root must own both, and thereby can already read and change all traffic there.
func (p process) checkIsContainer(peerUID, peerPID int) error {
	for _, pid := range []string{"self", "1", strconv.Itoa(peerPID)} {
		other, err := locate(pid)
		other.network.Close()
		switch {
		case err != nil && pid == "1": // which a service in a container may not look at
		case err != nil:
			return fmt.Errorf("look at the engine's process: %w", err)
		case other.inode == p.inode:
			return errors.New("it would use the host's network; give it one of its own")
		case other.cgroup == p.cgroup || p.cgroup == "":
			return errors.New("it has no cgroup v2 of its own; for a rootless engine, run that in a systemd user session, which delegates one")
		}
	}
	if peerUID == 0 {
		return nil
	}
	var st unix.Stat_t
	if owner, err := ownerOf(p.network); err != nil || owner != peerUID || unix.Stat(p.cgroup, &st) != nil || int(st.Uid) != peerUID {
		return errors.New("its network namespace and its cgroup are not both yours")
	}
	return nil
}

// ownerOf returns the user who made the outermost user namespace around a namespace. It fails for one of the host's.
func ownerOf(namespace *os.File) (uid int, err error) {
	current, err := unix.IoctlRetInt(int(namespace.Fd()), unix.NS_GET_USERNS)
	if err != nil {
		return 0, err
	}
	for uid = -1; ; {
		parent, atTop := unix.IoctlRetInt(current, unix.NS_GET_PARENT)
		owner, err := unix.IoctlGetUint32(current, unix.NS_GET_OWNER_UID)
		unix.Close(current)
		if atTop != nil && uid >= 0 {
			return uid, nil
		} else if atTop != nil {
			return 0, atTop
		}
		if current, uid = parent, int(owner); err != nil {
			return 0, errors.Join(err, unix.Close(parent))
		}
	}
}

// awaitEnd returns when the process behind a pidfd has ended.
func awaitEnd(pidfd *os.File) {
	_ = descriptor.Use(pidfd, func(fd int) error { // without it, there is nothing to wait for
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
				return err
			}
		}
	})
}

// followFiles reads through the descriptors, and so with the rights of whoever opened them. Engines rewrite these in place.
func followFiles(resolvConf, hosts *os.File) func() *dnsguard.Files {
	var mu sync.Mutex
	last := &dnsguard.Files{}
	read := func(f *os.File) string {
		const longest = 256 << 10
		info, err := f.Stat()
		if err != nil || !info.Mode().IsRegular() {
			return ""
		}
		text, _ := io.ReadAll(io.NewSectionReader(f, 0, min(info.Size(), longest))) // as the C library does, it uses what it got
		return string(text)
	}
	return func() *dnsguard.Files {
		now := dnsguard.Files{ResolvConf: read(resolvConf), Hosts: read(hosts)}
		mu.Lock()
		defer mu.Unlock()
		if now != *last {
			last = &now
		}
		return last
	}
}
