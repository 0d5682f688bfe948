package changes

import (
	"errors"
	"maps"
	"path"
	"strings"

	"sbxd/internal/files/workspace"
	"sbxd/internal/sys/lazy"
)

// These hold the commits that the sandbox made on no branch, and its latest stash.
const detachedBranch, stashBranch = "refs/heads/detached-head", "refs/heads/stashed"

const (
	maxRefName    = 1024
	maxRef        = 2 * maxRefName // the file holds an object id, or the name of another ref
	maxPackedRefs = 64 << 20
	maxLog        = 64 << 20
)

var refName = lazy.Regexp(`^refs/(heads|tags)/[^\x00-\x20\x7f~^:?*\[\\]+$`)

func isObjectID(text string) bool {
	return (len(text) == 40 || len(text) == 64) && strings.Trim(text, "0123456789abcdef") == ""
}

// repository is the git directories in an overlay, as they were at the start or as they are now.
type repository struct {
	*overlay
	dir, common directory
}

func openRepository(o *overlay, record *workspace.Workspace, top directory) repository {
	dir, _ := o.walk(top, string(record.Git.Dir))
	common, _ := o.walk(top, string(record.Git.Common))
	return repository{o, dir, common}
}

// readRef returns "" for a file that is too large to be a ref.
func readRef(n *node) string {
	text, _ := n.text(maxRef)
	return strings.TrimSpace(text)
}

// refs returns the refs that the first release bundled, and the commit that HEAD is at.
// With an error, those in packed-refs are missing.
func (r repository) refs() (refs map[string]string, head string, err error) {
	packed, ok := r.lookup(r.common, "packed-refs").text(maxPackedRefs)
	if !ok {
		err = errors.New("git's packed-refs is too large or damaged, so the branches and tags in it are not bundled")
	}
	refs = map[string]string{}
	for line := range strings.Lines(packed) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if isObjectID(id) && len(name) <= maxRefName {
			refs[name] = id
		}
	}
	loose, _ := r.walk(r.common, "refs")
	r.addLooseRefs(refs, loose, "refs")
	if stash, ok := refs["refs/stash"]; ok {
		refs[stashBranch] = stash
	}
	head = readRef(r.lookup(r.dir, "HEAD"))
	if branch, ok := strings.CutPrefix(head, "ref: "); ok {
		head = refs[branch]
	} else if isObjectID(head) {
		refs[detachedBranch] = head
	}
	maps.DeleteFunc(refs, func(name, _ string) bool {
		return !refName().MatchString(name) || strings.HasSuffix(name, ".lock") || strings.Contains(name, "..")
	})
	return refs, head, err
}

// addLooseRefs adds the refs below d. A file there hides the packed ref of the same name, whatever it holds.
func (r repository) addLooseRefs(refs map[string]string, d directory, prefix string) {
	for entry, n := range r.entries(d, false) {
		name := path.Join(prefix, entry)
		if n.isDir() && len(name) < maxRefName {
			r.addLooseRefs(refs, r.enter(d, n), name)
		} else if id := readRef(n); isObjectID(id) {
			refs[name] = id
		} else if n.isFile() {
			delete(refs, name)
		}
	}
}
