package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/install"
	"sbxd/internal/workspace"
)

// A sandbox's workspace is in its scratch directory, which the service removes, except from the start of the command
// until its changes are safe. Meanwhile this link there leads to it.
const workspaceLink = "published"

func (s *sandbox) publishWorkspace() error {
	dir := s.Paths.Workspace(s.Caller.UID, s.Run.Name)
	if err := os.Symlink(dir, s.scratch(workspaceLink)); err != nil {
		return err
	}
	return s.workspace.Publish(dir)
}

func (s *sandbox) discardWorkspace() error {
	if s.workspace == nil || s.workspace.Dir() == s.scratch("workspace") {
		return nil
	}
	return s.workspace.MoveTo(s.scratch("workspace"))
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

// deliver hands the changes to the client. The workspace goes only if the client says that they are safe.
func (s *sandbox) deliver(status int) error {
	w := s.workspace
	w.Exit = &status
	if s.client.detached() {
		return w.Save()
	}
	taken, err := s.offerChanges()
	if taken && !w.Keep {
		if err := s.discardWorkspace(); err != nil {
			return err
		}
		_ = w.Recycle() // without it, the next start is only slower
		return nil
	}
	if !taken {
		s.client.notice(fmt.Sprintf("the workspace is kept; see `sbxd diff %[1]s`, `sbxd apply %[1]s` and `sbxd rm %[1]s`", w.Name))
	}
	return errors.Join(err, w.Save())
}

func (s *sandbox) offerChanges() (taken bool, err error) {
	export, err := s.workspace.Export(false)
	if err != nil {
		return false, fmt.Errorf("cannot make the patch: %w", err)
	}
	defer export.Close()
	if export.Empty() && export.Ignored == 0 || s.client.send(&api.Event{Changes: &export.Changes}, export.Files...) != nil {
		return export.Empty(), nil
	}
	// A client that is stuck on its own output must not keep `sbxd stop` waiting.
	const patience = 20 * time.Second
	waiting, giveUp := context.WithCancel(s.client.present)
	defer giveUp()
	defer context.AfterFunc(s.stopping, func() { time.AfterFunc(patience, giveUp) })()
	select {
	case taken = <-s.client.saved:
	case <-waiting.Done():
	}
	if taken = taken && export.NeedsMerge == ""; taken && s.workspace.Keep {
		err = s.workspace.MarkTaken(export)
	}
	return export.Empty() || taken && export.Problems == nil, err
}
