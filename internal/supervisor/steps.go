package supervisor

import (
	"golang.org/x/sync/errgroup"

	"sbxd/internal/undo"
)

// step is a part of a set-up. Its release may be nil.
type step struct {
	name        string
	do, release func() error
}

// inOrder returns a function that takes the steps, up to the first that fails.
func inOrder(stack *undo.Stack, steps ...step) func() error {
	return func() error {
		for _, s := range steps {
			if err := stack.Do(s.name, s.do, s.release); err != nil {
				return err
			}
		}
		return nil
	}
}

// together returns a function that runs the parts at once.
func together(parts ...func() error) func() error {
	return func() error {
		var all errgroup.Group
		for _, part := range parts {
			all.Go(part)
		}
		return all.Wait()
	}
}
