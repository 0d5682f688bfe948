package changes

import (
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/lazy"
)

// disposablePath matches what belongs to the system or to a tool: temporary files by their usual names, and Go's modules.
var disposablePath = lazy.Regexp(`^/(bin|boot|etc|lib\w*|opt|run|sbin|usr|var)$|/go/(pkg|bin)$|` +
	`^/tmp/(tmp\.\w{10}|tmp\w{8}|(go-build|go-link-|hsperfdata_|pytest-of-|pip-|npm-|yarn--|ssh-|sbxd-)[^/]*|` +
	`(claude|tmux|tsx|v8-compile-cache)-\d+|claude-\w+-cwd|node-compile-cache|jest(_\w+)?)$`)

// outsideSearch finds a person's files outside the project of a lasting sandbox.
type outsideSearch struct {
	*inventory
	places  []string        // the directories to look in
	skipped map[string]bool // what sbxd has put there, and what other pieces stand for
}

// addOutside adds what was written in the home, in /tmp and beside the project. Like ignored output, it is in no patch,
// but `sbxd rm` names it.
func (v *inventory) addOutside(checkouts []*checkout) {
	root := v.record.Root
	if !v.record.Lasting || root == nil {
		return
	}
	s := &outsideSearch{inventory: v, places: []string{string(root.Home), "/tmp"}, skipped: map[string]bool{}}
	if v.project.path != "" {
		s.places = append(s.places, path.Dir(v.project.path))
	}
	for _, share := range root.Shares {
		s.skipped[string(share)] = true
	}
	for file := range v.record.RootFiles() {
		s.skipped[file] = true
	}
	for _, c := range checkouts {
		s.skipped[c.tree.path], s.skipped[c.dir.path] = true, true
	}
	slices.Sort(s.places)
	for _, place := range slices.Compact(s.places) {
		if !s.skipped[place] {
			s.addEntries(v.resolve(place))
		}
	}
}

// addEntries adds a piece for each entry of dir that holds such files, but none that holds one of the places.
func (s *outsideSearch) addEntries(dir location) {
	written := dir.written()
	for _, name := range slices.Sorted(maps.Keys(written)) {
		file := path.Join(dir.path, name)
		switch {
		case slices.Contains(s.places, file):
		case slices.ContainsFunc(s.places, func(place string) bool { return within(file, place) }):
			if !s.skipped[file] && !disposablePath().MatchString(file) {
				s.addEntries(dir.below(name))
			}
		case !strings.HasPrefix(name, "."):
			if found := s.measure(dir, written[name]); found.files > 0 {
				p := s.addCopyOnly(api.OutsideFiles, file, count(found.files, "file")+" outside the project")
				p.Keeps, p.Size = false, found.size
			}
		}
	}
}

// measure counts the files at or below an entry of dir. An empty one may be a mount point, and is no loss.
func (s *outsideSearch) measure(dir location, n *node) (found ignoredOutput) {
	file := path.Join(dir.path, n.name)
	switch {
	case s.skipped[file] || disposablePath().MatchString(file) || cacheName().MatchString(n.name):
	case n.isRegular() && n.size > 0:
		found.files, found.size = 1, n.size
	case n.isDir() && len(file) < unix.PathMax:
		inner := dir.below(n.name)
		written := inner.written()
		if written["CACHEDIR.TAG"] != nil || written["pyvenv.cfg"] != nil {
			break
		}
		for _, entry := range written {
			below := s.measure(inner, entry)
			found.files, found.size = found.files+below.files, found.size+below.size
		}
	}
	return found
}
