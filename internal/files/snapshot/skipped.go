package snapshot

import (
	"bytes"
	"io"
	"os"
	"path"
	"slices"

	"sbxd/internal/files/cache"
	"sbxd/internal/files/gitfiles"
	"sbxd/internal/sys/subpath"
)

// skippedFiles has the tracked files and trees that are hidden, by their paths in each repository. git inside would take
// them for deleted, so the copy of its index marks them skip-worktree.
type skippedFiles map[gitfiles.Repository][]string

func (l *lister) skip(r gitfiles.Repository, file string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.skipped == nil {
		l.skipped = skippedFiles{}
	}
	l.skipped[r] = append(l.skipped[r], relative(r.Root, path.Join(l.path, file)))
}

// indexEdit is what changes in the copy of one index.
type indexEdit struct {
	skipped []string // sorted
	sha256  bool
}

// filterIndexes gives a filter to the indexes in the listing of source, and returns what that has to do.
func (s skippedFiles) filterIndexes(source string, items listing) map[string]indexEdit {
	edits := map[string]indexEdit{}
	for r, files := range s {
		index := relative(source, r.Dir+"/index")
		if it, listed := items[index]; listed && it.Mode.IsRegular() {
			slices.Sort(files)
			it.Filter, it.Added = withHiddenSkipped, cache.Key(files...)
			items[index], edits[index] = it, indexEdit{files, r.SHA256()}
		}
	}
	return edits
}

// apply returns the changed index. One that is damaged or sparse stays as it is.
func (e indexEdit) apply(source int, index string, from *os.File) io.Reader {
	text := gitfiles.ReadAll(from)
	entries, err := gitfiles.ReadIndex(func(name string) (string, error) {
		if name == path.Base(index) {
			return text, nil
		}
		return readBelow(source, path.Join(subpath.Parent(index), name)), nil
	}, e.sha256)
	if err != nil || slices.ContainsFunc(entries, gitfiles.IndexEntry.IsSparseDir) {
		return bytes.NewReader([]byte(text))
	}
	for i := range entries {
		entry := &entries[i]
		for file := entry.Path; file != "" && entry.Stage == 0 && !entry.SkipWorktree; file = subpath.Parent(file) {
			_, entry.SkipWorktree = slices.BinarySearch(e.skipped, file)
		}
	}
	return bytes.NewReader(gitfiles.EncodeIndex(entries, e.sha256))
}
