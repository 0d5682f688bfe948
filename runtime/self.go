package runtime

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/opencontainers/runc/libcontainer/exeseal"
)

// The modes with which this binary runs inside a container.
const (
	// readable lets other processes run /proc/PID/exe, as a Docker engine does with init's.
	readable os.FileMode = 0o555
	// untraceable keeps everyone inside, with any capability, from tracing the process, since they cannot read its binary.
	untraceable os.FileMode = 0o511
)

// copyOfSelf returns a copy of this binary with that mode, or nil if it is to be readable and the original is.
func copyOfSelf(mode os.FileMode) (*os.File, error) {
	self, err := os.Open(selfExe)
	if err != nil {
		return nil, err
	}
	defer self.Close()
	info, err := self.Stat()
	if err != nil || mode == readable && info.Mode()&readable == readable {
		return nil, err
	}
	clone, err := exeseal.CloneBinary(self, info.Size(), "sbxd", stage)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(fmt.Sprint("/proc/self/fd/", clone.Fd()), mode); err != nil {
		return nil, errors.Join(err, clone.Close())
	}
	return clone, nil
}

// sharedCopy is an untraceable copy that lasts while any process runs it. Its memory is outside the container's limit,
// so there must not be one for each.
type sharedCopy struct {
	mu    sync.Mutex
	file  *os.File
	users int
}

func (s *sharedCopy) acquire() (_ *os.File, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		if s.file, err = copyOfSelf(untraceable); err != nil {
			return nil, err
		}
	}
	s.users++
	return s.file, nil
}

func (s *sharedCopy) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users == 0 {
		s.file.Close()
	}
}
