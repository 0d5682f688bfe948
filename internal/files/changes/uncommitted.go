package changes

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/files/gitfiles"
	"sbxd/internal/sys/subpath"
)

// staging is the index of a checkout.
type staging struct {
	entries map[string]gitfiles.IndexEntry
	listed  []gitfiles.IndexEntry // in git's order, with every side of a conflict
	written int64                 // when, in nanoseconds
	err     error
}

func (r repository) readStaging(useSHA256 bool) staging {
	entries, err := gitfiles.ReadIndex(func(name string) (string, error) {
		file := r.lookup(r.dir, name)
		if !file.isRegular() {
			return "", fs.ErrNotExist
		}
		text, ok := file.text(maxIndex)
		if !ok {
			return "", errors.New("it is too large or damaged")
		}
		return text, nil
	}, useSHA256)
	s := staging{entries: make(map[string]gitfiles.IndexEntry, len(entries)), listed: entries, err: err}
	for _, entry := range entries {
		s.entries[entry.Path] = entry
	}
	s.written = r.lookup(r.dir, "index").modifiedAt()
	return s
}

// directories returns those that the index has files in.
func (s staging) directories() map[string]bool {
	dirs := map[string]bool{}
	for name := range s.entries {
		for dir := subpath.Parent(name); dir != "" && len(dir) < unix.PathMax && !dirs[dir]; dir = subpath.Parent(dir) {
			dirs[dir] = true
		}
	}
	return dirs
}

func (c *checkout) usesSHA256() bool {
	settings, _ := readConfig(c.common.file("config"))
	return strings.EqualFold(settings.Section("extensions").Option("objectformat"), "sha256")
}

// modifiedAt returns the modification time in nanoseconds, or zero.
func (n *node) modifiedAt() int64 {
	if n == nil {
		return 0
	}
	f, err := n.layer.open(n.path(), unix.O_PATH)
	if err != nil {
		return 0
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return 0
	}
	return info.ModTime().UnixNano()
}

// holds reports whether a file has the content of an entry. Like git, it trusts a size and a time that are those in
// the entry, unless the file could have changed again within the same tick of the clock.
func (s staging) holds(entry gitfiles.IndexEntry, file *node) bool {
	if !file.isFile() {
		return false
	}
	modified := file.modifiedAt()
	if modified == entry.ModTime().UnixNano() && modified < s.written && uint32(file.size) == entry.Size {
		return true
	}
	if file.size > allowance && file.isSparse() { // it could take hours to read
		return false
	}
	return hasBlob(entry, file)
}

// hasBlob reports whether a file has the very bytes of an entry.
func hasBlob(entry gitfiles.IndexEntry, file *node) bool {
	if entry.Size != 0 && uint32(file.size) != entry.Size {
		return false
	}
	sum := newHash(len(entry.ID()) == 64)
	fmt.Fprintf(sum, "blob %d\x00", file.size)
	return file.copyTo(sum) == nil && fmt.Sprintf("%x", sum.Sum(nil)) == entry.ID()
}

// onlyStaged returns the entries of the index whose content or mode is new, and neither in HEAD's commit nor in their file.
func (c *checkout) onlyStaged(index staging, written *objectStore, useSHA256 bool) (staged []gitfiles.IndexEntry) {
	if file := c.dir.file("index"); file == nil || file.layer != c.dir.upper {
		return nil
	}
	before := c.atStart().readStaging(useSHA256)
	var trees map[string]map[string]treeEntry // of HEAD, by path, as far as they are new
	var committed func(file string) treeEntry
	committed = func(file string) treeEntry {
		dir := subpath.Parent(file)
		if trees[dir] == nil {
			trees[dir] = written.tree(committed(dir).id)
		}
		return trees[dir][path.Base(file)]
	}
	for _, name := range slices.Sorted(maps.Keys(index.entries)) {
		entry := index.entries[name]
		if entry.Stage != 0 || entry.IntentToAdd || entry.Mode == modeGitlink || entry.IsSparseDir() || !fs.ValidPath(name) {
			continue
		}
		was, existed := before.entries[name]
		newContent, newMode := was.ID() != entry.ID() && written.mayHave(entry.ID()), existed && was.Mode != entry.Mode
		if !newContent && !newMode {
			continue
		}
		if trees == nil {
			refs, _ := c.now().allRefs()
			head, _ := c.now().head(refs)
			trees = map[string]map[string]treeEntry{"": written.treeOfCommit(head)}
		}
		inHead, file := committed(name), c.tree.file(name)
		if newContent && inHead.id != entry.ID() && !index.holds(entry, file) ||
			newMode && inHead.mode != entry.Mode && file.isFile() && uint32(gitMode(file)) != entry.Mode {
			staged = append(staged, entry)
		}
	}
	return staged
}

// tree returns the entries of a tree, and none if the store does not have it.
func (s *objectStore) tree(id string) map[string]treeEntry {
	if !isObjectID(id) {
		return map[string]treeEntry{}
	}
	return s.read(id).treeEntries(len(id) / 2)
}

func (s *objectStore) treeOfCommit(id string) map[string]treeEntry {
	if isObjectID(id) {
		for _, tree := range s.read(id).links("tree") {
			return s.tree(tree)
		}
	}
	return map[string]treeEntry{}
}

// indexComparison finds what the sandbox wrote in a working tree, and did not add to the index.
type indexComparison struct {
	tree    location
	index   staging
	tracked map[string]bool // the directories that the index has files in
	seen    map[string]bool // the entries that were found
	changed []string
	omitted omissions
}

// unstaged returns the paths in a checkout's working tree that differ from its index, or that git neither tracks
// nor ignores. The repositories within it are checkouts of their own. It also returns the ignored outputs.
func (c *checkout) unstaged(index staging, globalRules string) ([]string, map[string]ignoredOutput) {
	h := &indexComparison{tree: c.tree, index: index, tracked: index.directories(), seen: map[string]bool{}}
	h.omitted.outputs = map[string]ignoredOutput{}
	exclude, _ := c.common.file("info/exclude").text(maxRules) // without a rule, more is named
	h.visit(c.tree, "", ignoring{rules: gitfiles.Patterns().Push("", globalRules).Push("", exclude)})
	if dotGit := c.tree.file(".git"); dotGit != nil && dotGit.layer == c.tree.upper { // so all of the tree is written
		for name, entry := range index.entries {
			if !h.seen[name] && !entry.SkipWorktree && entry.Mode != modeGitlink {
				h.changed = append(h.changed, name)
			}
		}
	}
	slices.Sort(h.changed)
	return h.changed, h.omitted.outputs
}

func (h *indexComparison) visit(at location, dir string, ignore ignoring) {
	rules, _ := at.file(".gitignore").text(maxRules - ignore.size)
	ignore.rules, ignore.size = ignore.rules.Push(dir, rules), ignore.size+int64(len(rules))
	for name, n := range at.written() {
		file := path.Join(dir, name)
		entry, tracked := h.index.entries[file]
		inner := ignore.of(file, n.isDir())
		switch {
		case name == ".git":
		case n.isDir() && len(file) < unix.PathMax:
			below := location{overlay: at.overlay, now: at.enter(at.now, n)}
			if inner.all && !h.tracked[file] && !tracked {
				below.eachWritten("", func(_ string, n *node) {
					if n.isFile() {
						h.omitted.addIgnored(file, n)
					}
				})
			} else if below.file(".git") == nil {
				h.visit(below, file, inner)
			}
		case tracked:
			h.seen[file] = true
			if entry.Stage != 0 || entry.IntentToAdd || !h.index.holds(entry, n) || uint32(gitMode(n)) != entry.Mode {
				h.changed = append(h.changed, file)
			}
		case (n.isFile() || n.isDir()) && !inner.all:
			h.changed = append(h.changed, file)
		case n.isFile():
			h.omitted.addIgnored(file, n)
		}
	}
}
