package changes

import (
	"errors"
	"fmt"
	"slices"

	"sbxd/internal/api"
	"sbxd/internal/sys/subpath"
)

// patchPlan is the changes that go into the patch.
type patchPlan struct {
	changes []change
	leftOut map[int64]bool // the sizes of the files that do not fit
	partial bool
}

// planPatch finds the changes, and decides which of them fit in the patch and in the list of files.
func (r *report) planPatch(project *overlay, git repository) (patchPlan, error) {
	const maxRest = 72 // of a line in the list, after its path
	plan := patchPlan{leftOut: map[int64]bool{}}
	room, listed := budget{seen: map[inode]bool{}}, 0
	var leftOut problems
	var full bool
	omitted, err := compare(project, git, r.record, &r.changed.unread, func(c change) error {
		r.changed.add(c)
		if listed > maxFileList {
			full = true
			return nil
		}
		if err := room.take(c); err != nil {
			leftOut.add("%q %v", c.path, err)
			plan.leftOut[c.after.length()], plan.partial = true, true
			return nil
		}
		plan.changes = append(plan.changes, c)
		listed += len(listLine(api.FileChange{Path: api.Bytes(c.path)})) + maxRest - len(`{"path":"","status":""}`)
		return nil
	})
	r.Ignored, r.Problems = omitted.ignored, slices.Concat(r.changed.unread, leftOut)
	if plan.partial = plan.partial || full || omitted.tooDeep; plan.partial {
		plan.dropRemovals()
	}
	if full {
		const text = "too many files have changed, so the patch has only the first %d"
		r.Problems = append(r.Problems, fmt.Sprintf(text, len(plan.changes)))
	}
	r.changed.omitted, r.changed.partial, r.patchProblems = omitted, plan.partial, slices.Clone(r.Problems)
	return plan, err
}

// dropRemovals takes out of a partial patch whatever may be one half of a rename. With the other half left out,
// applying it would destroy the only copy of a file.
func (p *patchPlan) dropRemovals() {
	stays := map[string]bool{} // the files that are no longer deleted, and their directories
	p.changes = slices.DeleteFunc(p.changes, func(c change) bool {
		if c.after != nil {
			return c.before.length() > 0 && p.leftOut[c.before.size]
		}
		stays[c.path] = true
		for dir := subpath.Parent(c.path); dir != ""; dir = subpath.Parent(dir) {
			if _, seen := stays[dir]; seen {
				break
			}
			stays[dir] = false
		}
		return true
	})
	p.changes = slices.DeleteFunc(p.changes, func(c change) bool { // these needed the place of what now stays
		_, taken := stays[c.path]
		for dir := subpath.Parent(c.path); dir != "" && !taken; dir = subpath.Parent(dir) {
			taken = stays[dir]
		}
		return taken
	})
}

// writeFiles writes the patch and the list of files, and returns the changes in them.
func (r *report) writeFiles(project *overlay, git repository) ([]change, error) {
	plan, err := r.planPatch(project, git)
	if err != nil {
		return nil, err
	}
	patch := &patcher{
		out: &countingWriter{to: r.out[patchFile]}, prefix: string(r.record.Prefix), sha256: r.record.Git.SHA256,
		mayChange: func(n *node) bool {
			return n.layer == project.live || n.layer == project.links || n.layer == project.upper && r.record.Exit == nil
		},
	}
	host := newHostCheck(project, r.record, plan.changes)
	written := plan.changes[:0]
	for _, c := range plan.changes {
		entry, err := patch.write(&c)
		if errors.Is(err, errNoChange) {
			continue
		} else if err != nil {
			return nil, err
		}
		entry.Warning = warning(c, r.record.Policies)
		written = append(written, c)
		host.add(c, patch.last)
		line := listLine(entry)
		r.listed += len(line)
		if _, err := r.out[fileList].Write(line); err != nil {
			return nil, err
		}
	}
	r.Files, r.InProject, r.NeedsMerge = len(written), host.hasAll, host.obstacle
	if plan.partial {
		r.InProject, r.NeedsMerge = false, "it cannot hold all of the changes"
	} else if patch.out.count >= maxPatch {
		r.NeedsMerge = "it has reached 1 GiB"
	}
	return written, nil
}
