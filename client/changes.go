package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/files/outfile"
	"sbxd/internal/sys/caller"
)

// Changes is what a sandbox did to its project. The sandbox chose the names in it, so escape them for a terminal.
type Changes struct {
	Sandbox string
	Project string
	Files   []FileChange
	// Ignored counts the changed files that git ignores, which are left out.
	Ignored int
	// Refs are the branches and tags that have new commits.
	Refs []string
	// Problems say what could not be taken out, and why.
	Problems []string
	// NeedsMerge, if set, says why git may refuse the patch. [Client.Apply] would not.
	NeedsMerge string
	// Remaining is the work that this call does not take out, and that has not come out before.
	Remaining []Work
	// Discarded says that the workspace is removed at the end of this run, and Remaining with it.
	Discarded bool
	// PatchFile and BundleFile are where the files' changes and the commits were saved, if they were.
	PatchFile, BundleFile string
	// EarlierBundles are the other bundles in the project that have the sandbox's name. Only [Client.Apply] lists them.
	EarlierBundles []string
	// Applied is set by [Client.Apply], if it merged the changes.
	Applied *Applied
}

// FileChange describes one changed file.
type FileChange struct {
	_                     extensible
	Path                  string // relative to the project
	Status                FileStatus
	Insertions, Deletions int
	Binary                bool
	// Warning, if set, says why the change deserves a look before it is applied: the host may run such a file.
	Warning string
}

// FileStatus says what became of a file.
type FileStatus string

// The statuses.
const (
	FileAdded    FileStatus = "added"
	FileModified FileStatus = "modified"
	FileDeleted  FileStatus = "deleted"
)

// DiffOptions say what [Client.Diff] writes.
type DiffOptions struct {
	_ extensible
	// Patch, if set, gets the changes in git's patch format.
	Patch io.Writer
}

// Diff describes the changes of a sandbox, running or stopped. They do not count as taken out.
// After an error, the patch may be incomplete.
func (c *Client) Diff(ctx context.Context, sandbox string, options DiffOptions) (changes *Changes, err error) {
	plan := exportPlan{lists: true}
	if options.Patch != nil {
		plan.read = map[api.Stream]func(*api.Exporting, io.Reader) error{
			api.Patch: func(_ *api.Exporting, patch io.Reader) error { _, err := io.Copy(options.Patch, patch); return err },
		}
	}
	changes, err = c.export(ctx, sandbox, plan)
	if !errors.Is(err, ErrServiceTooOld) {
		return changes, err
	}
	err = c.withExport(ctx, sandbox, false, func(e *export) (err error) {
		changes = e.changes
		if options.Patch != nil && len(changes.Files) > 0 {
			_, err = io.Copy(options.Patch, e.files[api.Patch])
		}
		return err
	})
	return changes, err
}

// withExport calls use with a sandbox's changes. If takesOut is set and use succeeds, they count as taken out.
func (c *Client) withExport(ctx context.Context, sandbox string, takesOut bool, use func(*export) error) error {
	request := api.Request{Diff: &api.Diff{Target: api.Target{Sandbox: sandbox}, Archive: takesOut}}
	return c.exchange(ctx, request, func(conn *api.Conn, event api.Event) error {
		if event.Changes == nil {
			return nil
		}
		e := takeExport(ctx, conn, event.Changes)
		defer e.close()
		if err := use(e); err != nil {
			return err
		}
		_ = api.Send(conn, api.Input{Saved: &takesOut}) // a failure shows in the next event
		return nil
	})
}

// export is a sandbox's changes, with the files that hold them. When the context ends, reading those fails.
type export struct {
	changes *Changes
	files   map[api.Stream]*os.File
	close   func()
}

func takeExport(ctx context.Context, conn *api.Conn, described *api.Changes) *export {
	e := &export{changes: newChanges(described), files: map[api.Stream]*os.File{}}
	files := conn.TakeFiles()
	for i, f := range files[:min(len(files), len(described.Streams))] {
		e.files[described.Streams[i]] = f
	}
	release := context.AfterFunc(ctx, func() { closeFiles(files) })
	e.close = func() { release(); closeFiles(files) }
	return e
}

func newChanges(c *api.Changes) *Changes {
	return &Changes{
		Sandbox:    c.Name,
		Project:    string(c.Project),
		Files:      convertAll(c.Changed, newFileChange),
		Ignored:    c.Ignored,
		Refs:       c.Refs,
		Problems:   c.Problems,
		NeedsMerge: c.NeedsMerge,
		Remaining:  convertAll(c.Remaining, newWork),
		Discarded:  c.Discarded,
	}
}

func newFileChange(f api.FileChange) FileChange {
	return FileChange{
		Path: string(f.Path), Status: FileStatus(f.Status),
		Insertions: f.Insertions, Deletions: f.Deletions, Binary: f.Binary, Warning: f.Warning,
	}
}

// defaultPath returns a path in the project that no earlier patch or bundle has.
func (e *export) defaultPath(extension string, now time.Time) string {
	for ; ; now = now.Add(time.Second) {
		stem := filepath.Join(e.changes.Project, api.OutputPrefix+e.changes.Sandbox+now.Format("-20060102-150405"))
		_, noPatch := os.Lstat(stem + ".patch")
		_, noBundle := os.Lstat(stem + ".bundle")
		if noPatch != nil && noBundle != nil {
			return stem + extension
		}
	}
}

// saveBundle writes the commits, if there are any.
func (e *export) saveBundle(who caller.Caller, path string) error {
	if len(e.changes.Refs) == 0 {
		return nil
	}
	file, err := outfile.Open(who, e.changes.Project, path)
	if err == nil {
		defer file.Close()
		err = file.Replace(e.files[api.Bundle])
	}
	if err != nil {
		return fmt.Errorf("cannot write the bundle of its commits: %w", err)
	}
	e.changes.BundleFile = path
	return nil
}
