package workspace

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// A bundle is a list of refs and a pack. The objects that the sandbox made are exactly those in the upper layer,
// so they are packed as they are, and nothing of the repository is interpreted. The user's git checks them when it fetches.

// These hold the commits that the sandbox made on no branch, and its latest stash.
const detachedBranch, stashBranch = "refs/heads/detached-head", "refs/heads/stashed"

var (
	refName   = regexp.MustCompile(`^refs/(heads|tags)/[^\x00-\x20\x7f~^:?*\[\\]+$`)
	packEntry = regexp.MustCompile(`^[\w-]+\.pack$`)
)

func isObjectID(text string) bool {
	return (len(text) == 40 || len(text) == 64) && strings.Trim(text, "0123456789abcdef") == ""
}

// repository is the git directories in some layers, before or after.
type repository struct {
	layers
	dir, common directory
}

func (w *Workspace) repository(l layers, top directory) repository {
	dir, _ := l.walk(top, string(w.Git.Dir))
	common, _ := l.walk(top, string(w.Git.Common))
	return repository{l, dir, common}
}

func (r repository) read(d directory, file string) string {
	_, n := r.walk(d, file)
	return strings.TrimSpace(n.text())
}

// refs returns the branches and tags, and the commit that HEAD is at.
func (r repository) refs() (refs map[string]string, head string) {
	refs = map[string]string{}
	for line := range strings.Lines(r.read(r.common, "packed-refs")) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		refs[name] = id
	}
	var collect func(d directory, prefix string)
	collect = func(d directory, prefix string) {
		entries, _ := r.entries(d, false) // what cannot be read is no ref
		for name, n := range entries {
			const longest = 1024
			if name = path.Join(prefix, name); n.isDir() && len(name) < longest {
				collect(r.enter(d, n), name)
			} else if n.isFile() {
				refs[name] = strings.TrimSpace(n.text())
			}
		}
	}
	loose, _ := r.walk(r.common, "refs")
	collect(loose, "refs")
	if stash, ok := refs["refs/stash"]; ok {
		refs[stashBranch] = stash
	}
	head = r.read(r.dir, "HEAD")
	if branch, ok := strings.CutPrefix(head, "ref: "); ok {
		head = refs[branch]
	} else {
		refs[detachedBranch] = head
	}
	maps.DeleteFunc(refs, func(name, id string) bool {
		return !refName.MatchString(name) || !isObjectID(id) || strings.HasSuffix(name, ".lock") || strings.Contains(name, "..")
	})
	return refs, head
}

var madeCommit = regexp.MustCompile(`\t(commit|merge|rebase|cherry-pick|revert|am|WIP on|On )`)

// hasNewCommits reports whether the logs of a git directory, or of a submodule in it, tell of commits that the sandbox made.
func (l layers) hasNewCommits(was, now directory, depth int) bool {
	made := func(d directory) (n int) {
		for _, log := range []string{"logs/HEAD", "logs/refs/stash"} {
			_, file := l.walk(d, log)
			n += len(madeCommit.FindAllStringIndex(file.text(), -1))
		}
		return n
	}
	return now.hasUpper && (made(now) > made(was) || l.modulesHaveNewCommits(was, now, depth))
}

func (l layers) modulesHaveNewCommits(was, now directory, depth int) bool {
	const deepest = 16
	written, _ := l.entries(directory{upper: now.upper, hasUpper: now.hasUpper}, false) // what cannot be read holds none
	for name, n := range written {
		// Below "modules", a submodule's path leads to its git directory.
		if _, isGitDir := l.walk(now, "HEAD"); n.isDir() && depth < deepest && (isGitDir == nil || name == "modules") {
			if before, _ := l.walk(was, name); l.hasNewCommits(before, l.enter(now, n), depth+1) {
				return true
			}
		}
	}
	return false
}

// newObjects returns the files of the objects that the sandbox wrote.
func (r repository) newObjects(oldPacks []string) (loose, packs []*node, err error) {
	objects, _ := r.walk(r.common, "objects")
	objects.hasLower = false
	dirs, err := r.entries(objects, false)
	for dir, n := range dirs {
		inner := r.enter(objects, n)
		inner.hasLower = false
		files, listErr := r.entries(inner, false)
		err = errors.Join(err, listErr)
		for name, file := range files {
			switch {
			case !file.Mode().IsRegular():
			case dir == "pack" && packEntry.MatchString(name) && !slices.Contains(oldPacks, name):
				packs = append(packs, file)
			case isObjectID(dir + name):
				loose = append(loose, file)
			}
		}
	}
	return loose, packs, err
}

// writeBundle returns the refs that it wrote. With none, it has written nothing.
func (w *Workspace) writeBundle(l layers, out io.Writer) ([]string, error) {
	now := w.repository(l, topDirectory)
	if _, table := l.walk(now.common, "reftable"); table != nil && table.layer == l.upper {
		return nil, errors.New("its commits cannot be bundled, because the repository keeps its refs in a reftable")
	}
	before, start := w.repository(l, directory{hasLower: true}).refs()
	refs, _ := now.refs()
	known := slices.Collect(maps.Values(before))
	maps.DeleteFunc(refs, func(_, id string) bool { return slices.Contains(known, id) })
	loose, packs, err := now.newObjects(w.Git.Packs)
	if err != nil || len(refs) == 0 || len(loose)+len(packs) == 0 {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(refs))
	sum := newHash(len(refs[names[0]]) == 64)
	if sum.Size() == 32 {
		fmt.Fprint(out, "# v3 git bundle\n@object-format=sha256\n")
	} else {
		fmt.Fprint(out, "# v2 git bundle\n")
	}
	if isObjectID(start) {
		fmt.Fprintf(out, "-%s where the sandbox started\n", start)
	}
	for _, name := range names {
		fmt.Fprintln(out, refs[name], name)
	}
	fmt.Fprintln(out)
	if err := writePack(io.MultiWriter(out, sum), loose, packs, sum.Size()); err != nil {
		return nil, fmt.Errorf("bundle its commits: %w", err)
	}
	_, err = out.Write(sum.Sum(nil))
	return names, err
}

type packHeader struct {
	Magic            [4]byte
	Version, Objects uint32
}

// writePack joins packs end to end, which keeps their deltas valid: those point back by a distance.
func writePack(out io.Writer, loose, packs []*node, sumSize int) error {
	for _, objects := range [][]*node{loose, packs} { // so that the same commits give the same bundle
		slices.SortFunc(objects, func(a, b *node) int { return strings.Compare(a.path, b.path) })
	}
	header := packHeader{[4]byte([]byte("PACK")), 2, uint32(len(loose))}
	var bodies []io.Reader
	for _, pack := range packs {
		content, err := pack.open()
		if err != nil {
			return err
		}
		defer content.Close()
		var theirs packHeader
		if err := binary.Read(content, binary.BigEndian, &theirs); err != nil || theirs.Magic != header.Magic || pack.Size() > 16*maxFile {
			return fmt.Errorf("%q is not a pack", pack.path)
		}
		header.Objects += theirs.Objects
		bodies = append(bodies, io.LimitReader(content, pack.Size()-int64(binary.Size(theirs)+sumSize)))
	}
	if err := binary.Write(out, binary.BigEndian, header); err != nil {
		return err
	}
	if _, err := io.Copy(out, io.MultiReader(bodies...)); err != nil {
		return err
	}
	deflated := zlib.NewWriter(out)
	for _, object := range loose {
		if err := packLoose(out, deflated, object); err != nil {
			return fmt.Errorf("%q: %w", object.path, err)
		}
	}
	return nil
}

func packLoose(out io.Writer, deflated *zlib.Writer, object *node) error {
	content, err := object.open()
	if err != nil {
		return err
	}
	defer content.Close()
	inflated, err := zlib.NewReader(content)
	if err != nil {
		return err
	}
	r := bufio.NewReader(inflated)
	header, _ := r.ReadSlice(0) // a failure leaves it unparsable
	var name string
	var size int64
	_, err = fmt.Sscanf(string(header), "%s %d\x00", &name, &size)
	kind := map[string]byte{"commit": 1, "tree": 2, "blob": 3, "tag": 4}[name]
	if err != nil || kind == 0 || size < 0 || size > 4*maxFile {
		return errors.New("not a git object")
	}
	entry := []byte{kind<<4 | byte(size&0x0f)}
	if size>>4 > 0 {
		entry = binary.AppendUvarint([]byte{entry[0] | 0x80}, uint64(size>>4))
	}
	if _, err := out.Write(entry); err != nil {
		return err
	}
	deflated.Reset(out)
	_, err = io.CopyN(deflated, r, size)
	return errors.Join(err, deflated.Close())
}
