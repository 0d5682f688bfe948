package changes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/files/gitfiles"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sys/lazy"
)

const (
	maxRules = 8 << 20 // bounds the ignore files that apply in one directory, and a .gitattributes file
	maxIndex = 128 << 20
)

// change is a file that differs. A side that does not exist is nil.
type change struct {
	path          string // in the project
	before, after *node
}

// problems lists what cannot be exported. Any problem keeps the workspace, so the first few are enough.
type problems []string

func (p *problems) add(format string, args ...any) {
	if most := 10; len(*p) < most {
		*p = append(*p, fmt.Sprintf(format, args...))
	}
}

// comparison visits only what the upper layer has, and the directories that were moved or removed.
type comparison struct {
	*overlay
	record    *workspace.Workspace
	hide      *gitfiles.Ignore
	tracked   func() map[string]bool // by the sandbox's index
	worktrees func() map[string]bool // the linked ones, by their paths inside the sandbox
	found     func(change) error

	omitted  omissions
	problems *problems
}

// omissions is what a comparison passed over.
type omissions struct {
	ignored   int                      // files
	outputs   map[string]ignoredOutput // the same files, by their topmost ignored path
	worktrees []string                 // new linked worktrees, which are checkouts of their own
	tooDeep   bool                     // some paths were too long to follow
}

// ignoredOutput is what the sandbox wrote at or below one ignored path.
type ignoredOutput struct {
	files int
	size  int64 // in bytes, without holes
}

func (o *omissions) addIgnored(top string, n *node) {
	output := o.outputs[top]
	o.outputs[top] = ignoredOutput{output.files + 1, output.size + n.stored()}
	o.ignored++
}

// compare calls found for each change, in an order in which they can be applied. It returns what it passed over.
func compare(o *overlay, git repository, record *workspace.Workspace, p *problems, found func(change) error) (omissions, error) {
	c := &comparison{overlay: o, record: record, hide: gitfiles.Patterns(record.Hide...), found: found, problems: p}
	c.omitted.outputs = map[string]ignoredOutput{}
	c.tracked = sync.OnceValue(func() map[string]bool { return c.readTracked(git) })
	c.worktrees = sync.OnceValue(func() map[string]bool {
		trees := map[string]bool{}
		for _, checkout := range newSandboxFiles(record, o, git.overlay, nil).checkouts() {
			trees[checkout.tree.path] = checkout.kind == worktreeCheckout
		}
		return trees
	})
	outer := ignoring{rules: record.OuterIgnore()}
	err := c.visit(place{now: topNow, existed: true, before: outer, after: outer})
	return c.omitted, err
}

// readTracked returns the paths in the sandbox's index.
func (c *comparison) readTracked(git repository) map[string]bool {
	entries, err := gitfiles.ReadIndex(func(name string) (string, error) {
		text, ok := git.lookup(git.dir, name).text(maxIndex)
		if !ok {
			return "", errors.New("it is too large or mostly holes")
		}
		return text, nil
	}, c.record.Git.SHA256)
	if err != nil {
		c.problems.add("git's index is too large or damaged, so ignored files that it tracks are not in the patch")
	}
	return gitfiles.TrackedPaths(entries, "")
}

// place is a directory of the project, before and after.
type place struct {
	path          string
	now           directory
	existed       bool // in the baseline
	before, after ignoring
	ignoredTop    string // the topmost ignored path that leads here, if there is one
}

// inPlace reports whether the directory is the one that was there at the start.
func (p place) inPlace() bool { return p.now.hasLower && p.now.lower == p.path }

// ignoring is what git ignores in a directory.
type ignoring struct {
	rules *gitfiles.Ignore
	size  int64 // of the files that the rules came from
	all   bool  // a directory above is ignored
}

func (i ignoring) of(file string, isDir bool) ignoring {
	i.all = i.all || i.rules.Matches(file, isDir)
	return i
}

// push adds the ignore file of d. A repository within the project has only its own, and the user's.
func (c *comparison) push(i ignoring, dir string, d directory) ignoring {
	if dotGit := c.lookup(d, ".git"); dir != "" && (dotGit.isDir() || dotGit.isFile()) {
		i.rules = gitfiles.NewIgnore(c.record.Git.Attributes.IgnoreCase).Push("", c.record.GlobalIgnore())
	}
	text, ok := c.lookup(d, ".gitignore").text(maxRules - i.size)
	if !ok {
		c.problems.add("%q is too large or damaged, so its rules were not used", path.Join(dir, ".gitignore"))
	}
	i.rules = i.rules.Push(path.Join(string(c.record.Prefix), dir), text)
	i.size += int64(len(text))
	return i
}

// gitsOwn matches the names that git refuses in a patch, because some filesystem would take them for .git.
var gitsOwn = lazy.Regexp(`(?i)(^|\\)(\.git|git~1)[. ]*($|[:\\])`)

func (c *comparison) visit(p place) error {
	if len(p.path) > unix.PathMax-unix.NAME_MAX {
		c.problems.add("a path that starts with %.80q is too long for a patch", p.path)
		c.omitted.tooDeep = true
		return nil
	}
	was := directory{lower: p.path, hasLower: p.existed, synced: true}
	listed := p.now
	var before map[string]*node
	// After a sync, the baseline may have a directory where the user has a file.
	onlyWritten := p.inPlace() && (p.existed || c.synced.root == nil || !c.base.find(p.path).isDir())
	if onlyWritten {
		listed.hasLower = false // what is only in the lower layers has not changed
	} else {
		before = c.entries(was, false)
	}
	after := c.entries(listed, true)
	if onlyWritten {
		c.addSynced(p, after)
	}
	if after[".git"].isRegular() && !p.after.all && c.isNewWorktree(p, was) {
		c.omitted.worktrees = append(c.omitted.worktrees, p.path)
		return nil
	}
	if !p.after.all {
		p.before, p.after = c.push(p.before, p.path, was), c.push(p.after, p.path, p.now)
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(after)), maps.Keys(before))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		old := before[name]
		if onlyWritten {
			old = c.lookup(was, name)
		}
		if strings.ContainsAny(name, "gG") && gitsOwn().MatchString(name) {
			continue
		}
		if err := c.visitEntry(p, name, old, after[name]); err != nil {
			return err
		}
	}
	return nil
}

// isNewWorktree reports whether p is a linked worktree that stands where no files were.
func (c *comparison) isNewWorktree(p place, was directory) bool {
	return p.path != "" && len(c.entries(was, false)) == 0 && c.worktrees()[path.Join(string(c.record.Project), p.path)]
}

func (c *comparison) visitEntry(p place, name string, before, after *node) error {
	file := join(p.path, name)
	if slices.Contains(c.record.Omit, api.Bytes(file)) {
		return nil
	}
	inRepository := join(string(c.record.Prefix), file)
	inner := place{
		path: file, now: c.enter(p.now, after), existed: before.isDir(),
		before: p.before.of(inRepository, after.isDir()), after: p.after.of(inRepository, after.isDir()),
	}
	inner.after.all = inner.after.all || c.hide.Matches(file, after.isDir())
	inner.ignoredTop = p.ignoredTop
	if inner.ignoredTop == "" && inner.after.all {
		inner.ignoredTop = file
	}
	// What goes comes first, so that a directory and a file can trade places.
	if before.isFile() && !after.isFile() {
		if err := c.found(change{file, before, nil}); err != nil {
			return err
		}
	}
	if before.isDir() || after.isDir() {
		if err := c.visit(inner); err != nil {
			return err
		}
	}
	if !after.isFile() {
		return nil
	}
	if !before.isFile() {
		if c.leftOut(p, inner, after) {
			c.omitted.addIgnored(cmp.Or(inner.ignoredTop, file), after)
			return nil
		}
		before = c.madeOnHost(p, file, after)
	}
	// A running sandbox may be changing the file. Whoever reads the change meets any other failure again.
	if same, err := sameFile(before, after); same && err == nil {
		return nil
	}
	return c.found(change{file, before, after})
}

// madeOnHost returns the file that the sandbox edited, if the user made that during the run in a directory that the
// sandbox sees live. Otherwise it returns nil.
func (c *comparison) madeOnHost(p place, file string, after *node) *node {
	if !p.inPlace() {
		return nil
	}
	n := c.belowBaseline(file)
	if n.isFile() && (n.layer == c.links || after.born > n.changed) && !c.sealed(p.path) && n.readable() {
		return n
	}
	return nil
}

// leftOut reports whether a file that the baseline lacks stays out of the patch.
func (c *comparison) leftOut(dir, file place, n *node) bool {
	if api.IsOutput(n.name) || n.isSymlink() && strings.EqualFold(n.name, ".gitmodules") {
		return true
	}
	if (n.layer == c.live || n.layer == c.links) && !n.readable() { // it came along with a directory that was moved
		return true
	}
	if !file.after.all && !file.before.all {
		return false
	}
	if c.belowBaseline(file.path) != nil { // it was ignored at the start, so a patch could not create it
		return true
	}
	if !file.after.all {
		return false
	}
	moved := c.lookup(directory{lower: dir.now.lower, hasLower: dir.now.hasLower && !dir.inPlace()}, n.name)
	return !moved.isFile() && !c.tracked()[file.path]
}

// Modes as git writes them.
const modeFile, modeExecutable, modeSymlink, modeGitlink = 0o100644, 0o100755, 0o120000, 0o160000

func gitMode(n *node) int {
	switch {
	case n.isSymlink():
		return modeSymlink
	case n.mode&0o100 != 0:
		return modeExecutable
	}
	return modeFile
}
