// Package undo runs the steps of a set-up, and takes them back in reverse.
package undo

import (
	"fmt"
	"sync"
)

// Stack holds what is needed to take back the steps so far. The zero value is ready for use, by several goroutines.
type Stack struct {
	mu    sync.Mutex
	steps []step
}

type step struct {
	name    string
	release func() error
}

// Do runs a step. If it succeeds, its release, which may be nil, is kept for Unwind.
func (s *Stack) Do(name string, do, release func() error) error {
	if err := injectedFault(name); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	if release != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.steps = append(s.steps, step{name, release})
	}
	return nil
}

// Unwind takes the steps back. It stops at a failure and keeps the rest for another try,
// so that a workload that will not die keeps its firewall.
func (s *Stack) Unwind() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.steps) > 0; s.steps = s.steps[:len(s.steps)-1] {
		last := s.steps[len(s.steps)-1]
		if err := injectedFault("release " + last.name); err != nil {
			return err
		}
		if err := last.release(); err != nil {
			return fmt.Errorf("release %s: %w", last.name, err)
		}
	}
	return nil
}
