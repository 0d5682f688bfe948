package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"sbxd/internal/sys/thread"
)

// EnterNode runs this program again, with the mounts and the cgroup tree of PID 1, and returns only if that fails. args gives the arguments
// for options that are valid there. The pod needs hostPID.
func EnterNode(o Options, args func(Options) []string) error {
	for _, path := range []*string{&o.Account, &o.Sbxd, new("/proc/self/ns/mnt")} {
		fd, err := unix.Open(*path, unix.O_RDONLY, 0) // it is to stay open
		if err != nil {
			return &os.PathError{Op: "open", Path: *path, Err: err}
		}
		*path = fmt.Sprint("/proc/self/fd/", fd)
	}
	return thread.Disposable(func() error {
		first, err := unix.PidfdOpen(1, 0)
		if err == nil {
			err = errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(first, unix.CLONE_NEWNS|unix.CLONE_NEWCGROUP))
		}
		if err != nil {
			return fmt.Errorf("enter the node, for which the pod must be privileged and have hostPID: %w", err)
		}
		return unix.Exec("/proc/self/exe", slices.Concat(os.Args[:1], args(o)), os.Environ())
	})
}

func (a *agent) prepareNode() error {
	unix.Umask(0o022)
	if err := errors.Join(os.MkdirAll(a.podsDir(), 0o755), os.MkdirAll(a.service.paths.Config, 0o700), os.WriteFile(a.lockFile(), nil, 0o644)); err != nil {
		return err
	}
	plugin, sbxd := a.binaries()
	if err := errors.Join(copyProgram("/proc/self/exe", plugin), copyProgram(a.Sbxd, sbxd)); err != nil {
		return fmt.Errorf("install the programs (the chart's node.cniBin says where): %w", err)
	}
	return nil
}

// copyProgram leaves the old file to the processes that run it.
func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := renameio.NewPendingFile(to, renameio.WithTempDir(filepath.Dir(to)), renameio.WithPermissions(0o755))
	if err != nil {
		return err
	}
	defer target.Cleanup() //nolint:errcheck // It follows a failure, or does nothing.
	if _, err := io.Copy(target, source); err != nil {
		return err
	}
	return target.CloseAtomicallyReplace()
}
