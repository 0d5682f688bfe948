package gitimport

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/lazy"
)

const maxDescription = 256 << 20

var (
	objectID = lazy.Regexp(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	lfsID    = lazy.Regexp(`^[0-9a-f]{64}$`)

	errMalformed = errors.New("the stream of the sandbox's work is malformed")
)

// incoming is a repository of the sandbox, as it was received.
type incoming struct {
	Repository
	dir       string   // temporary
	packs     []string // files
	lfs       []string // digests, which name files in dir
	worktrees []*incomingTree

	target     *repository
	quarantine git
	proposed   []proposal
	previous   refTable
}

// incomingTree is a working tree of the sandbox, as it was received.
type incomingTree struct {
	Worktree
	owner *incoming
	dir   string            // temporary: it has the two lists, the files, and an index
	files []string          // that differ from the index
	links map[string]string // those of them that are symlinks, with their targets

	tip, staged string // the commits with all its work, and with what is only staged
}

func (t *incomingTree) filesDir() string { return filepath.Join(t.dir, "files") }

// Receive stores a stream. It changes nothing but a temporary directory, which Close removes.
func (i *Import) Receive(stream io.Reader) error {
	return i.who.Do(func() (err error) {
		// With this name, `git gc` removes it if we are killed.
		i.dir, err = os.MkdirTemp(filepath.Join(i.project.common, "objects"), "tmp_objdir-sbxd-")
		if err != nil {
			return err
		}
		for entries := tar.NewReader(stream); ; {
			header, err := entries.Next()
			if errors.Is(err, io.EOF) {
				return nil // Finish notices a missing report
			} else if err != nil {
				return err
			}
			if err := i.receiveEntry(header, entries); err != nil {
				return err
			}
		}
	})
}

func (i *Import) receiveEntry(header *tar.Header, content io.Reader) error {
	kind, name, _ := strings.Cut(header.Name, "/")
	switch {
	case kind == reportEntry:
		i.report = &Report{}
		return decode(content, i.report)
	case kind == repositoryEntry:
		return i.receiveRepository(content)
	case len(i.incoming) == 0:
		return errMalformed
	}
	r := i.incoming[len(i.incoming)-1]
	switch {
	case kind == PackEntry:
		return r.receivePack(name, content)
	case kind == LFSEntry:
		return i.receiveLFS(r, name, content)
	case kind == worktreeEntry:
		return r.receiveWorktree(content)
	case len(r.worktrees) == 0:
		return errMalformed
	}
	tree := r.worktrees[len(r.worktrees)-1]
	switch kind {
	case IndexEntry, RemovedEntry:
		return writeFile(filepath.Join(tree.dir, kind), os.O_APPEND, 0o600, content)
	case FileEntry:
		return i.receiveFile(tree, name, header, content)
	}
	return fmt.Errorf("the service sent %.40q, which this sbxd does not know; upgrade it", header.Name)
}

func decode[T Repository | Worktree | Report](content io.Reader, into *T) error {
	return json.NewDecoder(io.LimitReader(content, maxDescription)).Decode(into)
}

func (i *Import) receiveRepository(content io.Reader) error {
	r := &incoming{dir: filepath.Join(i.dir, strconv.Itoa(len(i.incoming)))}
	if err := decode(content, &r.Repository); err != nil {
		return err
	}
	ids := slices.Concat(r.Stashes, r.Logged, r.Shallow)
	for _, ref := range r.Refs {
		ids = append(ids, ref.ID)
	}
	if slices.ContainsFunc(ids, func(id string) bool { return !objectID().MatchString(id) }) {
		return errMalformed
	}
	i.incoming = append(i.incoming, r)
	return os.MkdirAll(filepath.Join(r.dir, "objects", "pack"), 0o700)
}

func (r *incoming) receivePack(name string, content io.Reader) error {
	number, err := strconv.Atoi(name)
	if err != nil || number < 0 || number > len(r.packs) {
		return errMalformed
	}
	if number == len(r.packs) {
		r.packs = append(r.packs, filepath.Join(r.dir, "objects", "pack", fmt.Sprintf("pack-%d.pack", number)))
	}
	return writeFile(r.packs[number], os.O_APPEND, 0o600, content)
}

func (i *Import) receiveLFS(r *incoming, id string, content io.Reader) error {
	if !lfsID().MatchString(id) {
		return errMalformed
	}
	digest := sha256.New()
	if err := writeFile(filepath.Join(r.dir, id), os.O_EXCL, 0o644, io.TeeReader(content, digest)); err != nil {
		return err
	}
	if hex.EncodeToString(digest.Sum(nil)) == id {
		r.lfs = append(r.lfs, id)
	} else {
		i.problem("the LFS object %s does not match its digest", id)
	}
	return nil
}

func (r *incoming) receiveWorktree(content io.Reader) error {
	t := &incomingTree{owner: r, dir: filepath.Join(r.dir, fmt.Sprint("worktree", len(r.worktrees))), links: map[string]string{}}
	if err := decode(content, &t.Worktree); err != nil {
		return err
	}
	if t.Head != "" && !objectID().MatchString(t.Head) {
		return errMalformed
	}
	r.worktrees = append(r.worktrees, t)
	return os.MkdirAll(t.filesDir(), 0o700)
}

// receiveFile only notes a symlink. They are made last, so that no write can follow one.
func (i *Import) receiveFile(t *incomingTree, name string, header *tar.Header, content io.Reader) error {
	isGit := func(part string) bool { return strings.EqualFold(part, ".git") }
	if !filepath.IsLocal(name) || filepath.Clean(name) != name || slices.ContainsFunc(strings.Split(name, "/"), isGit) {
		i.problem("git cannot store a file named %.200q", name)
		return nil
	}
	file := filepath.Join(t.filesDir(), name)
	err := os.MkdirAll(filepath.Dir(file), 0o700)
	if err == nil && header.Typeflag == tar.TypeSymlink {
		t.links[file] = header.Linkname
	} else if err == nil {
		err = writeFile(file, os.O_EXCL, 0o600|fs.FileMode(header.Mode&0o100), content)
	}
	if errors.Is(err, unix.ENAMETOOLONG) {
		i.problem("a path that starts with %.80q is too long", name)
		return nil
	}
	t.files = append(t.files, name)
	return err
}

func writeFile(path string, flags int, mode fs.FileMode, content io.Reader) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flags, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}
