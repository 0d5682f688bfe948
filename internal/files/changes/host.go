package changes

import (
	"cmp"
	"fmt"

	"sbxd/internal/files/gitfiles"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sys/subpath"
)

// hostCheck compares changes with the project as it is now, to tell whether `git apply` would carry them out exactly.
type hostCheck struct {
	*overlay
	settings    gitfiles.AttributeSources
	conversions *conversions
	hasAll      bool            // the project has every change already
	obstacle    string          // why git may fail or do something else; empty if it will not
	deleted     map[string]bool // by the changes so far
	freeDir     string          // the last directory that was found to have nothing in its way
}

func newHostCheck(project *overlay, record *workspace.Workspace, changes []change) *hostCheck {
	return &hostCheck{
		overlay: project, settings: record.Git.Attributes, conversions: newConversions(project, record, changes),
		hasAll: true, deleted: map[string]bool{},
	}
}

// add takes the changes in the order of compare.
func (h *hostCheck) add(c change, content contentKind) {
	if !h.hasAll && h.obstacle != "" {
		return
	}
	onHost := h.onHost(c.path)
	h.hasAll = h.hasAll && isVersion(onHost, c.after)
	if h.obstacle == "" {
		h.obstacle = cmp.Or(h.findObstacle(c, onHost), h.findSetting(c, content))
	}
	if c.after == nil {
		h.deleted[c.path] = true
	}
}

func isVersion(onHost, version *node) bool {
	same, err := sameFile(onHost, version)
	return same && err == nil || version == nil && !onHost.isFile()
}

func (h *hostCheck) findObstacle(c change, onHost *node) string {
	switch {
	case !isVersion(onHost, c.before):
		return fmt.Sprintf("%q has changed on the host too", c.path)
	case c.before == nil && onHost != nil && !h.goesAway(onHost):
		return fmt.Sprintf("git would not remove what is in the place of %q", c.path)
	case onHost == nil && !h.canBeDir(subpath.Parent(c.path)):
		return fmt.Sprintf("a file on the host is in the place of a directory above %q", c.path)
	}
	return ""
}

// goesAway reports whether the patch removes n. git removes a directory only along with the last file in it.
func (h *hostCheck) goesAway(n *node) bool {
	if !n.isDir() {
		return h.deleted[n.path()]
	}
	entries := map[string]*node{}
	h.live.list(n.path(), entries)
	for _, inner := range entries {
		if !h.goesAway(inner) {
			return false
		}
	}
	return len(entries) > 0
}

// canBeDir reports whether git can make the directory, or it exists.
func (h *hostCheck) canBeDir(dir string) bool {
	known := h.freeDir
	for at := dir; at != "" && !within(at, known); at = subpath.Parent(at) {
		if n := h.onHost(at); n.isDir() {
			break
		} else if n != nil && !h.deleted[at] {
			return false
		}
	}
	h.freeDir = dir
	return true
}

// findSetting looks for an attribute or a setting under which git does something else than the patch says.
func (h *hostCheck) findSetting(c change, content contentKind) string {
	isExecutable := func(n *node) bool { return n.isRegular() && gitMode(n) == modeExecutable }
	switch {
	case (c.before.isRegular() || c.after.isRegular()) && h.conversions.converts(c.path, content):
		return fmt.Sprintf("git converts the content of %q", c.path)
	case h.settings.StrictWhitespace && c.after != nil && !content.binary:
		return "apply.whitespace is set"
	case h.settings.NoFileMode && c.before != nil && (isExecutable(c.before) || c.before.isSymlink()):
		return fmt.Sprintf("core.fileMode is off, so git would not see the mode of %q", c.path)
	case h.settings.NoSymlinks && (c.before.isSymlink() || c.after.isSymlink()):
		return fmt.Sprintf("core.symlinks is off, and %q is a symlink", c.path)
	}
	return ""
}
