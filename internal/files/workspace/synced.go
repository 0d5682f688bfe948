package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/files/gitfiles"
	"sbxd/internal/files/snapshot"
	"sbxd/internal/sys/disk"
	"sbxd/internal/sys/thread"
	"sbxd/runtime"
)

// The lower layers of a sandbox never change. So `sbxd sync` writes through the overlay, and keeps the project as it
// was at the last sync in a directory of its own, which is never mounted. Changes are found against that.
// One rename replaces all of it, with the record of what was applied since.
const (
	syncedDir, nextSyncedDir = "synced-v1", "synced-next"
	syncedLayer              = "files" // what differs from the baseline, with a whiteout for each file that is gone
	syncedRefs               = "refs.json"
	syncedBases              = "bases.json"
	// mergingMark says of the next sync that the sandbox may have some of its files.
	mergingMark = "merging"
)

// Synced is the project as one sync found it. Its files do not exist before the first.
type Synced struct{ dir string }

// Synced returns the last sync.
func (w *Workspace) Synced() Synced { return Synced{filepath.Join(w.dir, syncedDir)} }

// Layer returns the directory that lies on top of the baseline.
func (s Synced) Layer() string { return filepath.Join(s.dir, syncedLayer) }

// Refs returns the file with the user's refs, which only workers read and write.
func (s Synced) Refs() string { return filepath.Join(s.dir, syncedRefs) }

// Bases returns the file with the client's part of the merge, which only workers read and write.
func (s Synced) Bases() string { return filepath.Join(s.dir, syncedBases) }

func (s Synced) exists() bool {
	_, err := os.Lstat(s.dir)
	return !errors.Is(err, fs.ErrNotExist)
}

// appliedDir returns the directory with the record of what was applied.
func (w *Workspace) appliedDir() string {
	if s := w.Synced(); s.exists() {
		return s.dir
	}
	return w.dir
}

// HoldBaseline waits for a sync to end, and holds off the next until the file is closed. The file may be nil.
func (w *Workspace) HoldBaseline(ctx context.Context) (*os.File, error) {
	lock, err := disk.AwaitLock(ctx, filepath.Join(w.dir, projectLayers), unix.LOCK_SH)
	if errors.Is(err, fs.ErrNotExist) { // the project is not cow
		return nil, nil
	}
	return lock, err
}

// Sync is a sync in progress. While it lasts, nothing else mounts the workspace or reads its changes.
type Sync struct {
	Next   Synced
	GitTop string   // the path inside of the layers that hold the git directory
	Stale  []string // the policy files that have changed, which the sandbox keeps as they were

	w               *Workspace
	views, baseline *os.File
}

// BeginSync waits until it has the workspace to itself.
func (w *Workspace) BeginSync(ctx context.Context) (s *Sync, err error) {
	s = &Sync{w: w, Next: Synced{filepath.Join(w.dir, nextSyncedDir)}, GitTop: string(w.Project)}
	if git, found := w.cowShare(gitLayers); found { // an unfinished sync is merged before any survey
		s.GitTop = string(git.Target)
	}
	s.views, err = w.lockViews(ctx, true)
	if err != nil {
		return nil, err
	}
	s.baseline, err = disk.AwaitLock(ctx, filepath.Join(w.dir, projectLayers), unix.LOCK_EX)
	if now, openErr := Open(w.dir); openErr != nil || now.ID != w.ID {
		err = api.Errorf(api.NoSandbox, "the sandbox %s was removed or started meanwhile; try again", w.Name)
	}
	if err == nil {
		err = os.RemoveAll(filepath.Join(w.Synced().dir, mergingMark)) // which Commit would move to Next
	}
	if err != nil {
		s.views.Close()
		s.baseline.Close()
		return nil, err
	}
	return s, nil
}

// Unfinished reports whether the sandbox may have some files of Next, so that merging those has to come first.
func (s *Sync) Unfinished() bool { return s.w.HasUnfinishedSync() }

// HasUnfinishedSync reports whether a sync was cut short, or is in progress, after it began to change the sandbox.
func (w *Workspace) HasUnfinishedSync() bool {
	_, err := os.Lstat(filepath.Join(w.dir, nextSyncedDir, mergingMark))
	return err == nil
}

// MarkUnfinished sets what Unfinished reports. Commit clears it too.
func (s *Sync) MarkUnfinished(unfinished bool) error {
	mark := filepath.Join(s.Next.dir, mergingMark)
	if !unfinished {
		return os.RemoveAll(mark)
	}
	if err := unix.Syncfs(int(s.views.Fd())); err != nil { // after a power cut, a marked sync must be whole
		return os.NewSyscallError("write "+s.w.dir, err)
	}
	return os.WriteFile(mark, nil, 0o600)
}

// Close removes Next unless it is unfinished, and releases the workspace.
func (s *Sync) Close() error {
	defer s.views.Close()
	defer s.baseline.Close()
	if s.Unfinished() {
		return nil
	}
	return disk.RemoveAll(s.Next.dir)
}

// SnapshotOptions say how the project is read.
type SnapshotOptions struct {
	User   runtime.Owner // of the sandbox
	Own    []string      // sbxd's own files, by their real paths
	Git    gitfiles.Environment
	Cgroup runtime.Cgroup
}

// Snapshot has a worker copy the project into Next, as far as it differs from the baseline.
func (s *Sync) Snapshot(ctx context.Context, options SnapshotOptions) error {
	if err := errors.Join(s.MarkUnfinished(false), disk.RemoveAll(s.Next.dir), os.Mkdir(s.Next.dir, 0o700)); err != nil {
		return err
	}
	w, project := s.w, string(s.w.Project)
	target := snapshot.DeltaTarget{Dir: s.Next.Layer(), Earlier: w.Synced().Layer(), Fixed: api.Convert[string](w.Policies)}
	err := s.openListings(&target)
	defer func() { _, _, _ = target.Listing.Close(), target.Baseline.Close(), target.Previous.Close() }()
	if err != nil {
		return err
	}
	from, err := Host{Caller: w.Caller, Own: options.Own}.open(project)
	if err != nil {
		return err
	}
	defer from.Close()
	if from.Name() != project || !from.info.IsDir() {
		return fmt.Errorf("%q is no longer the directory that the sandbox started from; put that back", project)
	}
	reader, err := startReader(w, options)
	if err != nil {
		return err
	}
	defer reader.Close()

	survey, err := reader.Survey(ctx, options.Git, project)
	if err != nil {
		return err
	}
	if w.Git.Layers == gitLayers {
		if survey.Common == "" || w.Root == nil || !slices.Contains(w.Root.Shares, api.Bytes(survey.Common)) {
			return errors.New("the project's git directory is not where it was when the sandbox started; put it back")
		}
		s.GitTop = survey.Common
	}
	source := snapshot.Source{
		Kind: snapshot.Project, Path: project, Owner: from.owner, Hide: w.Hide,
		Conceal: append(api.Convert[string](slices.Concat(w.Omit, w.LaterKeys)), below(project, options.Own)...), Mounts: mountsBelow(project, options.Own),
	}
	s.Stale, err = reader.Delta(ctx, source, from.File, target)
	return err
}

func (s *Sync) openListings(target *snapshot.DeltaTarget) (err error) {
	baseline := filepath.Join(s.w.dir, projectLayers, listingFile)
	target.Baseline, err = os.Open(baseline)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the sandbox %s was made by an older sbxd, and cannot be synced; bring files in with `sbxd cp`", s.w.Name)
	} else if err != nil {
		return err
	}
	target.Previous, err = os.Open(filepath.Join(s.w.Synced().dir, listingFile))
	if errors.Is(err, fs.ErrNotExist) {
		target.Previous, err = os.Open(baseline)
	}
	if err == nil {
		target.Listing, err = os.OpenFile(filepath.Join(s.Next.dir, listingFile), os.O_RDWR|os.O_CREATE, 0o600)
	}
	return err
}

func startReader(w *Workspace, options SnapshotOptions) (*snapshot.Worker, error) {
	var host *os.File
	err := thread.Disposable(func() (err error) { // OpenHost changes the mounts of its namespace
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return os.NewSyscallError("mount", err)
		}
		host, err = snapshot.OpenHost()
		return err
	})
	if err != nil {
		return nil, err
	}
	defer host.Close()
	return snapshot.Start(host, w.Caller, options.User, options.Cgroup)
}

// OpenView is Workspace.OpenView for a sync. The view is writable, and has the git directory wherever that is.
func (s *Sync) OpenView(options ViewOptions) (*View, error) {
	fd, err := unix.FcntlInt(s.views.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	options.Writable = true
	if s.GitTop != string(s.w.Project) {
		options.gitTop = s.GitTop
	}
	return s.w.mountView(os.NewFile(uintptr(fd), s.w.dir), options)
}

// gitLayer returns the overlay of a git directory outside the project.
func (b *viewBuilder) gitLayer() viewLayer {
	upper, base, _ := b.w.GitLayers()
	layer := viewLayer{RootLayer: RootLayer{b.gitTop, upper}, lower: []string{base}}
	if links, err := bindLinks(b.stage, b.w.GitLinks(), b.User); err == nil { // a sync reads no object through the view
		layer.lower = append(layer.lower, links.Path())
	}
	return layer
}

// Commit makes Next the last sync, once it and what was written to the sandbox are on disk.
func (s *Sync) Commit() error {
	if err := unix.Syncfs(int(s.views.Fd())); err != nil {
		return os.NewSyscallError("write "+s.w.dir, err)
	}
	flags := uint(unix.RENAME_NOREPLACE)
	if s.w.Synced().exists() {
		flags = unix.RENAME_EXCHANGE
	}
	if err := unix.Renameat2(unix.AT_FDCWD, s.Next.dir, unix.AT_FDCWD, s.w.Synced().dir, flags); err != nil {
		return os.NewSyscallError("record the sync", err)
	}
	return s.views.Sync()
}
