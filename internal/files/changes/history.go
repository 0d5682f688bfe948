package changes

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"sbxd/internal/sys/lazy"
)

// newHistory is what the sandbox added to the history of one repository.
type newHistory struct {
	tips  map[string]string // their ids, by the names that they get in a bundle
	bases []string          // the older commits that they build on, sorted
	err   error             // why some tips may be missing
}

// onlyMoved matches the reflog messages of commands that set a ref to a commit without making that commit.
var onlyMoved = lazy.Regexp(`(?i)^(checkout:|reset:|branch:|remote:|update by push)|^[^:]*\((start|finish|abort)\):`)

// received matches those of commands that got the commit from another repository.
var received = lazy.Regexp(`(?i)^(clone:|fetch)|^pull.*: (fast-forward|forced-update|storing \w+)$`)

// provenance is what a repository's files tell of where its commits came from.
type provenance struct {
	written *objectStore
	// Ids that the repository had at the start, that a command made, that came from a remote, and that a ref was moved to.
	atStart, made, received, visited map[string]bool
}

// isNew reports whether the sandbox wrote an object that the repository did not name at the start.
func (p *provenance) isNew(id string) bool { return !p.atStart[id] && p.written.mayHave(id) }

// isOwn reports whether a new object may exist nowhere else. git stores what it makes as a loose object, so a packed
// commit that a ref was only moved to is one that was cloned or repacked.
func (p *provenance) isOwn(id string) bool {
	return p.isNew(id) && (p.made[id] || !p.received[id] && (!p.visited[id] || p.written.loose(id) != nil))
}

// noteStart returns the refs at the start.
func (p *provenance) noteStart(c *checkout) map[string]string {
	was := c.atStart()
	refs, _ := was.allRefs() // without some, more count as new
	log, _ := was.reflogs()
	head, _ := was.head(refs)
	p.atStart[head] = true
	for _, id := range refs {
		p.atStart[id] = true
	}
	if was.hasSyncedRefs() {
		p.noteSynced()
	}
	for _, entry := range log {
		// A commit that only a reflog named is not safe to build on, since git drops those in time.
		p.visited[entry.id] = true
	}
	return refs
}

func (p *provenance) noteLog(log []logEntry) {
	for _, entry := range log {
		switch {
		case received().MatchString(entry.message):
			p.received[entry.id] = true
		case onlyMoved().MatchString(entry.message) || strings.HasSuffix(entry.message, ": Fast-forward"):
			p.visited[entry.id] = true
		case entry.message != "":
			p.made[entry.id] = true
		}
	}
}

func (p *provenance) noteRemotes(c *checkout, refs map[string]string) {
	for name, id := range refs {
		if strings.HasPrefix(name, "refs/remotes/") {
			p.received[id] = true
		}
	}
	lists, _ := c.dir.file("FETCH_HEAD").text(maxPackedRefs)
	// A clone packs the refs that it got, and no branch. Every later command that packs refs packs the branches too.
	packed, _ := c.common.file("packed-refs").text(maxPackedRefs)
	if strings.Contains(packed, " refs/remotes/") && !strings.Contains(packed, " refs/heads/") {
		lists += "\n" + packed
	}
	for line := range strings.Lines(lists) {
		if end := strings.IndexAny(line, " \t"); end > 0 {
			p.received[line[:end]] = true
		}
	}
}

// findHistory returns the new history of a repository. The checkouts are the repository's own and then its worktrees.
func findHistory(checkouts []*checkout, written *objectStore) newHistory {
	p := &provenance{written, map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}}
	h := newHistory{tips: map[string]string{}}
	own := checkouts[0]
	shared, err := own.now().allRefs()
	h.err = err
	before := p.noteStart(own)
	p.noteRemotes(own, shared)
	logged := map[string]bool{}
	others := map[string]string{} // tips that are neither branches nor tags
	for _, c := range checkouts {
		log, ok := c.newLogEntries()
		if !ok {
			h.err = cmp.Or(h.err, errors.New("one of git's reflogs is too large or damaged"))
		}
		p.noteLog(log)
		for _, entry := range log {
			logged[entry.id] = true
		}
		name := detachedBranch
		if c != own {
			name = "refs/heads/worktree-" + unsafeInRef().ReplaceAllString(c.name, "-")
			started, _ := c.atStart().head(nil)
			p.atStart[started] = true
			private, _ := c.private().now().allRefs()
			for ref, id := range private {
				others[name+"-"+strings.TrimPrefix(ref, "refs/")] = id
			}
		}
		if id, branch := c.now().head(nil); branch == "" && id != "" {
			others[name] = id
		}
	}
	// The user expects every branch and tag of the project that has moved, also one that was pushed or pulled.
	// A new branch that is only one more name for the commit of another ref, as after `git checkout -b`, is no work.
	wanted := func(name, id string) bool {
		isBranch := strings.HasPrefix(name, "refs/heads/")
		isAlias := isBranch && before[name] == "" && p.atStart[id]
		moved := id != before[name] && !isAlias
		if own.kind == projectCheckout {
			return moved
		}
		// In another repository that the user has, a ref that was set to an old commit is work too, unless it was pulled.
		return p.isOwn(id) || moved && len(before) > 0 && !p.isNew(id) && (!isBranch || !p.received[id])
	}
	for name, id := range shared {
		switch {
		case strings.HasPrefix(name, "refs/heads/") || strings.HasPrefix(name, "refs/tags/"):
			if wanted(name, id) {
				h.tips[name] = id
			}
		case name != "refs/stash" && !strings.HasPrefix(name, "refs/remotes/"):
			others["refs/heads/other-"+strings.TrimPrefix(name, "refs/")] = id
		}
	}
	for _, id := range own.atStart().stashes(nil) {
		p.atStart[id] = true
	}
	for n, id := range own.now().stashes(shared) {
		others[strings.TrimSuffix(fmt.Sprint(stashBranch, "-", n), "-0")] = id
	}
	maps.DeleteFunc(others, func(_, id string) bool { return !p.isOwn(id) })
	maps.DeleteFunc(logged, func(id string, _ bool) bool { return !p.isOwn(id) })

	walk := ancestry{provenance: p, reached: map[string]bool{}, bases: map[string]bool{}}
	shallow, _ := own.common.file("shallow").text(maxPackedRefs)
	walk.shallow = map[string]bool{}
	for id := range strings.FieldsSeq(shallow) {
		walk.shallow[id] = true
	}
	walk.from(slices.AppendSeq(slices.Collect(maps.Values(h.tips)), maps.Values(others)))
	for id := range logged {
		if !walk.reached[id] {
			walk.from(walk.parents(id))
		}
	}
	for id := range logged {
		if !walk.reached[id] {
			others["refs/heads/reflog-"+id[:12]] = id
		}
	}
	h.addRenamed(others)
	h.bases = slices.Sorted(maps.Keys(walk.bases))
	return h
}

var unsafeInRef = lazy.Regexp(`[^\w-]`)

// private returns a worktree without what it shares with the others.
func (c *checkout) private() *checkout { return &checkout{dir: c.dir, common: c.dir} }

// newLogEntries returns the entries that the sandbox added to the reflogs. Those of a worktree are only its own.
func (c *checkout) newLogEntries() (entries []logEntry, ok bool) {
	if c.kind == worktreeCheckout {
		c = c.private()
	}
	if !c.dir.below("logs").now.hasUpper && !c.common.below("logs").now.hasUpper {
		return nil, true
	}
	before, _ := c.atStart().reflogs()
	old := map[logEntry]bool{}
	for _, entry := range before {
		old[entry] = true
	}
	entries, ok = c.now().reflogs()
	return slices.DeleteFunc(entries, func(entry logEntry) bool { return old[entry] }), ok
}

// addRenamed adds tips under names that clash with no branch. git cannot have both a ref and refs below that name.
func (h newHistory) addRenamed(others map[string]string) {
	const heads = "refs/heads/"
	taken := map[string]bool{} // the first parts of the branches' names
	for name := range h.tips {
		first, _, _ := strings.Cut(strings.TrimPrefix(name, heads), "/")
		taken[first] = true
	}
	for _, name := range slices.Sorted(maps.Keys(others)) {
		first, rest, nested := strings.Cut(strings.TrimPrefix(name, heads), "/")
		if nested {
			rest = "/" + rest
		}
		for taken[first] || h.tips[heads+first+rest] != "" {
			first += "_"
		}
		h.tips[heads+first+rest] = others[name]
	}
}

// ancestry is a walk through new commits, down to the older ones that they build on.
type ancestry struct {
	*provenance
	shallow, reached, bases map[string]bool
}

func (a *ancestry) parents(id string) []string {
	if a.shallow[id] {
		return nil
	}
	o := a.written.read(id)
	if o.kind == objectKinds["tag"] && !strings.Contains(string(o.data), "\ntype commit\n") {
		return nil
	}
	return o.links("parent", "object")
}

func (a *ancestry) from(pending []string) {
	for len(pending) > 0 {
		id := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if a.reached[id] {
			continue
		}
		a.reached[id] = true
		if a.isNew(id) {
			pending = append(pending, a.parents(id)...)
		} else {
			a.bases[id] = true
		}
	}
}
