package workspace

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/gitfiles"
)

const (
	maxFile = 1 << 30 // the size of the largest patch that git applies
	// patchRoom is how much content fits in that. Its last part is for small files alone.
	patchRoom, smallRoom, smallFile = 780 << 20, 64 << 20, 1 << 20
)

// change is a file that differs. A side that does not exist is nil.
type change struct {
	path          string // in the project
	before, after *node
}

// comparison finds the changes. It visits only what the upper layer has, and the directories that were moved or removed.
type comparison struct {
	layers
	w          *Workspace
	hide       *gitfiles.Ignore
	changes    []change
	ignored    int
	problems   []string               // what no patch can hold
	needsMerge string                 // why git would not apply the patch
	used       int64                  // of patchRoom
	tracked    func() map[string]bool // by the sandbox's index
}

// place is a directory of the project, before and after.
type place struct {
	path          string
	now           directory
	existed       bool // in the baseline
	before, after ignoring
	filtered      *gitfiles.Ignore // files that git converts
}

// inPlace reports whether the directory is the one that was there at the start.
func (p place) inPlace() bool { return p.now.hasLower && p.now.lower == p.path }

type ignoring struct {
	rules *gitfiles.Ignore
	all   bool // a directory above is ignored
}

func (i ignoring) of(file string, isDir bool) ignoring {
	i.all = i.all || i.rules.Matches(file, isDir)
	return i
}

func (w *Workspace) compare(l layers, git repository) (*comparison, error) {
	c := &comparison{layers: l, w: w, hide: gitfiles.Patterns(w.Hide...)}
	c.tracked = sync.OnceValue(func() map[string]bool {
		_, index := git.walk(git.dir, "index")
		return gitfiles.ParseIndex(index.text(), "", w.Git.SHA256)
	})
	outer := ignoring{rules: w.outerIgnore()}
	return c, c.visit(place{now: topDirectory, existed: true, before: outer, after: outer})
}

// push adds the ignore file of d. A repository within the project has only its own, and the user's.
func (c *comparison) push(i ignoring, dir string, d directory) ignoring {
	if _, dotGit := c.walk(d, ".git"); dir != "" && (dotGit.isDir() || dotGit.isFile()) {
		i.rules = gitfiles.Patterns(string(c.w.Ignores[0].Text))
	}
	_, file := c.walk(d, ".gitignore")
	i.rules = i.rules.Push(path.Join(string(c.w.Prefix), dir), file.text())
	return i
}

// gitsOwn matches the names that git refuses in a patch, because some filesystem would take them for .git.
var gitsOwn = regexp.MustCompile(`(?i)(^|\\)(\.git|git~1)[. ]*($|[:\\])`)

func (c *comparison) problem(text string) {
	if most := 10; len(c.problems) < most {
		c.problems = append(c.problems, text)
	}
}

func (c *comparison) visit(p place) error {
	if len(p.path) > unix.PathMax-unix.NAME_MAX {
		c.problem(fmt.Sprintf("a path that starts with %.80q is too long for a patch", p.path))
		return nil
	}
	was := directory{lower: p.path, hasLower: p.existed}
	inPlace := p.inPlace()
	listed := p.now
	if inPlace {
		listed.hasLower = false // what is only in the lower layers has not changed
	}
	after, err := c.entries(listed, true)
	before := map[string]*node{}
	if err == nil && !inPlace {
		before, err = c.entries(was, false)
	}
	if err != nil {
		return err
	}
	if !p.after.all {
		p.before, p.after = c.push(p.before, p.path, was), c.push(p.after, p.path, p.now)
		_, attributes := c.walk(was, ".gitattributes")
		p.filtered = p.filtered.Push(p.path, gitfiles.Filtered(attributes.text()))
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(after)), maps.Keys(before))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		old := before[name]
		if inPlace {
			if old, err = c.lookup(was, name); err != nil {
				return err
			}
		}
		if name == ".git" && p.path != "" && !p.after.all && c.hasNewCommits(c.enter(was, old), c.enter(p.now, after[name]), 0) {
			c.problem(fmt.Sprintf("the commits in the repository %q are not bundled", p.path))
		}
		if !gitsOwn.MatchString(name) {
			if err := c.visitEntry(p, name, old, after[name]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *comparison) visitEntry(p place, name string, before, after *node) error {
	file := path.Join(p.path, name)
	if slices.Contains(c.w.Omit, api.Bytes(file)) {
		return nil
	}
	inRepository := path.Join(string(c.w.Prefix), file)
	inner := place{file, c.enter(p.now, after), before.isDir(), p.before.of(inRepository, after.isDir()), p.after.of(inRepository, after.isDir()), p.filtered}
	inner.after.all = inner.after.all || c.hide.Matches(file, after.isDir())
	descend := func() error {
		if !before.isDir() && !after.isDir() {
			return nil
		}
		return c.visit(inner)
	}
	// What goes comes first, so that a directory and a file can trade places.
	if before.isFile() && !after.isFile() {
		c.add(p, change{file, before, nil})
	}
	if err := descend(); err != nil || !after.isFile() {
		return err
	}
	if !before.isFile() {
		if before = nil; c.leftOut(p, inner, after) {
			c.ignored++
			return nil
		}
		// The user has made it during the run, in a directory that the sandbox sees live.
		if onHost := c.onHost(file); onHost.isFile() && p.inPlace() && !c.sealed(p.path) && after.bornAfter(onHost) {
			before = onHost
		}
	}
	same, err := sameFile(before, after)
	if err == nil && !same {
		c.add(p, change{file, before, after})
	}
	return err
}

func (c *comparison) add(p place, ch change) {
	size, room := ch.before.size()+ch.after.size(), int64(patchRoom)
	if size > smallFile {
		room -= smallRoom
	}
	if c.used+size > room {
		c.problem(fmt.Sprintf("%q is too large for a patch, since git applies none of 1 GiB", ch.path))
		return
	}
	c.used, c.changes = c.used+size, append(c.changes, ch)
	if c.needsMerge != "" {
		return
	}
	onHost := c.onHost(ch.path)
	if same, _ := sameFile(onHost, ch.before); !same && (onHost.isFile() || ch.before != nil) {
		c.needsMerge = fmt.Sprintf("%q has changed on the host too", ch.path)
	} else if p.filtered.Matches(ch.path, false) {
		c.needsMerge = fmt.Sprintf("git passes %q through a filter", ch.path)
	}
}

// leftOut reports whether a file that the baseline lacks stays out of the patch.
func (c *comparison) leftOut(dir, file place, n *node) bool {
	if isOutput(n.Name()) || n.Mode().Type() == fs.ModeSymlink && strings.EqualFold(n.Name(), ".gitmodules") {
		return true
	}
	if !file.after.all && !file.before.all {
		return false
	}
	if c.onHost(file.path) != nil { // it was ignored at the start, so a patch could not create it
		return true
	}
	if !file.after.all {
		return false
	}
	moved, _ := c.lookup(directory{lower: dir.now.lower, hasLower: dir.now.hasLower && !dir.inPlace()}, n.Name())
	return !moved.isFile() && !c.tracked()[file.path]
}

// Modes as git writes them.
const modeFile, modeExecutable, modeSymlink = 0o100644, 0o100755, 0o120000

func gitMode(mode fs.FileMode) int {
	switch {
	case mode.Type() == fs.ModeSymlink:
		return modeSymlink
	case mode&0o100 != 0:
		return modeExecutable
	}
	return modeFile
}

func sameFile(a, b *node) (bool, error) {
	if !a.isFile() || !b.isFile() || gitMode(a.Mode()) != gitMode(b.Mode()) || a.Size() != b.Size() {
		return false, nil
	}
	first, second := sha256.New(), sha256.New()
	err := errors.Join(a.copyTo(first), b.copyTo(second))
	return bytes.Equal(first.Sum(nil), second.Sum(nil)), err
}
