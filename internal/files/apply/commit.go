package apply

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/subpath"
	"sbxd/internal/sys/undo"
)

// Commit moves what is staged into the project. After an error the project is as it was, unless Intact says otherwise.
func (s *Session) Commit() (Result, error) {
	p, err := s.arrange()
	if err != nil {
		return Result{}, s.nothingApplied(err)
	}
	slices.SortStableFunc(s.result.Conflicts, func(a, b Conflict) int { return cmp.Compare(a.Path, b.Path) })
	if len(s.result.Conflicts) > 0 && !s.options.Merge {
		return Result{}, s.nothingApplied(&ConflictError{s.options.Sandbox, s.result.Conflicts})
	}
	var steps undo.Stack
	if err := s.carryOut(p, &steps); err != nil {
		if undoErr := steps.Unwind(); undoErr != nil {
			s.stuck = true
			return Result{}, fmt.Errorf("%w, and the files that were applied by then could not be taken back (%w); "+
				"the earlier versions are in %s until you apply again", err, undoErr, stagedDir)
		}
		return Result{}, s.nothingApplied(err)
	}
	s.committed = true
	for _, dir := range s.emptied {
		s.trace("prune")
		for ; dir != ""; dir = subpath.Parent(dir) {
			if err := s.unlink(dir, unix.AT_REMOVEDIR); err != nil && !isAbsent(err) {
				break
			}
		}
	}
	return s.result, nil
}

// sync waits until the project's filesystem is on disk. One call costs far less than one for each of many files.
func (s *Session) sync() error {
	s.trace("sync")
	return os.NewSyscallError("write to the disk", unix.Syncfs(int(s.root.Fd())))
}

// carryOut syncs before each kind of rename. After a power cut, a name could otherwise lead to data that was never
// written, or a renamed file could have lost its old name without having got the new one.
func (s *Session) carryOut(p *plan, steps *undo.Stack) error {
	if err := s.journalOut.Flush(); err != nil {
		return err
	}
	displaced := slices.Concat(p.replacements, p.removals)
	if len(p.additions)+len(displaced)+len(s.earlier) == 0 {
		return nil
	}
	for _, phase := range []struct {
		name    string
		renames []rename
		do      func(rename) (takeBack func() error, err error)
	}{{"add", p.additions, s.add}, {"replace", p.replacements, s.replace}, {"remove", p.removals, s.remove}} {
		if len(phase.renames) == 0 {
			continue
		}
		if err := s.sync(); err != nil {
			return err
		}
		for _, r := range phase.renames {
			s.trace(phase.name)
			var takeBack func() error
			do := func() (err error) { takeBack, err = phase.do(r); return err }
			if err := steps.Do(phase.name, do, func() error { return takeBack() }); err != nil {
				return pathError("change", r.path, err)
			}
		}
	}
	if err := s.sync(); err != nil {
		return err
	}
	// A write may have come between the check and the rename, or later through a descriptor that was open already.
	for _, r := range displaced {
		if s.options.inSandbox && s.isOpenForWriting(r.staged) {
			return pathError("change", r.path, errOpen)
		}
		if !s.onlyOutgoing(r.staged, r.path) {
			return pathError("change", r.path, errEdited)
		}
	}
	return nil
}

var errEdited = errors.New("it was edited meanwhile; try again")

func (s *Session) add(r rename) (func() error, error) {
	placed, err := s.fingerprint(r.staged)
	if err == nil {
		err = s.move(r.staged, r.path)
	}
	if errors.Is(err, unix.EEXIST) {
		err = errEdited
	}
	return s.unlessEdited(r.path, placed, func() error { return s.move(r.path, r.staged) }), err
}

func (s *Session) replace(r rename) (func() error, error) {
	placed, err := s.fingerprint(r.staged)
	if err != nil {
		return nil, err
	}
	if !s.onlyOutgoing(r.path, r.path) {
		return nil, errEdited
	}
	exchange := func() error { return s.exchange(r.staged, r.path) }
	return s.unlessEdited(r.path, placed, exchange), exchange()
}

func (s *Session) remove(r rename) (func() error, error) {
	if !s.onlyOutgoing(r.path, r.path) {
		return nil, errEdited
	}
	return func() error { return s.move(r.staged, r.path) }, s.move(r.path, r.staged)
}

// unlessEdited keeps a failed Session from taking back a file that the user has edited since it was put in place.
func (s *Session) unlessEdited(file string, placed uint64, takeBack func() error) func() error {
	return func() error {
		if now, err := s.fingerprint(file); err != nil || now != placed {
			return cmp.Or(err, pathError("restore", file, errEdited))
		}
		return takeBack()
	}
}

// fingerprint returns a number that changes when a file or a tree is written, but not when it is renamed.
func (p project) fingerprint(file string) (uint64, error) {
	info, err := p.stat(file)
	if err != nil || info == nil {
		return 0, err
	}
	sum := uint64(info.ModTime().UnixNano()) + uint64(info.Size())
	if !info.IsDir() {
		return sum, nil
	}
	names, err := p.list(file)
	for _, name := range names {
		inner, err := p.fingerprint(file + "/" + name)
		if err != nil {
			return 0, err
		}
		sum += inner
	}
	return sum, err
}
