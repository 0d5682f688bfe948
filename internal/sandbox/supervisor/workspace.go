package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/files/changes"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sandbox/record"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/install"
)

// A new sandbox's workspace is in its scratch directory, which the service removes, except from the start of the command
// until its changes are safe. Meanwhile this link there leads to it. A sandbox that is started again has no such link,
// and its workspace never moves, so nothing that cleans up after it can reach the workspace.
const workspaceLink = "published"

// resumeWorkspace opens the workspace of a sandbox that has run before. Nothing on disk changes until it is published.
func (s *sandbox) resumeWorkspace() error {
	if !s.resumed {
		return nil
	}
	w, err := workspace.Open(s.paths.Workspace(s.spec.Caller.UID, s.spec.Name))
	if err != nil {
		return err
	}
	w.Caller, w.Keep, w.Hide, w.Command = s.spec.Caller, true, s.spec.Project.Hide, api.Convert[api.Bytes](s.spec.Args)
	s.workspace = w
	return w.Resume(s.spec.ID)
}

func (s *sandbox) newWorkspace() *workspace.Workspace {
	return workspace.New(s.scratch("workspace"), workspace.Workspace{
		ID: s.spec.ID, Name: s.spec.Name, Caller: s.spec.Caller, Keep: s.spec.Keep, Lasting: s.spec.Lasting,
		Durable: s.spec.Keep && !s.spec.NoPatch, // a run for a branch keeps its workspace only until that is made
		Command: api.Convert[api.Bytes](s.spec.Args),
		Project: api.Bytes(s.spec.Project.Dir), Mode: s.spec.Project.Mode, Hide: s.spec.Project.Hide,
	})
}

// publishWorkspace is the last step before the command. For a sandbox that is to last, it waits for the disk.
func (s *sandbox) publishWorkspace() error {
	w := s.workspace
	if s.resumed {
		if err := record.Replace(w.Dir(), s.record.Record); err != nil {
			return err
		}
		return s.steps.Do("publish", func() error { return w.Publish(w.Dir()) }, nil)
	}
	if err := record.Create(w.Dir(), s.record.Record); err != nil {
		return err
	}
	dir := s.paths.Workspace(s.spec.Caller.UID, s.spec.Name)
	if err := os.Symlink(dir, s.scratch(workspaceLink)); err != nil {
		return err
	}
	return w.Publish(dir)
}

// remove moves the workspace back into the scratch directory.
func (s *sandbox) remove() error {
	if s.workspace != nil && s.workspace.Dir() != s.scratch("workspace") {
		if err := s.workspace.MoveTo(s.scratch("workspace")); err != nil {
			return err
		}
	}
	if s.workspace != nil {
		_ = s.workspace.UnpinCaches() // without it, a run that follows at once only gets another copy
	}
	s.life.moveTo(removed)
	return nil
}

// DiscardEmptyWorkspace is for a supervisor that has ended. Had it lived, it would not have kept a workspace without changes.
func DiscardEmptyWorkspace(paths install.Paths, id string) error {
	scratch := filepath.Join(paths.Scratch(), id)
	if w, err := workspace.Open(filepath.Join(scratch, workspaceLink)); err == nil && w.ID == id && !w.Keep && w.Untouched() {
		dir, err := os.Readlink(w.Dir())
		if err != nil {
			return err
		}
		return os.Rename(dir, filepath.Join(scratch, "workspace"))
	}
	return nil
}

// finalize hands the changes to the client. The sandbox is removed only if the client says that they are safe.
func (s *sandbox) finalize(status int) error {
	w := s.workspace
	w.Exit = &status
	if s.client.detached() || s.spec.NoPatch {
		return w.Save()
	}
	var taken bool
	var err error
	if !s.endsAtShutdown() || w.Untouched() { // at a shutdown, the client and its patch may not last
		taken, err = s.offerChanges()
	}
	if taken && !w.Keep {
		if err := s.remove(); err != nil {
			return err
		}
		_ = w.Recycle() // without it, the next start is only slower
		return nil
	}
	if !taken && w.Separate() {
		s.client.notice(fmt.Sprintf("the workspace is kept; see `sbxd diff %[1]s`, `sbxd apply %[1]s` and `sbxd rm %[1]s`", w.Name))
	} else if !taken {
		s.client.notice(fmt.Sprintf("the workspace is kept; see `sbxd cp` and `sbxd rm %s`", w.Name))
	}
	return errors.Join(err, w.Save())
}

// afterGrace returns a context that ends some time after any of the others does.
func afterGrace(others ...context.Context) (context.Context, context.CancelFunc) {
	const grace = 20 * time.Second
	ctx, cancel := context.WithCancelCause(context.Background())
	late := fmt.Errorf("it was not ready %s after the sandbox was told to stop", grace)
	for _, other := range others {
		stop := context.AfterFunc(other, func() { time.AfterFunc(grace, func() { cancel(late) }) })
		context.AfterFunc(ctx, func() { stop() })
	}
	return ctx, func() { cancel(nil) }
}

// findChanges tries a second worker if the first is killed.
func (s *sandbox) findChanges() (*changes.Export, error) {
	// A long search must not keep `sbxd stop` waiting, or go on without a client. A --timeout is only for the command.
	ends := []context.Context{s.client.present}
	if !errors.Is(context.Cause(s.stopping), errTimeout) {
		ends = append(ends, s.stopping)
	}
	ctx, cancel := afterGrace(ends...)
	defer cancel()
	options := changes.Options{Cgroup: cgroup.Of(s.spec.ID), Disposable: !s.workspace.Keep}
	export, err := changes.Find(ctx, s.workspace, options)
	if errors.Is(err, changes.ErrInterrupted) {
		return changes.Find(ctx, s.workspace, options)
	}
	return export, err
}

// offerChanges reports whether the workspace can go without a loss.
func (s *sandbox) offerChanges() (taken bool, err error) {
	export, err := s.findChanges()
	if err != nil {
		return false, fmt.Errorf("cannot make the patch: %w", err)
	}
	defer export.Close()
	if export.Empty() && len(export.Pieces) == 0 {
		return true, nil
	}
	if s.client.send(nil) != nil || export.Send(s.client.conn) != nil { // what is queued comes first
		return export.Empty(), nil
	}
	// A client that is stuck on its own output must not keep `sbxd stop` waiting.
	stopped, cancel := afterGrace(s.stopping)
	defer cancel()
	select {
	case taken = <-s.client.saved:
	case <-s.client.present.Done():
	case <-stopped.Done():
	}
	safe := export.Empty() || taken && export.Complete()
	if taken && (s.workspace.Keep || !safe) {
		err = export.MarkTaken()
	}
	return safe, err
}
