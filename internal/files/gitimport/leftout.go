package gitimport

import (
	"maps"
	"slices"
	"strings"

	"sbxd/internal/files/gitsync"
)

// Unseen lists the changes in the user's commits that `git add -A` inside does not find, and that a merge there would
// therefore undo.
type Unseen struct {
	Changed []string // files and submodules that a sync leaves out, and new files that git ignores
	Stale   []string // those that are left out, and that the user's commit has
	Removed []string // submodules whose repositories stay in the sandbox
}

// unseen looks at what the user's HEAD has gained since its history left the sandbox's.
func (o *offering) unseen(head string) (found Unseen, err error) {
	recent := slices.DeleteFunc(slices.Clone(o.state.Recent), func(id string) bool { return !objectID().MatchString(id) })
	kinds, err := o.kinds(recent)
	if err != nil {
		return found, err
	}
	maps.DeleteFunc(kinds, func(_, kind string) bool { return kind != "commit" })
	fork, _ := o.run(slices.AppendSeq([]string{"merge-base", head}, maps.Keys(kinds))...) // the histories may be unrelated
	changes, err := o.treeChanges(fork, head)
	if err != nil {
		return found, err
	}
	listed, err := o.with("GIT_WORK_TREE="+o.worktree).in(o.worktree).run("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
	ignored, isLeftOut := records(listed), o.state.LeftOut.Matcher()
	for _, c := range changes {
		file := string(c.Path)
		_, isIgnored := slices.BinarySearch(ignored, file)
		submodule, hasSubmodule := o.state.LeftOut.Submodule(c)
		isBelow := func(other gitsync.IndexChange) bool { return strings.HasPrefix(string(other.Path), file+"/") }
		if submodule.CheckedOut && c.New.Mode == 0 && !slices.ContainsFunc(changes, isBelow) {
			found.Removed = append(found.Removed, file)
		}
		staysOld := isLeftOut(file) || hasSubmodule || c.AddsSubmodule()
		if staysOld || isIgnored && c.Old.Mode == 0 {
			found.Changed = append(found.Changed, file)
		}
		if staysOld && c.New.Mode != 0 {
			found.Stale = append(found.Stale, file)
		}
	}
	return found, err
}
