package apply

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/subpath"
)

// GitPlan is what `sbxd sync` changes in a sandbox's git directories. It starts the stream of a sync, as a line of
// JSON. The pack and its index follow, and then the changes to the files.
type GitPlan struct {
	Dir    api.Bytes `json:"dir"` // like every path here, relative to the top of the layers that hold it
	Common api.Bytes `json:"common"`
	Pack   Pack      `json:"pack,omitzero"`
	Files  []GitFile `json:"files,omitempty"` // in the order in which they change
}

// Pack describes a pack of git objects.
type Pack struct {
	ID        string `json:"id"`
	Size      int64  `json:"size"`
	IndexSize int64  `json:"index_size"`
}

// GitFile is a file that changes under git's lock. With neither Content nor Remove, it only has to stay as it is.
type GitFile struct {
	Path    api.Bytes `json:"path"`
	Was     string    `json:"was"` // its TextDigest, or "" if there is no such file
	Content []byte    `json:"content,omitempty"`
	Remove  bool      `json:"remove,omitempty"`
}

// TextDigest identifies the content of a GitFile.
func TextDigest(text io.Reader) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, text)
	return hex.EncodeToString(sum.Sum(nil)), err
}

const (
	lockSuffix = ".lock"
	// Our locks are symlinks to this. git respects them, and a later sync can tell them from git's own.
	lockTarget = "held by sbxd sync"
	// git passes over files with these names.
	nextFile, stagedPack, stagedIndex = "sbxd-sync.lock", "objects/pack/tmp_sbxd_pack", "objects/pack/tmp_sbxd_idx"
)

var errGitBusy = errors.New("git is at work in the sandbox; try again")

// GitUpdate carries out a GitPlan. If it is interrupted, every ref is either old or new, and has all its objects.
type GitUpdate struct {
	project
	plan  GitPlan
	locks []string
	trace func(step string) // is called before each step that changes something
}

// StageGit reads the start of a sync's stream. The result must be closed, after an error too.
func StageGit(top *os.File, stream *bufio.Reader) (*GitUpdate, error) {
	u := &GitUpdate{project: project{top}, trace: func(string) {}}
	line, err := stream.ReadBytes('\n')
	if err != nil {
		return u, unexpected(err)
	}
	if json.Unmarshal(line, &u.plan) != nil {
		return u, errDamaged
	}
	u.breakOwnLocks(string(u.plan.Dir), false)
	u.breakOwnLocks(string(u.plan.Common), false)
	u.breakOwnLocks(u.common("refs"), true)
	u.breakOwnLocks(u.common("logs/refs"), true)
	if u.plan.Pack.ID == "" {
		return u, nil
	}
	err = u.mkdirAll(subpath.Parent(u.common(stagedPack)))
	if err == nil {
		err = u.writeFile(u.common(stagedPack), stream, u.plan.Pack.Size)
	}
	if err == nil {
		err = u.writeFile(u.common(stagedIndex), stream, u.plan.Pack.IndexSize)
	}
	return u, err
}

func (u *GitUpdate) common(name string) string { return path.Join(string(u.plan.Common), name) }

// breakOwnLocks removes what a sync that was killed has left. One that stays makes git say so.
func (u *GitUpdate) breakOwnLocks(dir string, deep bool) {
	names, _ := u.list(cmp.Or(dir, "."))
	for _, name := range names {
		file := path.Join(dir, name)
		if strings.HasSuffix(name, lockSuffix) {
			if lock, _ := u.observe(file); lock.version != nil && string(lock.version.Text) == lockTarget {
				_ = u.unlink(file, 0)
			}
		} else if deep {
			u.breakOwnLocks(file, deep)
		}
	}
}

func (u *GitUpdate) writeFile(file string, content io.Reader, size int64) error {
	if err := u.removeAll(file); err != nil {
		return err
	}
	f, err := u.open(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = io.CopyN(f, content, size)
	return pathError("write", file, errors.Join(unexpected(err), f.Sync(), f.Close()))
}

// Lock takes git's locks, and makes sure that the files are as the plan found them.
func (u *GitUpdate) Lock() error {
	for _, f := range u.plan.Files {
		file := string(f.Path)
		if err := u.mkdirAll(cmp.Or(subpath.Parent(file), ".")); err != nil {
			return err
		}
		u.trace("lock")
		err := u.at(file+lockSuffix, func(dir int, name string) error { return unix.Symlinkat(lockTarget, dir, name) })
		if errors.Is(err, unix.EEXIST) {
			err = errors.New("git is at work in the sandbox; try again, and if no git runs there, remove that file")
		}
		if err != nil {
			return pathError("create", file+lockSuffix, err)
		}
		u.locks = append(u.locks, file+lockSuffix)
		if now, err := u.digest(file); err != nil || now != f.Was {
			return pathError("change", file, cmp.Or(err, errGitBusy))
		}
	}
	return nil
}

func (u *GitUpdate) digest(file string) (string, error) {
	if info, err := u.stat(file); info == nil || !info.Mode().IsRegular() {
		return "", err
	}
	f, err := u.open(file, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return TextDigest(f)
}

// Commit puts the pack in place, and then the files.
func (u *GitUpdate) Commit() error {
	if id := u.plan.Pack.ID; id != "" {
		for _, r := range []rename{{stagedPack, ".pack"}, {stagedIndex, ".idx"}} {
			u.trace("pack")
			err := u.move(u.common(r.staged), u.common("objects/pack/pack-"+id+r.path))
			if err != nil && !errors.Is(err, unix.EEXIST) { // a pack's name is its digest
				return pathError("store", r.staged, err)
			}
		}
	}
	for _, f := range u.plan.Files {
		u.trace("change")
		if err := u.change(f); err != nil {
			return err
		}
	}
	return nil
}

func (u *GitUpdate) change(f GitFile) error {
	file := string(f.Path)
	if f.Remove && f.Was != "" {
		return pathError("remove", file, u.unlink(file, 0))
	} else if f.Content == nil {
		return nil
	}
	if err := u.writeFile(u.common(nextFile), strings.NewReader(string(f.Content)), int64(len(f.Content))); err != nil {
		return err
	}
	_ = u.unlink(file, unix.AT_REMOVEDIR) // refs that are gone may have left their directory
	return pathError("change", file, u.rename(u.common(nextFile), file, 0))
}

// Close releases the locks, and removes what is still staged.
func (u *GitUpdate) Close() (err error) {
	for _, lock := range u.locks {
		u.trace("unlock")
		err = errors.Join(err, u.removeAll(lock))
	}
	u.locks = nil
	if u.plan.Dir+u.plan.Common == "" && u.plan.Files == nil && u.plan.Pack.ID == "" { // there is no plan
		return err
	}
	for _, name := range []string{nextFile, stagedPack, stagedIndex} {
		err = errors.Join(err, u.removeAll(u.common(name)))
	}
	return err
}
