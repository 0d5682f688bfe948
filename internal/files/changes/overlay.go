package changes

import (
	"cmp"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/subpath"
)

// attributes are what overlayfs records on a directory.
type attributes struct {
	Opaque   bool   // it hides the directory below it
	Redirect string // it was renamed, and this is where its lower part is
}

type attributeReader func(dir *os.File) (attributes, error)

// overlay reads an overlay that is not mounted.
type overlay struct {
	upper, base *layer
	live        *layer // the project on the host. What the caller cannot read there counts as absent.

	// links has what the sandbox saw below the baseline, but for the liveTrees. Without it, it saw the live project there.
	links     *layer
	liveTrees []api.Bytes

	// synced lies on top of the baseline where that stands for the user's files, and is no part of what the sandbox sees.
	synced     *layer
	syncedRefs *syncedRefs

	readAttributes attributeReader
	known          map[inode]attributes
	sealedDirs     map[string]bool // the answers of sealed, for directories of the baseline
}

func newOverlay(upper, base, live *os.File, read attributeReader) *overlay {
	return &overlay{
		upper: &layer{root: upper}, base: &layer{root: base}, live: &layer{root: live}, links: &layer{}, synced: &layer{},
		readAttributes: read, known: map[inode]attributes{}, sealedDirs: map[string]bool{},
	}
}

// err returns the first failure to read the workspace's own layers.
func (o *overlay) err() error { return cmp.Or(o.upper.err, o.base.err, o.synced.err) }

// directory is a directory as the sandbox saw it.
type directory struct {
	upper, lower       string // its paths in the layers
	hasUpper, hasLower bool
	synced             bool // it is the user's, as of the last sync
}

// The top directory as it is now, and as it was at the start or at the last sync.
var topNow, topAtStart = directory{hasUpper: true, hasLower: true}, directory{hasLower: true, synced: true}

// attributesOf asks once for each directory, because that is a call to another process.
func (o *overlay) attributesOf(n *node) attributes {
	a, ok := o.known[n.inode]
	if ok {
		return a
	}
	dir, err := n.layer.open(n.path(), unix.O_RDONLY|unix.O_DIRECTORY)
	if err == nil {
		defer dir.Close()
		a, err = o.readAttributes(dir)
	}
	n.layer.note(n.path(), err)
	o.known[n.inode] = a
	return a
}

// entries lists d. Whiteouts are listed too, as nodes that are neither files nor directories.
func (o *overlay) entries(d directory, withLive bool) map[string]*node {
	nodes := map[string]*node{}
	if d.hasUpper {
		o.upper.list(d.upper, nodes)
	}
	if d.hasLower {
		o.base.list(d.lower, nodes)
		if d.synced {
			maps.Copy(nodes, o.syncedEntries(d.lower))
			maps.DeleteFunc(nodes, func(_ string, n *node) bool { return n.isSyncedWhiteout(o) })
		}
		if withLive && !o.sealed(d.lower) {
			o.links.list(d.lower, nodes)
			if o.showsLive(d.lower) {
				o.live.list(d.lower, nodes)
			}
		}
	}
	return nodes
}

// showsLive reports whether the sandbox saw the live project in dir, which it did in a live tree and on the way to one.
func (o *overlay) showsLive(dir string) bool {
	isIn := func(inner, outer string) bool { return outer == "" || strings.HasPrefix(inner+"/", outer+"/") }
	return o.links.root == nil || slices.ContainsFunc(o.liveTrees, func(tree api.Bytes) bool {
		return isIn(dir, string(tree)) || isIn(string(tree), dir)
	})
}

// belowBaseline finds a file that the baseline leaves out, where the sandbox saw it.
func (o *overlay) belowBaseline(file string) *node {
	n := o.links.find(file)
	if n == nil && o.showsLive(subpath.Parent(file)) {
		return o.live.find(file)
	}
	return n
}

// onHost finds a file of the project as it is now.
func (o *overlay) onHost(file string) *node { return o.live.find(file) }

// sealed reports whether the baseline has all of dir, so that the sandbox sees nothing of the live project there.
func (o *overlay) sealed(dir string) bool {
	sealed, known := o.sealedDirs[dir]
	if known || dir == "" {
		return sealed
	}
	sealed = o.sealed(subpath.Parent(dir))
	if n := o.base.find(dir); n.isDir() {
		sealed = sealed || o.attributesOf(n).Opaque
		o.sealedDirs[dir] = sealed
	}
	return sealed
}

// lookup finds one name in d, in the upper layer or the baseline.
func (o *overlay) lookup(d directory, name string) (n *node) {
	if d.hasUpper {
		n = o.upper.find(join(d.upper, name))
	}
	if d.hasLower && d.synced {
		n = o.synced.find(join(d.lower, name))
		if n.isSyncedWhiteout(o) {
			return nil
		}
	}
	if n == nil && d.hasLower {
		return o.base.find(join(d.lower, name))
	}
	return n
}

// enter returns the directory n in d.
func (o *overlay) enter(d directory, n *node) directory {
	if !n.isDir() {
		return directory{}
	}
	if n.layer != o.upper {
		return directory{lower: n.path(), hasLower: true, synced: d.synced}
	}
	inner := directory{upper: n.path(), hasUpper: true, lower: join(d.lower, n.name), hasLower: d.hasLower}
	a := o.attributesOf(n)
	if fromTop, ok := strings.CutPrefix(a.Redirect, "/"); ok {
		inner.lower, inner.hasLower = fromTop, true
	} else if a.Redirect != "" {
		inner.lower = path.Join(d.lower, a.Redirect)
	}
	if under := o.base.find(inner.lower); a.Opaque || under != nil && !under.isDir() {
		inner.hasLower = false
	}
	return inner
}

// walk follows a path from d. It returns what is there, and that as a directory.
func (o *overlay) walk(d directory, file string) (directory, *node) {
	var n *node
	for name := range strings.SplitSeq(file, "/") {
		if name != "" {
			n = o.lookup(d, name)
			d = o.enter(d, n)
		}
	}
	return d, n
}
