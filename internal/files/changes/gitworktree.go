package changes

import (
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/files/gitfiles"
	"sbxd/internal/files/gitimport"
	"sbxd/internal/sys/subpath"
)

// worktreeScan finds what `git add -A` would look at in one working tree.
type worktreeScan struct {
	*gitExport
	tree    location
	hide    *gitfiles.Ignore
	index   map[string]gitfiles.IndexEntry
	tracked map[string]bool // the directories of the index's entries
	present map[string]bool // the entries that have a file
}

// writeWorktree writes a checkout's index, the files that differ from it, and the names of those that are gone.
func (g *gitExport) writeWorktree(c *checkout, useSHA256 bool) {
	index := c.now().readStaging(useSHA256)
	if index.err != nil { // the files are then sent as if they were new
		g.problems.add("what is staged in %q may be incomplete: %v", c.path(), index.err)
	}
	s := &worktreeScan{
		gitExport: g, tree: c.tree, hide: gitfiles.Patterns(g.record.Hide...),
		index: index.entries, tracked: index.directories(), present: map[string]bool{},
	}
	g.out.Pieces(gitimport.IndexEntry, func(out io.Writer) error {
		for _, e := range index.listed {
			const ours = 2 // of the sides of a conflict, this is the one that HEAD has
			if !e.IntentToAdd && (e.Stage == 0 || e.Stage == ours) {
				mode := fmt.Sprintf("%06o", e.Mode)
				if e.Mode == modeGitlink && e.SkipWorktree {
					mode = gitimport.SkippedGitlinkMode
				}
				fmt.Fprintf(out, "%s %s\t%s\x00", mode, e.ID(), e.Path)
			}
		}
		return nil
	})
	if !c.tree.exists() {
		return
	}
	s.visit("", c.tree.now, ignoring{rules: g.outerIgnore(c)})
	g.out.Pieces(gitimport.RemovedEntry, func(out io.Writer) error {
		for _, e := range index.listed {
			if !s.present[e.Path] && !e.SkipWorktree && !e.AssumeUnchanged && !e.IsSparseDir() && !s.isHidden(e.Path) {
				fmt.Fprint(out, e.Path, "\x00")
			}
		}
		return nil
	})
}

// outerIgnore returns the user's ignore rules, and those in the repository's git directory.
func (s *sandboxFiles) outerIgnore(c *checkout) *gitfiles.Ignore {
	settings, _ := readConfig(c.common.file("config")) // without it, case matters
	rules := gitfiles.NewIgnore(strings.EqualFold(settings.Section("core").Option("ignorecase"), "true"))
	exclude, _ := c.common.file("info/exclude").text(maxRules) // without it, more files are sent
	return rules.Push("", s.record.GlobalIgnore()).Push("", exclude)
}

// isHidden reports whether the sandbox was kept from seeing a file, which is then neither removed nor changed.
func (s *worktreeScan) isHidden(file string) bool {
	if len(s.record.Hide)+len(s.record.Omit) == 0 {
		return false
	}
	file, inProject := strings.CutPrefix(path.Join(s.tree.path, file), s.project.path+"/")
	for isDir := false; inProject && file != ""; file, isDir = subpath.Parent(file), true {
		if s.hide.Matches(file, isDir) || slices.Contains(s.record.Omit, api.Bytes(file)) {
			return true
		}
	}
	return false
}

// isUsersPolicy reports whether n is a policy file as the user gave it. If a branch added one, git would refuse to merge it.
func (s *worktreeScan) isUsersPolicy(file string, n *node) bool {
	holds := func(policy api.Bytes) bool {
		return within(path.Join(s.project.path, string(policy)), path.Join(s.tree.path, file))
	}
	if !slices.ContainsFunc(s.record.Policies, holds) {
		return false
	}
	same, err := sameFile(s.tree.fileAtStart(file), n)
	return same && err == nil
}

func (s *worktreeScan) visit(dir string, d directory, ignore ignoring) {
	if len(dir) > unix.PathMax-unix.NAME_MAX {
		s.problems.add("a path that starts with %.80q is too long for git", dir)
		return
	}
	entries := s.tree.entries(d, true)
	if !ignore.all {
		text, _ := entries[".gitignore"].text(maxRules - ignore.size) // without it, more files are sent
		ignore.rules, ignore.size = ignore.rules.Push(dir, text), ignore.size+int64(len(text))
	}
	inPlace := d.hasLower && d.lower == strings.TrimPrefix(path.Join(s.tree.was.lower, dir), "/")
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		n, file := entries[name], path.Join(dir, name)
		if name == ".git" || s.isHidden(file) {
			continue
		}
		written := n.layer == s.tree.upper || !inPlace
		entry, isTracked := s.index[file]
		// The lowest layer has what was ignored at the start. That stays out, whatever has become of the rules.
		wasIgnored := !written && n.layer != s.tree.base
		switch inner := ignore.of(file, n.isDir()); {
		case n.isDir() && entry.Mode == modeGitlink:
			s.present[file] = true
			s.visitRepository(file)
		case n.isDir() && !s.tracked[file] && (inner.all || wasIgnored):
		case n.isDir() && !s.tracked[file] && s.isRepository(s.tree.enter(d, n)):
			s.visitRepository(file)
		case n.isDir():
			s.visit(file, s.tree.enter(d, n), inner)
		case !n.isFile():
		case isTracked:
			s.present[file] = true
			if s.mayDiffer(entry, n, written) && s.fits(n) && !isStagedAsIs(entry, n) {
				s.send(file, n)
			}
		case !inner.all && !wasIgnored && !api.IsOutput(name) && !s.isUsersPolicy(file, n) && s.fits(n):
			s.send(file, n)
		}
	}
}

func (s *worktreeScan) isRepository(d directory) bool {
	dotGit := s.tree.lookup(d, ".git")
	return dotGit.isRegular() || s.tree.lookup(s.tree.enter(d, dotGit), "HEAD").isFile()
}

// visitRepository makes sure that what the sandbox wrote in a submodule or a nested repository is sent, or named.
func (s *worktreeScan) visitRepository(dir string) {
	tree := s.tree.below(dir)
	if s.trees[tree.path] || len(tree.written()) == 0 {
		return
	}
	if gitDir := tree.below(".git"); gitDir.exists() { // only its files were changed
		s.trees[tree.path] = true
		s.checkouts = append(s.checkouts, &checkout{kind: nestedCheckout, dir: gitDir, common: gitDir, tree: tree})
	} else if tree.hasOwnFiles() {
		s.problems.add("the files in %q belong to a repository that is not in the workspace; `sbxd cp` copies them", tree.path)
	}
}

// hasOwnFiles reports whether the sandbox wrote a file in l or below it, other than as a sync brought it.
func (l location) hasOwnFiles() bool {
	for name, n := range l.written() {
		if n.isDir() && (!l.fileAtStart(name).isDir() || l.below(name).hasOwnFiles()) {
			return true
		}
		if same, _ := sameFile(l.fileAtStart(name), n); n.isFile() && !same { // one that cannot be read counts as changed
			return true
		}
	}
	return false
}

// mayDiffer reports whether a file's content has to be compared with the index.
func (s *worktreeScan) mayDiffer(e gitfiles.IndexEntry, n *node, written bool) bool {
	if written || e.IntentToAdd || e.Stage != 0 {
		return true
	}
	if e.SkipWorktree || e.AssumeUnchanged {
		return false
	}
	return uint32(n.size) != e.Size || n.modified != e.ModTime().UnixNano() || uint32(gitMode(n)) != e.Mode
}

// isStagedAsIs reports whether the index has a file's mode and very bytes. If it has others, a filter may explain that.
func isStagedAsIs(e gitfiles.IndexEntry, n *node) bool {
	return !e.IntentToAdd && e.Stage == 0 && uint32(gitMode(n)) == e.Mode && hasBlob(e, n)
}

func (s *worktreeScan) send(file string, n *node) {
	name := gitimport.FileEntry + "/" + file
	if n.isRegular() {
		s.out.File(name, gitMode(n) == modeExecutable, n.size, n.copyTo)
		return
	}
	var target strings.Builder
	if err := n.copyTo(&target); err != nil {
		s.problems.add("%v", err)
		return
	}
	s.out.Symlink(name, target.String())
}
