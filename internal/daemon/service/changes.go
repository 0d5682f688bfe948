package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/files/changes"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sys/cgroup"
	"sbxd/runtime"
)

// maxExports is how many workers may read one user's workspaces at once. Further requests wait.
const maxExports = 2

// exportSlots bounds each user's workers. Its zero value is ready for use.
type exportSlots struct {
	mu     sync.Mutex
	byUser map[int]chan struct{}
}

func (e *exportSlots) acquire(ctx context.Context, uid int) (release func(), err error) {
	e.mu.Lock()
	if e.byUser == nil {
		e.byUser = map[int]chan struct{}{}
	}
	if e.byUser[uid] == nil {
		e.byUser[uid] = make(chan struct{}, maxExports)
	}
	slots := e.byUser[uid]
	e.mu.Unlock()
	select {
	case slots <- struct{}{}:
		return func() { <-slots }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// findChanges finds a workspace's changes in a worker, which is killed if the client goes.
func (s *service) findChanges(conn *api.Conn, w *workspace.Workspace, options changes.Options) (export *changes.Export, err error) {
	err = s.withWorker(conn, w.Caller.UID, func(ctx context.Context, group runtime.Cgroup) (err error) {
		options.Cgroup = group
		export, err = changes.Find(ctx, w, options)
		return err
	})
	if errors.Is(err, changes.ErrInterrupted) {
		err = fmt.Errorf("%w; the workspace is unharmed, so try again", err)
	}
	return export, err
}

// withWorker waits until the user may have another worker, and gives run a cgroup for it. The context ends if the
// client goes.
func (s *service) withWorker(conn *api.Conn, uid int, run func(context.Context, runtime.Cgroup) error) error {
	ctx, stop := untilHangup(conn)
	defer stop()
	release, err := s.exports.acquire(ctx, uid)
	if err != nil {
		return err
	}
	defer release()
	// If this service dies, the next finds the directory and removes the cgroup of the same id.
	id := ids.New()
	marker := filepath.Join(s.paths.Live(), id)
	if err := os.Mkdir(marker, 0o700); err != nil {
		return err
	}
	defer func() {
		err := cgroup.Remove(id)
		if err == nil {
			err = os.Remove(marker)
		}
		if err != nil {
			slog.Error("clean up after a worker", "id", id, "err", err)
		}
	}()
	releaseCgroup, err := cgroup.Reserve(id, fmt.Sprintf("sbxd file worker of user %d", uid), s.paths.State)
	if err != nil {
		return err
	}
	defer releaseCgroup()
	return run(ctx, cgroup.Of(id))
}
