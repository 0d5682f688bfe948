package changes

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"sbxd/internal/sys/lazy"
)

// invalidRef matches the names that git-check-ref-format(1) refuses.
var invalidRef = lazy.Regexp(`[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|/\.|//|\.lock(/|$)|[./]$`)

var errReftable = errors.New("the repository keeps its refs in a reftable")

// allRefs returns the refs of every namespace that are not symbolic, with those that are private to the worktree.
// With an error, some are missing.
func (r repository) allRefs() (refs map[string]string, err error) {
	packed, ok := r.lookup(r.common, "packed-refs").text(maxPackedRefs)
	if !ok {
		err = errors.New("git's packed-refs is too large or damaged")
	}
	if r.lookup(r.common, "reftable").isDir() {
		err = errReftable
	}
	refs = map[string]string{}
	for line := range strings.Lines(packed) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), " ")
		if isObjectID(id) && len(name) <= maxRefName {
			refs[name] = id
		}
	}
	for _, d := range slices.Compact([]directory{r.common, r.dir}) {
		loose, _ := r.walk(d, "refs")
		r.addLooseRefs(refs, loose, "refs")
	}
	if r.hasSyncedRefs() {
		r.syncedRefs.replace(refs)
	}
	maps.DeleteFunc(refs, func(name, _ string) bool {
		return !strings.HasPrefix(name, "refs/") || invalidRef().MatchString(name)
	})
	return refs, err
}

// head returns the commit that HEAD is at, or "" if there is none yet, and its branch, or "" if it is detached.
func (r repository) head(refs map[string]string) (id, branch string) {
	if r.hasSyncedRefs() && r.dir.lower == r.syncedRefs.dir {
		return r.syncedRefs.Head, r.syncedRefs.Branch
	}
	head := readRef(r.lookup(r.dir, "HEAD"))
	if branch, ok := strings.CutPrefix(head, "ref: "); ok {
		return refs[branch], branch
	} else if isObjectID(head) {
		return head, ""
	}
	return "", ""
}

// logEntry is a line of a reflog.
type logEntry struct {
	id      string // that the ref was set to
	message string
}

// readLog returns a reflog, oldest entry first. It is not ok if the file cannot be read.
func readLog(file *node) (entries []logEntry, ok bool) {
	text, ok := file.text(maxLog)
	for line := range strings.Lines(text) {
		fields, message, _ := strings.Cut(strings.TrimSpace(line), "\t")
		_, fields, _ = strings.Cut(fields, " ")
		id, _, _ := strings.Cut(fields, " ")
		if isObjectID(id) && strings.Trim(id, "0") != "" {
			entries = append(entries, logEntry{id, message})
		}
	}
	return entries, ok
}

// stashes returns the commits of the stash, so that element n is stash@{n}.
func (r repository) stashes(refs map[string]string) (ids []string) {
	_, file := r.walk(r.common, "logs/refs/stash")
	entries, _ := readLog(file) // reflogs reports the failure
	for _, entry := range slices.Backward(entries) {
		ids = append(ids, entry.id)
	}
	if latest, ok := refs["refs/stash"]; ok && (ids == nil || ids[0] != latest) {
		ids = slices.Insert(ids, 0, latest)
	}
	return ids
}

// reflogs returns the entries of all reflogs: that of the worktree's HEAD, and those of the refs. It is not ok if one
// cannot be read.
func (r repository) reflogs() (entries []logEntry, ok bool) {
	ok = true
	var add func(d directory, n *node, length int)
	add = func(d directory, n *node, length int) {
		if !n.isDir() {
			log, read := readLog(n)
			entries, ok = append(entries, log...), ok && read
			return
		}
		d = r.enter(d, n)
		files := r.entries(d, false)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			if length < maxRefName {
				add(d, files[name], length+len(name)+1)
			}
		}
	}
	logs, _ := r.walk(r.dir, "logs")
	add(logs, r.lookup(logs, "HEAD"), 0)
	for _, d := range slices.Compact([]directory{r.common, r.dir}) {
		logs, _ := r.walk(d, "logs")
		add(logs, r.lookup(logs, "refs"), 0)
	}
	return entries, ok
}
