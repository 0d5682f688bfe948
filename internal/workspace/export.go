package workspace

import (
	"archive/zip"
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"sync"

	"sbxd/internal/api"
	"sbxd/internal/gitfiles"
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
	if w.Mode != api.CopyOnWrite || w.Untouched() {
		return e, nil
	}
	l, err := openLayers(filepath.Join(w.dir, projectLayers), string(w.Project), w.Caller)
	if err != nil {
		return nil, err
	}
	defer l.close()
	c, err := w.compare(l)
	if err != nil {
		return nil, err
	}
	e.Ignored, e.Problems = c.ignored, c.problems
	e.inProject = !slices.ContainsFunc(c.changes, func(c change) bool {
		now, _ := l.live.find(c.path) // what cannot be read is not known to be there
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
	if err == nil {
		err = e.add(w.dir, api.Bundle, func(out *bufio.Writer) error {
			git, err := openLayers(filepath.Join(w.dir, w.Git.Layers), "", w.Caller)
			if err != nil {
				return err
			}
			defer git.close()
			if e.Refs, err = w.writeBundle(git, out); err != nil { // the patch is good without it
				e.Refs, e.Problems = nil, append(e.Problems, err.Error())
			}
			return nil
		})
	}
	if err == nil && archive {
		err = e.add(w.dir, api.Archive, func(out *bufio.Writer) error { return writeArchive(out, c.changes) })
	}
	if err != nil {
		e.Close()
		return nil, err
	}
	if e.Problems != nil {
		e.Problems = append(e.Problems, fmt.Sprintf("root finds all that it wrote in %s", filepath.Join(w.dir, projectLayers, upperLayer)))
	}
	return e, nil
}

// MarkTaken notes that these changes are safe elsewhere.
func (w *Workspace) MarkTaken(e *Export) error {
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

// The directories of an archive. Each changed file is in one or both.
const archiveBefore, archiveAfter = "before/", "after/"

func writeArchive(out io.Writer, changes []change) error {
	archive := zip.NewWriter(out)
	for _, c := range changes {
		for side, n := range map[string]*node{archiveBefore: c.before, archiveAfter: c.after} {
			if n == nil {
				continue
			}
			header := &zip.FileHeader{Name: side + c.path}
			header.SetMode(n.Mode())
			entry, err := archive.CreateHeader(header)
			if err == nil {
				err = n.copyTo(entry)
			}
			if err != nil {
				return err
			}
		}
	}
	return archive.Close()
}

// runByTheHost lists files that tools on the host run or obey without being asked to.
var runByTheHost = []struct{ what, patterns string }{
	{"a git hook or setting", "**/.husky/**\n**/.githooks/**\n**/githooks/**\n.pre-commit-config.y*ml\n*lefthook*.y*ml\n.gitattributes\n.gitmodules"},
	{"CI", "**/.github/workflows/**\n**/.github/actions/**\n.gitlab-ci.yml\nazure-pipelines*.y*ml\nJenkinsfile\n.travis.yml\n" +
		"bitbucket-pipelines.yml\n**/.circleci/**\n**/.buildkite/**\n**/.ci/**"},
	{"run by the shell", ".envrc\n.mise.toml\nmise.toml\n.autoenv*"},
	{"run by an editor", "**/.vscode/**\n*.code-workspace\n**/.idea/**\n**/.devcontainer/**\n**/.zed/**\n.dir-locals.el\n.nvim.lua\n.exrc"},
	{"an agent's settings or hooks", "**/.claude/**\n**/.codex/**\n**/.gemini/**\n**/.cursor/**\n**/.opencode/**\nopencode.json*\n.mcp.json"},
	{"run by a package manager", ".npmrc\n.yarnrc.yml\n.pnpmfile.cjs\n**/.cargo/config*"},
	{isPolicy, "*sbxd*.json*\n**/.sbxd/**"},
}

const isPolicy = "an sbxd policy"

var policyKey = regexp.MustCompile(`"(allow|allowFrom|deny|kits)"\s*:\s*\[|"inject"\s*:\s*\[\s*\{`)

// caution says why a change deserves a look before it is applied, or returns "".
func (w *Workspace) caution(c change) string {
	for i, rules := range cautionRules() {
		if rules.Matches(c.path, false) {
			return runByTheHost[i].what
		}
	}
	if ext := path.Ext(c.path); slices.Contains(w.Policies, api.Bytes(c.path)) ||
		(ext == ".json" || ext == ".jsonc") && policyKey.MatchString(c.before.text()+c.after.text()) {
		return isPolicy
	}
	return ""
}

var cautionRules = sync.OnceValue(func() (all []*gitfiles.Ignore) {
	for _, kind := range runByTheHost {
		all = append(all, gitfiles.Patterns(kind.patterns))
	}
	return all
})
