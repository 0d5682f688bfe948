package service

import (
	"time"

	"sbxd/bpf"
)

// keepSpare keeps one set of BPF programs loaded for the next sandbox, since verifying them is the longest step of a start.
// After a failure there are no more, and each supervisor reports the cause by itself.
func (s *service) keepSpare() {
	for {
		spare, err := bpf.LoadSpare()
		if err != nil {
			return
		}
		s.spares <- spare
		select { // the start that took it has better uses for the cores
		case <-s.ended:
		case <-time.After(200 * time.Millisecond):
		}
	}
}

// noteEnd tells keepSpare, if it is waiting, that a sandbox has ended.
func (s *service) noteEnd() {
	select {
	case s.ended <- struct{}{}:
	default:
	}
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
