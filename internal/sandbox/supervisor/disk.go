package supervisor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/docker/go-units"

	"sbxd/internal/sys/disk"
	"sbxd/internal/sys/install"
)

func (s *sandbox) watchDisk() error {
	// It goes on while the sandbox stops, because the workload can write until its grace period is over.
	return WatchDisk(context.Background(), s.paths, s.spec.Caller.UID, s.admin.Limits.Disk, func(err error) {
		s.stop(err)
		_ = s.life.with(func(w *workload) error { w.Kill(); return nil }) // it gets no time to write more
	})
}

// WatchDisk fails if a user is over the administrator's limit, and calls over if that happens before ctx ends.
// It measures, because few filesystems have quotas on.
func WatchDisk(ctx context.Context, paths install.Paths, uid int, most int64, over func(error)) error {
	if most == 0 {
		return nil
	}
	if err := checkDisk(paths, uid, most); err != nil {
		return err
	}
	go func() {
		const shortestPause, idlePerWork = 250 * time.Millisecond, 10
		for pause := shortestPause; ctx.Err() == nil; {
			time.Sleep(pause)
			began := time.Now()
			if err := checkDisk(paths, uid, most); err != nil {
				over(err)
			}
			pause = max(shortestPause, idlePerWork*time.Since(began))
		}
	}()
	return nil
}

func checkDisk(paths install.Paths, uid int, most int64) error {
	dirs, _ := filepath.Glob(paths.Workspace(uid, "*")) // the patterns are valid
	names, _ := filepath.Glob(paths.NameLink(uid, "*"))
	for _, name := range names {
		if id, err := os.Readlink(name); err == nil {
			dirs = append(dirs, filepath.Join(paths.Scratch(), id))
		}
	}
	const remedy = "free some with `sbxd rm`, `sbxd volume rm` or `sbxd prune`"
	limit := units.BytesSize(float64(most))
	used, err := disk.Measure(append(dirs, paths.Volumes(uid), paths.Cache(uid))...)
	if used > most {
		return fmt.Errorf("your sandboxes, volumes and caches take more than the administrator's limit of %s of disk; %s",
			limit, remedy)
	}
	if err != nil {
		return fmt.Errorf("what cannot be measured counts as over the administrator's limit of %s of disk: %w; %s",
			limit, err, remedy)
	}
	return nil
}
