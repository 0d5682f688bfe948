package service

import (
	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/internal/thread"
)

// keepSpare keeps one set of BPF programs loaded for the next sandbox, since verifying them is the longest step of a start.
// After a failure there are no more, and each supervisor reports the cause by itself.
func (s *service) keepSpare() {
	_ = thread.Disposable(func() error {
		const lowest = 19
		_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), lowest) // at worst, it competes with a start
		for {
			spare, err := bpf.LoadSpare()
			if err != nil {
				return err
			}
			s.spares <- spare
		}
	})
}

// takeSpare returns nil if none is ready.
func (s *service) takeSpare() bpf.Spare {
	select {
	case spare := <-s.spares:
		return spare
	default:
		return nil
	}
}
