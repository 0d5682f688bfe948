package workspace

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"sbxd/internal/api"
)

// Export is a workspace's changes, with a file for each of their Streams. The files have no name; Close ends them.
type Export struct {
	api.Changes
	Files []*os.File

	digest    hash.Hash // of the patch and the bundle
	inProject bool      // the project has every change already
}

// Empty reports whether there is nothing to take out.
func (e *Export) Empty() bool { return len(e.Changed)+len(e.Refs)+len(e.Problems) == 0 }

// Close closes the files.
func (e *Export) Close() {
	for _, f := range e.Files {
		f.Close()
	}
}

// Export writes the patch and the bundle, and with archive also what Apply needs.
func (w *Workspace) Export(archive bool) (e *Export, err error) {
	e = &Export{Changes: api.Changes{Name: w.Name, Project: w.Project, Prefix: w.Prefix}, digest: sha256.New()}
	if !w.Separate() || w.Untouched() && !archive {
		return e, nil
	}
	git, err := openLayers(filepath.Join(w.dir, w.Git.Layers), "", w.Caller)
	if err != nil {
		return nil, err
	}
	defer git.close()
	if w.Mode == api.CopyOnWrite {
		err = w.exportFiles(e, w.repository(git, topDirectory), archive)
	}
	if err == nil {
		err = e.add(w.dir, api.Bundle, func(out *bufio.Writer) error { w.exportCommits(e, git, out); return nil })
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	if e.Problems != nil {
		e.Problems = append(e.Problems, fmt.Sprintf("root finds all that it wrote in %s", filepath.Join(w.dir, "*", upperLayer)))
	}
	return e, nil
}

func (w *Workspace) exportFiles(e *Export, git repository, archive bool) error {
	l, err := openLayers(filepath.Join(w.dir, projectLayers), string(w.Project), w.Caller)
	if err != nil {
		return err
	}
	defer l.close()
	c, err := w.compare(l, git)
	if err != nil {
		return err
	}
	e.Ignored, e.Problems, e.NeedsMerge = c.ignored, c.problems, c.needsMerge
	e.inProject = !slices.ContainsFunc(c.changes, func(c change) bool {
		now := l.onHost(c.path)
		same, _ := sameFile(now, c.after)
		return !same && (c.after != nil || now.isFile())
	})
	err = e.add(w.dir, api.Patch, func(out *bufio.Writer) error {
		for _, change := range c.changes {
			summary, err := patcher{out, string(w.Prefix), w.Git.SHA256}.write(change)
			if err != nil {
				return err
			}
			summary.Caution = w.caution(change)
			e.Changed = append(e.Changed, summary)
		}
		return nil
	})
	if err != nil || !archive {
		return err
	}
	return e.add(w.dir, api.Archive, func(out *bufio.Writer) error { return w.writeArchive(out, l, c.changes) })
}

// exportCommits turns a failure into a problem, since the patch is good without the bundle.
func (w *Workspace) exportCommits(e *Export, git layers, out io.Writer) {
	refs, err := w.writeBundle(git, out)
	if e.Refs = refs; err != nil {
		e.Refs, e.Problems = nil, append(e.Problems, err.Error())
	}
	if git.modulesHaveNewCommits(w.repository(git, directory{hasLower: true}).dir, w.repository(git, topDirectory).dir, 0) {
		e.Problems = append(e.Problems, "the commits in its submodules are not bundled")
	}
}

// MarkTaken notes that these changes are safe elsewhere.
func (w *Workspace) MarkTaken(e *Export) error {
	if i := slices.Index(e.Streams, api.Archive); i >= 0 {
		applied, err := renameio.NewPendingFile(filepath.Join(w.dir, appliedFile), renameio.WithTempDir(w.dir))
		if err != nil {
			return err
		}
		defer applied.Cleanup() //nolint:errcheck // It goes with the workspace at the latest.
		if _, err := io.Copy(applied, io.NewSectionReader(e.Files[i], 0, math.MaxInt64)); err != nil {
			return err
		}
		if err := applied.CloseAtomicallyReplace(); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(w.dir, takenFile), e.digest.Sum(nil), 0o600)
}

// Taken reports whether the workspace can go without a loss.
func (w *Workspace) Taken(e *Export) bool {
	taken, _ := os.ReadFile(filepath.Join(w.dir, takenFile)) // with none, nothing was
	return e.Empty() || e.Problems == nil && (e.inProject && e.Refs == nil || bytes.Equal(taken, e.digest.Sum(nil)))
}

func (e *Export) add(dir string, stream api.Stream, write func(*bufio.Writer) error) error {
	f, err := os.CreateTemp(dir, "export")
	if err != nil {
		return err
	}
	defer f.Close()
	defer os.Remove(f.Name())
	out := bufio.NewWriterSize(io.MultiWriter(f, e.digest), 1<<16)
	if stream == api.Archive {
		out.Reset(f)
	}
	if err := errors.Join(write(out), out.Flush()); err != nil {
		return err
	}
	readOnly, err := os.Open(f.Name())
	if err == nil {
		e.Streams, e.Files = append(e.Streams, stream), append(e.Files, readOnly)
	}
	return err
}
