package gitsync

import (
	"path"
	"slices"

	"sbxd/internal/api"
	"sbxd/internal/files/gitfiles"
)

const gitlinkMode = 0o160000

// LeftOut describes the files that no sync writes. The sandbox has an old version of such a file or none, which its git
// must not take for an edit: the next commit would undo the user's.
type LeftOut struct {
	Hide  []string    `json:"hide,omitempty"`  // patterns, as in .gitignore
	Paths []api.Bytes `json:"paths,omitempty"` // of files and trees

	// Submodules has those that the sandbox has not moved from their commit in the index. No sync moves their HEAD.
	Submodules []Submodule `json:"submodules,omitempty"`
}

// Submodule is the entry of a submodule in the index.
type Submodule struct {
	Path api.Bytes `json:"path"`
	ID   string    `json:"id"`

	CheckedOut bool `json:"checked_out,omitempty"`
}

// Submodule returns the one that a change moves or removes, unless the sandbox has moved that itself.
func (l LeftOut) Submodule(c IndexChange) (Submodule, bool) {
	i := slices.IndexFunc(l.Submodules, func(s Submodule) bool { return s.Path == c.Path && s.ID == c.Old.ID })
	if i < 0 || c.New.Mode != 0 && c.New.Mode != gitlinkMode {
		return Submodule{}, false
	}
	return l.Submodules[i], true
}

// AddsSubmodule reports whether the path was no submodule, and now is one.
func (c IndexChange) AddsSubmodule() bool {
	return c.New.Mode == gitlinkMode && c.Old.Mode != gitlinkMode
}

// Matcher returns a function that reports whether a file is left out.
func (l LeftOut) Matcher() func(file string) bool {
	hide := gitfiles.Patterns(l.Hide...)
	return func(file string) bool {
		if api.IsOutput(path.Base(file)) {
			return true
		}
		for _, at := range append(directoriesOf(file), file) {
			if hide.Matches(at, at != file) || slices.Contains(l.Paths, api.Bytes(at)) {
				return true
			}
		}
		return false
	}
}
