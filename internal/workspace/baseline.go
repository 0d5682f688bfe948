package workspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sbxd/internal/caller"
	"sbxd/internal/gitfiles"
	"sbxd/runtime"
)

// copier makes the layer that lies on top of a shared directory: a fixed copy of the files that can appear in a patch,
// and whiteouts for those that are hidden. It reads with the caller's rights, and never follows a symlink.
type copier struct {
	who     caller.Caller
	source  *os.File
	target  string // with none, it only finds what is hidden
	owner   runtime.Owner
	mapped  runtime.Owner // whose files in the source the sandbox can write
	prefix  string        // of the source, in its repository
	hide    *gitfiles.Ignore
	conceal []string // paths to hide
	all     bool     // ignored files are copied too
	global  string   // the user's ignore file

	mu      sync.Mutex
	made    map[string]bool // directories in the target; true for those that need the source below them
	covered []string        // what was hidden
}

// scope is a directory to copy, and what applies in it.
type scope struct {
	dir     string
	ignore  *gitfiles.Ignore
	tracked map[string]bool
	ignored bool
	inGit   bool
}

// OutputPrefix starts the names of patches and bundles. One run's must not turn up in the next.
const OutputPrefix = "sandbox-diff-"

func isOutput(name string) bool {
	return strings.HasPrefix(name, OutputPrefix) && (strings.HasSuffix(name, ".patch") || strings.HasSuffix(name, ".bundle"))
}

// run returns whether the copy is whole, so that the source is not needed below it.
func (c *copier) run(top scope) (whole bool, err error) {
	c.made = map[string]bool{}
	if err := c.mkdir("", 0o755); err != nil {
		return false, err
	}
	const mostWorkers = 8
	for level := []scope{top}; len(level) > 0; {
		queue := make(chan scope, len(level))
		for _, s := range level {
			queue <- s
		}
		close(queue)
		found := make([][]scope, min(goruntime.GOMAXPROCS(0), mostWorkers, len(level)))
		var workers errgroup.Group
		for i := range found {
			workers.Go(func() error {
				return c.who.Alternate(func(asCaller caller.Switch) error {
					for s := range queue {
						below, err := c.copyDir(asCaller, s)
						if err != nil {
							return err
						}
						found[i] = append(found[i], below...)
					}
					return nil
				})
			})
		}
		if err := workers.Wait(); err != nil {
			return false, err
		}
		level = slices.Concat(found...)
	}
	return !c.made[""], c.seal()
}

// seal keeps what appears on the host later out of the directories that were copied whole.
func (c *copier) seal() error {
	for dir, partial := range c.made {
		if !partial && dir != "" && c.made[parentOf(dir)] && c.target != "" {
			if err := unix.Setxattr(filepath.Join(c.target, dir), opaqueAttribute, []byte("y"), 0); err != nil {
				return fmt.Errorf("sbxd's state must be on a filesystem with extended attributes: %w", err)
			}
		}
	}
	return nil
}

func parentOf(file string) string { return file[:max(strings.LastIndexByte(file, '/'), 0)] }

func (c *copier) mkdir(dir string, mode fs.FileMode) error {
	c.mu.Lock()
	_, made := c.made[dir]
	c.mu.Unlock()
	if made || c.target == "" {
		return nil
	}
	if dir != "" {
		if err := c.mkdir(parentOf(dir), 0o755); err != nil {
			return err
		}
	}
	target := filepath.Join(c.target, dir)
	if err := errors.Join(os.MkdirAll(target, mode|0o700), os.Lchown(target, c.owner.UID, c.owner.GID)); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, made := c.made[dir]; !made {
		c.made[dir] = false
	}
	return nil
}

// leave notes that something in dir is left to the source.
func (c *copier) leave(dir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; !c.made[dir]; dir = parentOf(dir) {
		if _, made := c.made[dir]; made || dir == "" {
			c.made[dir] = true
		}
	}
}

func (c *copier) cover(file string) error {
	c.mu.Lock()
	c.covered = append(c.covered, file)
	c.mu.Unlock()
	if c.target == "" {
		return nil
	}
	if err := c.mkdir(parentOf(file), 0o755); err != nil {
		return err
	}
	c.leave(parentOf(file)) // in a directory that is not merged, a whiteout would be listed
	return unix.Mknod(filepath.Join(c.target, file), unix.S_IFCHR, 0)
}

// openBelow opens a file below dir. Whatever is not to be had (gone, closed to the caller, a symlink by now) is nil.
func openBelow(asCaller caller.Switch, dir *os.File, file string, flags int) (f *os.File, err error) {
	asCaller(func() {
		var fd int
		fd, err = unix.Openat2(int(dir.Fd()), "./"+file, &unix.OpenHow{
			Flags: uint64(flags | unix.O_CLOEXEC | unix.O_NONBLOCK | unix.O_NOCTTY), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
		})
		if err == nil {
			f = os.NewFile(uintptr(fd), file)
		}
	})
	if slices.Contains([]error{unix.ENOENT, unix.EACCES, unix.ELOOP, unix.ENOTDIR, unix.ENXIO}, err) {
		return nil, nil
	}
	return f, os.NewSyscallError("open "+file, err)
}

func (c *copier) copyDir(asCaller caller.Switch, s scope) (below []scope, err error) {
	dir, err := openBelow(asCaller, c.source, s.dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if dir == nil {
		c.leave(parentOf(s.dir))
		return nil, err
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil {
		return nil, err
	}
	var entries []fs.DirEntry
	if asCaller(func() { entries, err = dir.ReadDir(-1) }); err != nil {
		return nil, err
	}
	if !s.ignored {
		if err := c.mkdir(s.dir, info.Mode().Perm()); err != nil {
			return nil, err
		}
	} else {
		defer c.leave(s.dir)
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	}
	if !s.inGit && !s.ignored {
		if s.dir != "" && has(".git") {
			s.ignore, s.tracked = gitfiles.Patterns(c.global), nil
			asCaller(func() {
				if nested, ok := gitfiles.Open(filepath.Join(c.source.Name(), s.dir)); ok {
					s.tracked = nested.Tracked(path.Join(c.prefix, s.dir))
				}
			})
		}
		if f, _ := openBelow(asCaller, dir, ".gitignore", unix.O_RDONLY); f != nil {
			s.ignore = s.ignore.Push(path.Join(c.prefix, s.dir), gitfiles.ReadAll(f))
			f.Close()
		}
	}
	stat := info.Sys().(*syscall.Stat_t)
	foreign := runtime.Owner{UID: int(stat.Uid), GID: int(stat.Gid)} != c.mapped
	isGitDir := s.inGit && has("HEAD")
	for _, e := range entries {
		next := s
		next.dir, next.inGit = path.Join(s.dir, e.Name()), s.inGit || e.Name() == ".git"
		inRepository := path.Join(c.prefix, next.dir)
		tracked := s.tracked[inRepository]
		if next.inGit {
			next.ignored = s.ignored || isGitDir && (e.Name() == "objects" || e.Name() == "lfs")
		} else {
			next.ignored = s.ignored || s.ignore.Matches(inRepository, e.IsDir())
		}
		next.ignored = next.ignored && !c.all
		switch {
		case slices.Contains(c.conceal, next.dir) || !next.inGit && (c.hide.Matches(next.dir, e.IsDir()) || c.target != "" && !tracked && isOutput(e.Name())):
			err = c.cover(next.dir)
		case e.IsDir() && (!next.ignored || tracked || c.searches(next)):
			below = append(below, next)
		case e.IsDir() && foreign: // git must be able to write objects in another user's repository
			err = c.mkdir(next.dir, 0o755)
			if c.leave(next.dir); next.inGit && !s.ignored {
				below = append(below, next)
			}
		case e.IsDir() || next.ignored && !tracked || c.target == "":
			c.leave(s.dir)
		default:
			err = c.copyFile(asCaller, dir, next, e.Type())
		}
		if err != nil {
			return nil, err
		}
	}
	return below, nil
}

// searches reports whether something could be hidden in an ignored directory.
func (c *copier) searches(s scope) bool {
	return c.hide != nil && !s.inGit || slices.ContainsFunc(c.conceal, func(file string) bool { return strings.HasPrefix(file, s.dir+"/") })
}

func (c *copier) copyFile(asCaller caller.Switch, dir *os.File, s scope, kind fs.FileMode) error {
	name, target := path.Base(s.dir), filepath.Join(c.target, s.dir)
	if err := c.mkdir(parentOf(s.dir), 0o755); err != nil {
		return err
	}
	if kind == fs.ModeSymlink {
		link := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(int(dir.Fd()), name, link)
		if err != nil {
			return nil //nolint:nilerr // It has just gone.
		}
		return errors.Join(os.Symlink(string(link[:n]), target), os.Lchown(target, c.owner.UID, c.owner.GID))
	}
	if !kind.IsRegular() { // a socket or a pipe would lead to the host
		return c.cover(s.dir)
	}
	from, err := openBelow(asCaller, dir, name, unix.O_RDONLY)
	if from == nil {
		return errors.Join(err, c.cover(s.dir))
	}
	defer from.Close()
	info, err := from.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	var content io.Reader = from
	switch {
	case s.inGit && strings.HasPrefix(name, "config"):
		content = strings.NewReader(gitfiles.WithoutKeys(gitfiles.ReadAll(from)))
	case s.inGit && name == "exclude" && c.global != "": // so that `git add -A` ignores inside what it ignores outside
		content = strings.NewReader(c.global + "\n" + gitfiles.ReadAll(from))
	}
	return writeCopy(target, content, info, c.owner)
}

// writeCopy keeps the time of the last change, by which build tools decide. io.Copy reflinks where it can.
func writeCopy(target string, content io.Reader, info fs.FileInfo, owner runtime.Owner) error {
	fd, err := unix.Open(target, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(info.Mode().Perm()))
	if err != nil {
		return &os.PathError{Op: "create", Path: target, Err: err}
	}
	to := os.NewFile(uintptr(fd), target)
	_, err = io.Copy(to, content)
	return errors.Join(err, to.Chown(owner.UID, owner.GID), to.Close(), os.Chtimes(target, info.ModTime(), info.ModTime()))
}
