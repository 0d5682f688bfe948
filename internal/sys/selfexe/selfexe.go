// Package selfexe starts this binary again as a user who may not run its file, as after a build under umask 077.
package selfexe

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/opencontainers/runc/libcontainer/exeseal"
)

// Path names this binary, also after an upgrade has replaced its file.
const Path = "/proc/self/exe"

// Start calls start for a command that runs Path. If some users may not run that, it first points the command at a copy,
// which becomes the last of its ExtraFiles. A process that runs other programs calls descriptor.KeepFromChildren first.
func Start(cmd *exec.Cmd, start func() error) error {
	const runnable, firstExtra = 0o111, 3
	self, err := os.Open(Path)
	if err != nil {
		return err
	}
	defer self.Close()
	info, err := self.Stat()
	if err != nil {
		return err
	}
	if info.Mode()&runnable == runnable {
		return start()
	}
	clone, err := exeseal.CloneBinary(self, info.Size(), "sbxd", os.TempDir())
	if err == nil {
		defer clone.Close()
		err = os.Chmod(fmt.Sprint("/proc/self/fd/", clone.Fd()), 0o400|runnable) // a copy on disk is only its owner's
	}
	if err != nil {
		return fmt.Errorf("copy sbxd, which not every user may run (`chmod 755` on it avoids that): %w", err)
	}
	cmd.Path, cmd.ExtraFiles = fmt.Sprint("/proc/self/fd/", firstExtra+len(cmd.ExtraFiles)), append(cmd.ExtraFiles, clone)
	return start()
}
