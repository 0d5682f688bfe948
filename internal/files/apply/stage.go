package apply

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/subpath"
)

// write is a staged file that is to go into the project.
type write struct {
	path, staged string
	version      *Version
	replaces     observed // has no version if there is no file at path
	beside       bool     // it conflicts with what is at path, and needs another name
}

// Stage reads a stream of changes, and works out each file's result. It changes none of the project's files.
func (s *Session) Stage(changes io.Reader) error {
	for stream := bufio.NewReader(changes); ; {
		h, err := readHeader(stream)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = s.stageChange(h, stream)
		}
		if err != nil {
			return s.nothingApplied(err)
		}
	}
}

// baseOf returns the last version that the project and the sandbox had in common.
func (s *Session) baseOf(h header, ours *Version) (*Version, error) {
	applied, err := s.earlier.find(string(h.Path), ours)
	if err != nil {
		return nil, err
	}
	if applied != nil && ours == nil { // the interrupted session may not have got to its directory
		s.emptied = append(s.emptied, subpath.Parent(string(h.Path)))
	}
	if applied == nil {
		applied = h.Applied
	}
	if applied == nil || ours.equal(h.Before) { // the user may have taken back what was applied
		return h.Before, nil
	}
	return applied.Version, nil
}

func (s *Session) stageChange(h header, stream io.Reader) error {
	file := string(h.Path)
	ours, err := s.observe(file)
	if err != nil {
		return err
	}
	ours.inOverlay = s.options.inSandbox
	base, err := s.baseOf(h, ours.version)
	if err != nil {
		return err
	}
	switch {
	case h.After.equal(ours.version) || h.After.equal(base):
		if s.options.Merge && ours.version != nil && !h.After.equal(ours.version) && hasMarkers(ours.version.Text, s.options.Sandbox) {
			s.conflict(Conflict{Path: file, Markers: true})
		}
		if h.After == nil {
			return nil
		}
		return readRuns(stream, h.After.Size, func(int64, []byte) error { return nil })
	case h.After == nil && !ours.version.equal(base):
		s.conflict(Conflict{Path: file})
		return nil
	case h.After == nil:
		s.outgoing[file] = ours.withoutText()
		s.result.Changed[file] = api.Deleted
		return s.recorder.add(file, nil, nil)
	}
	w := write{path: file, staged: s.stagedName(), replaces: ours.withoutText()}
	theirs, err := s.receive(w.staged, h.After, stream, ours.info)
	if err != nil {
		return pathError("stage", file, err)
	}
	result := theirs
	if !ours.version.equal(base) {
		result, err = s.combine(&w, base, ours, theirs)
		if err != nil || result.equal(ours.version) {
			return err
		}
	}
	w.version = result.withoutText()
	s.writes = append(s.writes, w)
	if w.beside {
		return nil
	}
	return s.recorder.add(file, theirs, result)
}

// combine stages the result for a file that both sides have changed, in place of the sandbox's version.
func (s *Session) combine(w *write, base *Version, observed observed, theirs *Version) (*Version, error) {
	ours := observed.version
	if base == nil { // both have added it
		base = &Version{Kind: regular}
	}
	if !base.isRegular() || !ours.isRegular() || !theirs.isRegular() {
		w.beside = true
		return theirs, nil
	}
	kind := theirs.Kind
	if kind == base.Kind {
		kind = ours.Kind
	}
	var content *Source
	switch {
	case ours.sameContent(base) || ours.sameContent(theirs):
		result := &Version{Kind: kind, Size: theirs.Size, Digest: theirs.Digest}
		return result, s.chmod(w.staged, modeFor(kind, observed.info))
	case theirs.sameContent(base):
		open := func() (io.ReadCloser, error) { return s.open(w.path, unix.O_RDONLY|unix.O_NONBLOCK, 0) }
		content = &Source{kind, ours.Size, open}
	case ours.hasText() && theirs.hasText():
		// If the base's text is not known, all that differs between the two sides conflicts.
		text, clean := merge(base.Text, ours.Text, theirs.Text, s.options.Sandbox)
		if !base.hasText() && (ours.Size == 0 || theirs.Size == 0) || !clean && hasMarkers(ours.Text, s.options.Sandbox) {
			w.beside = true
			return theirs, nil
		}
		if !clean {
			s.conflict(Conflict{Path: w.path, Markers: true})
		}
		content = SourceOf(kind, text)
	default:
		w.beside = true
		return theirs, nil
	}
	w.staged = s.stagedName()
	if err := s.create(w.staged, content, observed.info); err != nil {
		return nil, pathError("stage", w.path, err)
	}
	return content.describe()
}

func (s *Session) conflict(c Conflict) { s.result.Conflicts = append(s.result.Conflicts, c) }

func (s *Session) stagedName() string {
	s.staged++
	return stagedDir + "/" + strconv.Itoa(s.staged)
}

// receive writes the next content in the stream to a new file, and returns its version with its text.
func (s *Session) receive(file string, announced *Version, stream io.Reader, replaced fs.FileInfo) (*Version, error) {
	d := newDescriber(announced.Kind, announced.Size)
	var err error
	if announced.Kind == symlink {
		err = readRuns(stream, announced.Size, d.add)
		if err == nil {
			err = s.at(file, func(dir int, name string) error { return unix.Symlinkat(string(d.version.Text), dir, name) })
		}
	} else {
		err = s.createFrom(file, announced.Kind, announced.Size, replaced, func(write runFunc) error {
			return readRuns(stream, announced.Size, func(offset int64, data []byte) error {
				return errors.Join(d.add(offset, data), write(offset, data))
			})
		})
	}
	received := d.finish()
	if err == nil && !received.equal(announced) {
		err = errBeingChanged
	}
	return received, err
}

func (p project) create(file string, content *Source, replaced fs.FileInfo) error {
	return p.createFrom(file, content.Kind, content.Size, replaced, content.eachRun)
}

// createFrom writes a new regular file, with holes between the runs.
func (p project) createFrom(file string, kind Kind, size int64, replaced fs.FileInfo, runs func(runFunc) error) error {
	mode := modeFor(kind, replaced)
	f, err := p.open(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	var end int64
	err = runs(func(offset int64, data []byte) error {
		end = offset + int64(len(data))
		_, err := f.WriteAt(data, offset)
		return err
	})
	if err == nil && end < size {
		err = f.Truncate(size)
	}
	if err == nil && replaced != nil && replaced.Mode().IsRegular() { // the umask is only for new files
		err = f.Chmod(mode)
	}
	return errors.Join(err, f.Close())
}

func (p project) chmod(file string, mode fs.FileMode) error {
	return p.at(file, func(dir int, name string) error { return unix.Fchmodat(dir, name, uint32(mode), 0) })
}

// modeFor takes only the executable bit from the sandbox. The rest of the mode is the user's.
func modeFor(kind Kind, replaced fs.FileInfo) fs.FileMode {
	mode := fs.FileMode(0o666)
	if replaced != nil && replaced.Mode().IsRegular() {
		mode = replaced.Mode().Perm() &^ 0o111
	}
	if kind == executable {
		mode |= mode & 0o444 >> 2
	}
	return mode
}
