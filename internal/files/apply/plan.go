package apply

import (
	"fmt"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/subpath"
)

// rename is one step that changes the project.
type rename struct{ staged, path string }

// plan has the renames of a Session, in the order in which they are done. A file that the sandbox renamed thus gets its
// new name before it loses the old one.
type plan struct {
	additions    []rename          // of a file, or of a new directory with all that is in it
	replacements []rename          // afterwards, the staged name has what was replaced
	removals     []rename          // into the staging directory
	trees        map[string]string // the staged name of each new directory
	replaced     map[string]bool   // the paths of the replacements
}

// arrange makes the plan, once all changes are staged. It finds the conflicts between files and directories.
func (s *Session) arrange() (*plan, error) {
	p := &plan{trees: map[string]string{}, replaced: map[string]bool{}}
	for _, w := range s.writes {
		if err := s.arrangeWrite(p, w); err != nil {
			return nil, err
		}
	}
	for file := range s.outgoing {
		covered := false
		for at := file; at != "" && !covered; at = subpath.Parent(at) {
			covered = p.replaced[at]
		}
		if !covered {
			p.removals = append(p.removals, rename{s.stagedName(), file})
			s.emptied = append(s.emptied, subpath.Parent(file))
		}
	}
	return p, nil
}

func (s *Session) arrangeWrite(p *plan, w write) error {
	if !w.beside && w.replaces.version != nil {
		s.result.Changed[w.path] = api.Modified
		s.outgoing[w.path] = w.replaces
		p.replace(rename{w.staged, w.path})
		return nil
	}
	file := w.path
	top, occupant, err := s.topOf(file)
	if err != nil {
		return err
	}
	if w.beside || occupant != nil && p.trees[top] == "" && !s.onlyOutgoing(top, top) {
		if !w.beside || occupant != nil {
			file, err = s.nameBeside(top, w)
		} else { // the user has removed it, perhaps with its directory
			file, err = s.nameBeside(file, w)
		}
		if err != nil {
			return err
		}
		s.conflict(Conflict{Path: w.path, Beside: file})
		top, occupant, err = s.topOf(file)
		if err != nil || occupant != nil { // an earlier session has put it there
			return err
		}
	}
	s.result.Changed[w.path] = api.Added
	step := rename{w.staged, top}
	if top != file {
		tree, planned := p.trees[top]
		if !planned {
			tree = s.stagedName()
			p.trees[top] = tree
		}
		inTree := tree + file[len(top):]
		if err := s.mkdirAll(subpath.Parent(inTree)); err != nil {
			return err
		}
		if err := s.move(w.staged, inTree); err != nil || planned {
			return pathError("stage", file, err)
		}
		step.staged = tree
	}
	if occupant != nil {
		p.replace(step)
	} else {
		p.additions = append(p.additions, step)
	}
	return nil
}

func (p *plan) replace(step rename) {
	p.replacements = append(p.replacements, step)
	p.replaced[step.path] = true
}

// topOf returns the first path on the way to a file that is not a directory, or else the file's. It is the name that a
// rename must give to bring the file into the project. The occupant is what has that name now, or nil.
func (s *Session) topOf(file string) (top string, occupant fs.FileInfo, err error) {
	top = file
	occupant, err = s.stat(file)
	for dir := subpath.Parent(file); dir != "" && occupant == nil && err == nil; dir = subpath.Parent(dir) {
		var info fs.FileInfo
		info, err = s.stat(dir)
		if info != nil && info.IsDir() {
			break
		}
		top, occupant = dir, info
	}
	return top, occupant, err
}

// onlyOutgoing reports whether the file or tree that was at original, and is now at file, has nothing but directories
// and files that are to go. Those must be as they were when that was decided.
func (s *Session) onlyOutgoing(file, original string) bool {
	if was, ok := s.outgoing[original]; ok {
		return s.unchanged(file, was)
	}
	names, err := s.list(file)
	for _, name := range names {
		if !s.onlyOutgoing(file+"/"+name, original+"/"+name) {
			return false
		}
	}
	return err == nil
}

// nameBeside returns a path for the sandbox's version of a file, in which the name of top has a suffix.
// The path is free, or has that version already.
func (s *Session) nameBeside(top string, w write) (string, error) {
	dir, name := path.Split(top)
	for n := 1; ; n++ {
		suffix := ".sbxd-" + s.options.Sandbox
		if n > 1 {
			suffix += fmt.Sprint("-", n)
		}
		file := dir + name[:min(len(name), unix.NAME_MAX-len(suffix))] + suffix + strings.TrimPrefix(w.path, top)
		_, occupant, err := s.topOf(file)
		if err != nil || occupant == nil {
			return file, err
		}
		there, err := s.observe(file)
		if err != nil || there.version != nil && there.version.sameContent(w.version) {
			return file, err
		}
	}
}
