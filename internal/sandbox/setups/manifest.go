package setups

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"sbxd/internal/sys/lazy"
	"sbxd/runtime"
)

// manifestFile lies beside a cached layer's directories. For each path that the setup changed, it has a kind, the mode
// and owner, a space, the path and a NUL. Its version is that of the cache's keys.
const manifestFile = "manifest"

// WriteManifest completes the layer in dir.
func WriteManifest(dir string, files []runtime.SavedFile) error {
	var text []byte
	for _, f := range files {
		text = fmt.Appendf(text, "%c%o:%d:%d %s\x00", f.Kind, f.Mode, f.Owner.UID, f.Owner.GID, f.Path)
	}
	return os.WriteFile(filepath.Join(dir, manifestFile), text, 0o600)
}

// manifest says what a setup changed.
type manifest struct {
	files    map[string]change
	programs map[string]bool // the names in directories called bin or sbin
}

type change struct {
	kind       runtime.SavedKind
	attributes string
}

func parseManifest(text string) manifest {
	m := manifest{files: map[string]change{}, programs: map[string]bool{}}
	for record := range strings.SplitSeq(text, "\x00") {
		head, file, ok := strings.Cut(record, " ")
		if !ok || head == "" {
			continue
		}
		m.files[file] = change{runtime.SavedKind(head[0]), head[1:]}
		if dir, name := path.Split(file); strings.HasSuffix(dir, "/bin/") || strings.HasSuffix(dir, "/sbin/") {
			m.programs[name] = true
		}
	}
	return m
}

// disposable matches the logs and caches in which it does not matter whose file is on top.
var disposable = lazy.Regexp(`^/(var/(log|cache|tmp)|root/\.(npm|cache))(/|$)|/__pycache__(/|$)`)

// overlaps reports whether one of two layers would hide something that the other did.
func (m manifest) overlaps(other manifest) bool {
	for file, ours := range m.files {
		theirs, both := other.files[file]
		merge := ours.kind != runtime.Replaces && theirs.kind != runtime.Replaces && ours.attributes == theirs.attributes
		if both && !merge && !disposable().MatchString(file) {
			return true
		}
	}
	return false
}

// provides reports whether a word of a command names a file or a program that the layer made, changed or removed.
func (m manifest) provides(word string) bool {
	switch {
	case !strings.HasPrefix(word, "/"):
		return m.programs[word]
	case strings.Contains(word, "*"):
		return m.changed(func(file string) bool {
			matches, _ := path.Match(path.Clean(word), file) // a word has no brackets, so it is a valid pattern
			return matches
		})
	}
	c, ok := m.files[path.Clean(word)]
	return ok && c.kind != runtime.Merges
}

// changed reports whether the layer made, changed or removed a path that matches.
func (m manifest) changed(matches func(file string) bool) bool {
	for file, c := range m.files {
		if c.kind != runtime.Merges && matches(file) {
			return true
		}
	}
	return false
}
