package snapshot

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"sbxd/internal/files/gitfiles"
	"sbxd/internal/sys/subpath"
	"sbxd/runtime"
)

// The layer of links lies below the baseline, and has all that the baseline leaves out: ignored files and git's objects.
// A file is a hard link if possible, and otherwise a copy. A link is the caller's own file, so nothing here writes to a
// file that exists, or changes its owner, mode or times.
//
// This file decides what the layer is to hold, and linkplan.go makes the changes.

const (
	// fileCost is what a copy counts as beyond its content, since many small files take long too.
	fileCost = 8 << 10
	// mostLive bounds the list of live trees. With more, all of the source is left live.
	mostLive = 1000
	// mostRetries is how often the layer is made again because the source changed meanwhile.
	mostRetries = 3
)

// errAbandoned means that there can be no layer of links.
var errAbandoned = errors.New("the source has to stay live")

// mirror brings a layer of links up to date.
type mirror struct {
	linksRequest
	source, layer int
	device        uint64 // of the source
	inGit         bool   // the source is a git directory
	canLink       bool
	baseline      listing
	hide          *gitfiles.Ignore
	omit          map[string]bool // hidden paths and mount points
	mapped        runtime.Owner   // only this owner's files are linked, since the sandbox could not change another's
	link          func([]linkBatch) (linkResult, error)

	copies     listing         // the files of the layer that are not links, with the versions that they were made from
	unlinkable map[string]bool // the kernel has refused to link these
	newLinks   atomic.Int64
	unsettled  atomic.Bool // something went or was refused during this pass
	mu         sync.Mutex  // guards copies while the plans are carried out
}

// tree is a file or directory that the baseline leaves out. It is in the layer as a whole, or else stays live.
type tree struct {
	path   string
	inGit  bool
	cost   atomic.Int64 // of its copies
	failed atomic.Bool  // it cannot be read to its end
	live   bool
}

// plan holds the changes to one directory of the layer.
type plan struct {
	dir      string
	tree     *tree // nil if the baseline has the directory too
	inGit    bool
	exists   bool
	mode     uint32
	modified unix.Timespec
	outdated bool // its mode or time has to be set

	remove       []string
	below        []*plan
	links        []entry
	copies, kept []entry
	trees        []*tree // that begin here
}

type entry struct {
	name string
	tree *tree
	item item // of a copy
}

// update makes the layer, and makes it again if the source was changed meanwhile.
func (m *mirror) update() (Links, error) {
	var st unix.Stat_t
	if err := unix.Fstat(m.source, &st); err != nil {
		return Links{}, err
	}
	m.device, m.unlinkable = st.Dev, map[string]bool{}
	m.Budget.Bytes = min(m.Budget.Bytes, m.room())
	for retries := 0; ; retries++ {
		m.unsettled.Store(false)
		m.canLink = m.canLink && retries < mostRetries // so that the last pass cannot be refused
		levels, err := m.scan()
		if err != nil {
			return Links{}, err
		}
		live := m.chooseLive(levels)
		if len(live) > mostLive {
			return Links{}, errAbandoned
		}
		if err := m.carryOut(levels); err != nil {
			return Links{}, err
		}
		if retries == mostRetries || !m.unsettled.Load() && !m.repacked(levels) {
			return describeLinks(levels, live), nil
		}
	}
}

// room returns how much the copies may take if half of the free space is to stay free.
func (m *mirror) room() int64 {
	var st unix.Statfs_t
	if unix.Fstatfs(m.layer, &st) != nil || st.Blocks == 0 {
		return m.Budget.Bytes
	}
	room := int64(st.Bavail) * st.Bsize
	for _, it := range m.copies {
		room += it.Stamp.Size
	}
	return room / 2
}

// scan compares the source with the layer, and changes neither. It returns the plans for each depth.
func (m *mirror) scan() (levels [][]*plan, err error) {
	m.newLinks.Store(0)
	for level := []*plan{{exists: true, inGit: m.inGit}}; len(level) > 0; {
		err := inParallel(len(level), func(i int) error {
			p := level[i]
			err := m.scanDirectory(p)
			if err != nil && p.tree != nil && !errors.Is(err, errAbandoned) { // a path that is too long, for example
				p.tree.failed.Store(true)
				return nil
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		levels, level = append(levels, level), nil
		for _, p := range levels[len(levels)-1] {
			level = append(level, p.below...)
		}
	}
	return levels, nil
}

func (m *mirror) isHopeless(t *tree) bool {
	return t != nil && (t.failed.Load() || t.cost.Load() > m.Budget.Bytes)
}

func (m *mirror) scanDirectory(p *plan) error {
	if m.isHopeless(p.tree) {
		return nil
	}
	from, err := readDirectory(m.source, p.dir)
	defer from.close()
	if err != nil {
		return err
	}
	if from.fd < 0 && errors.Is(unix.Fstatat(m.source, p.dir, &unix.Stat_t{}, unix.AT_SYMLINK_NOFOLLOW), unix.ENOENT) {
		m.unsettled.Store(true)
	}
	p.mode, p.modified, p.outdated = from.stat.Mode&0o777|0o700, from.stat.Mtim, true
	present := map[string]dirent{}
	if p.exists {
		to, err := readDirectory(m.layer, p.dir)
		to.close()
		if err != nil {
			return err
		}
		p.outdated = to.stat.Mode&0o777 != p.mode || to.stat.Mtim != p.modified
		present = make(map[string]dirent, len(to.entries))
		for _, e := range to.entries {
			present[e.name] = e
		}
	}
	for _, e := range from.entries {
		if m.scanEntry(p, from, e, present[e.name]) {
			delete(present, e.name)
		}
	}
	p.remove = slices.Collect(maps.Keys(present))
	if m.newLinks.Add(int64(len(p.links)+len(p.below))) > m.Budget.Links {
		return errAbandoned
	}
	return nil
}

// scanEntry adds an entry of the source to the plan. It reports whether old, which the layer has by that name, can stay.
func (m *mirror) scanEntry(p *plan, from directory, e, old dirent) (stays bool) {
	file, isDir, inGit := e.name, e.kind == unix.DT_DIR, p.inGit || e.name == ".git"
	if p.dir != "" {
		file = p.dir + "/" + e.name
	}
	t := p.tree
	copiedAbove, listed := m.baseline[file]
	switch {
	case m.omit[file], listed && (!isDir || !copiedAbove.Partial), !listed && !inGit && m.hide.Matches(file, isDir):
		return false
	case !listed && t == nil:
		t = &tree{path: file, inGit: inGit}
		p.trees = append(p.trees, t)
	}
	if isDir {
		p.below = append(p.below, &plan{dir: file, tree: t, inGit: inGit, exists: old.kind == unix.DT_DIR})
		return old.kind == unix.DT_DIR
	}
	copied, isCopy := m.copies[file]
	onStateDisk := m.SameMount && from.stat.Dev == m.device
	// A link keeps its inode's number from being used again, so a file that is linked already needs no stat.
	if onStateDisk && !isCopy && old.inode == e.inode && old.kind == e.kind {
		return true
	}
	var st unix.Stat_t
	if err := unix.Fstatat(from.fd, e.name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		if errors.Is(err, unix.ENOENT) {
			m.unsettled.Store(true)
		}
		return false
	}
	it := item{Mode: fs.FileMode(st.Mode).Perm(), Stamp: stampOf(&st)}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFLNK:
		it.Mode = fs.ModeSymlink
	default: // a socket or a pipe would lead to the host
		return false
	}
	// A link would keep a set-id program alive after the user has removed it.
	ordinary := st.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 && runtime.Owner{UID: int(st.Uid), GID: int(st.Gid)} == m.mapped
	stays = isCopy && copied == it && old.kind == e.kind
	switch {
	case stays:
		p.kept = append(p.kept, entry{e.name, t, it})
	case m.canLink && onStateDisk && ordinary && !m.unlinkable[file]:
		p.links = append(p.links, entry{name: e.name, tree: t})
		return false
	default:
		p.copies = append(p.copies, entry{e.name, t, it})
	}
	t.cost.Add(min(st.Size, st.Blocks*blockSize) + fileCost)
	return stays
}

// chooseLive spends the budget on git's objects, and then on the cheapest trees. It returns the others.
func (m *mirror) chooseLive(levels [][]*plan) (live []string) {
	var trees []*tree
	for _, p := range slices.Concat(levels...) {
		trees = append(trees, p.trees...)
	}
	rank := func(t *tree) int {
		if t.inGit {
			return 0
		}
		return 1
	}
	slices.SortFunc(trees, func(a, b *tree) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.cost.Load(), b.cost.Load()), strings.Compare(a.path, b.path))
	})
	left := m.Budget.Bytes
	for _, t := range trees {
		t.live = t.failed.Load() || t.cost.Load() > left
		if t.live {
			live = append(live, t.path)
		} else {
			left -= t.cost.Load()
		}
	}
	return live
}

func (t *tree) isLive() bool { return t != nil && t.live }

// repacked reports whether git has changed its packs since the scan, which may then have missed objects on their way.
func (m *mirror) repacked(levels [][]*plan) bool {
	return slices.ContainsFunc(slices.Concat(levels...), func(p *plan) bool {
		var st unix.Stat_t
		return p.inGit && !p.tree.isLive() && path.Base(p.dir) == "pack" &&
			unix.Fstatat(m.source, p.dir, &st, unix.AT_SYMLINK_NOFOLLOW) == nil && st.Mtim != p.modified
	})
}

// describeLinks lets the source show only in the directories that lead to a live tree.
func describeLinks(levels [][]*plan, live []string) Links {
	links, above := Links{Live: live}, map[string]bool{}
	for _, file := range live {
		for dir := file; dir != ""; {
			dir = subpath.Parent(dir)
			above[dir] = true
		}
	}
	for _, p := range slices.Concat(levels...) {
		for _, t := range p.trees {
			if !t.live {
				links.Size += t.cost.Load()
			}
		}
		switch {
		case p.dir == "" || p.tree.isLive():
		case above[p.dir]:
			links.Merged = append(links.Merged, p.dir)
		case above[subpath.Parent(p.dir)]:
			links.Opaque = append(links.Opaque, p.dir)
		}
	}
	return links
}

// makeLinks brings the layer in to up to date. The file stored lists the copies in it, from one call to the next.
func makeLinks(request copyRequest, baseline listing, from, to, stored *os.File, link func([]linkBatch) (linkResult, error)) (Links, error) {
	source, had := request.Source, loadListing(stored)
	m := &mirror{
		linksRequest: *request.Links, source: int(from.Fd()), layer: int(to.Fd()), baseline: baseline, link: link,
		hide: gitfiles.Patterns(source.Hide...), omit: map[string]bool{}, mapped: source.Owner, copies: had,
	}
	m.inGit, m.canLink = source.Kind == GitDirectory, m.SameMount
	for _, file := range slices.Concat(source.Conceal, source.Mounts) {
		m.omit[file] = true
	}
	links, err := m.update()
	switch {
	case errors.Is(err, errAbandoned):
		return Links{Abandoned: true}, nil
	case err != nil:
		return Links{}, fmt.Errorf("its ignored files into sbxd's state: %w", err)
	case maps.Equal(had, m.copies):
		return links, nil
	}
	return links, m.copies.store(stored)
}
