package runtime

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Owner is a user and a group.
type Owner struct{ UID, GID int }

const (
	// idBase is the host's id for a sandbox's root. It lies above the ranges that useradd and systemd hand out.
	// Files on disk carry these ids, so it must never change.
	idBase  = 0x7000_0000
	idCount = 1 << 16
)

// hostID maps a sandbox's id. Beyond the usual range there is room for just one, the user's.
func hostID(id int) int { return idBase + min(id, idCount) }

// OnHost returns the ids that the host sees for these ids of a sandbox. They belong to no real user.
func (o Owner) OnHost() Owner { return Owner{hostID(o.UID), hostID(o.GID)} }

func idMappings(user int) []specs.LinuxIDMapping {
	mappings := []specs.LinuxIDMapping{{ContainerID: 0, HostID: idBase, Size: idCount}}
	if user >= idCount {
		mappings = append(mappings, specs.LinuxIDMapping{ContainerID: uint32(user), HostID: uint32(hostID(user)), Size: 1})
	}
	return mappings
}

// IdleCommand returns a command for a tiny process that does nothing until its standard input is closed.
func IdleCommand() *exec.Cmd {
	cmd := exec.Command(selfExe, argHold)
	cmd.Env = []string{}
	return cmd
}

// newIDMap returns a user namespace through which a mount shows count ids on disk, starting at from, as a
// sandbox's ids starting at to. It maps no other ids, so no capability in the sandbox applies to their files.
func newIDMap(from, to Owner, count int) (*os.File, error) {
	holder := IdleCommand()
	holder.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: from.UID, HostID: hostID(to.UID), Size: count}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: from.GID, HostID: hostID(to.GID), Size: count}},
	}
	release, err := holder.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := holder.Start(); errors.Is(err, unix.ENOSPC) {
		return nil, errors.New("this kernel allows no more user namespaces; raise the sysctl user.max_user_namespaces")
	} else if err != nil {
		return nil, fmt.Errorf("create a user namespace (the kernel needs CONFIG_USER_NS): %w", err)
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
	release.Close()
	go holder.Wait() //nolint:errcheck // It is only reaped.
	return namespace, err
}
