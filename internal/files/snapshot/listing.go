package snapshot

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/files/cache"
	"sbxd/internal/files/gitfiles"
	"sbxd/internal/sys/subpath"
	"sbxd/runtime"
)

// listing describes the layer that lies on top of a shared directory: a fixed copy of the files that can appear in a patch,
// and whiteouts for those that are hidden. It has the top directory as "".
type listing map[string]item

// item is an entry of a listing. If two are equal, so are the copies that they describe.
type item struct {
	_       struct{} `cbor:",toarray"`
	Mode    fs.FileMode
	Partial bool   // of a directory: it needs the source below it
	Link    string // of a symlink
	Filter  filter
	Added   string // a digest of what the filter adds
	Stamp   stamp
}

const whiteout = fs.ModeDevice | fs.ModeCharDevice

// stamp tells versions of a file apart.
type stamp struct {
	_                       struct{} `cbor:",toarray"`
	Device, Inode           uint64
	Size, Modified, Changed int64
	Seen                    int64 // set if it changed so lately that it could again without a trace
}

// lister makes a listing. It never follows a symlink.
type lister struct {
	source  int
	path    string        // of the source
	mapped  runtime.Owner // whose files in the source the sandbox can write
	prefix  string        // of the source, in its repository
	hide    *gitfiles.Ignore
	conceal []string // paths to hide
	all     bool     // ignored files are copied too
	outputs bool     // earlier patches are hidden
	global  string   // the user's ignore file

	mounts   []string // what lies under them must not show
	thorough bool     // ignored directories are searched for sockets and git's keys
	writable bool     // and for privileged programs

	mu         sync.Mutex
	items      listing
	unshared   []string // mounts that are left empty
	privileged []string
	skipped    skippedFiles
}

// scope is a directory to list, and what applies in it.
type scope struct {
	dir     string
	ignore  *gitfiles.Ignore
	tracked map[string]bool
	within  gitfiles.Repository // whose index that is
	ignored bool
	inGit   bool
	whole   bool // it is on another filesystem, so nothing in it can be left to the source
}

// inParallel calls do for each index below n.
func inParallel(n int, do func(i int) error) error {
	const mostThreads, leastEach = 8, 8
	threads := min(goruntime.GOMAXPROCS(0), mostThreads, (n+leastEach-1)/leastEach)
	var all errgroup.Group
	for part := range threads {
		all.Go(func() error {
			for i := part * n / threads; i < (part+1)*n/threads; i++ {
				if err := do(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return all.Wait()
}

func (l *lister) list(top scope) (listing, error) {
	l.items = listing{"": {Mode: fs.ModeDir | 0o755}}
	for level := []scope{top}; len(level) > 0; {
		found := make([][]scope, len(level))
		err := inParallel(len(level), func(i int) (err error) {
			found[i], err = l.listDir(level[i])
			return err
		})
		if err != nil {
			return nil, err
		}
		level = slices.Concat(found...)
	}
	l.items.dropOrphans()
	return l.items, nil
}

// dropOrphans drops what is not below a directory. A name that is replaced while its directory is read can be seen as
// both a symlink and a directory, and the copy would then be written through the symlink.
func (l listing) dropOrphans() {
	for dropped := true; dropped; {
		before := len(l)
		maps.DeleteFunc(l, func(file string, _ item) bool { return !l[subpath.Parent(file)].Mode.IsDir() })
		dropped = len(l) < before
	}
}

// isOpaque reports whether dir is the top of a tree that is copied whole. What appears there on the host later is kept out.
func (l listing) isOpaque(dir string) bool {
	return l[dir].Mode.IsDir() && !l[dir].Partial && l[subpath.Parent(dir)].Partial
}

// add also adds the directories above file.
func (l *lister) add(file string, it item) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; ; file, it = subpath.Parent(file), (item{Mode: fs.ModeDir | 0o755}) {
		if _, listed := l.items[file]; listed {
			return
		}
		l.items[file] = it
	}
}

// leave notes that something in dir is left to the source.
func (l *lister) leave(dir string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; !l.items[dir].Partial; dir = subpath.Parent(dir) {
		if it, listed := l.items[dir]; listed {
			it.Partial = true
			l.items[dir] = it
		}
	}
}

// cover hides a file. In a directory that is copied whole, leaving it out does that.
func (l *lister) cover(file string, whole bool) {
	if !whole {
		l.add(file, item{Mode: whiteout})
		l.leave(subpath.Parent(file)) // in a directory that is not merged, a whiteout would be listed
	}
}

func (l *lister) note(list *[]string, file string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	*list = append(*list, file)
}

// openBelow opens a file below dir. Whatever is not to be had (gone, closed to the caller, a symlink by now) is -1.
func openBelow(dir int, file string, flags int) (int, error) {
	if flags&unix.O_PATH == 0 { // openat2 refuses the two together
		flags |= unix.O_NOCTTY
	}
	fd, err := unix.Openat2(dir, "./"+file, &unix.OpenHow{
		Flags: uint64(flags | unix.O_CLOEXEC), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if slices.Contains([]error{unix.ENOENT, unix.EACCES, unix.ELOOP, unix.ENOTDIR, unix.ENXIO}, err) {
		return -1, nil
	}
	return fd, os.NewSyscallError("open "+file, err)
}

// readBelow returns the text of a file below dir. Like git, it takes one that cannot be read as empty.
func readBelow(dir int, file string) string {
	fd, _ := openBelow(dir, file, unix.O_RDONLY|unix.O_NONBLOCK)
	if fd < 0 {
		return ""
	}
	f := os.NewFile(uintptr(fd), file)
	defer f.Close()
	return gitfiles.ReadAll(f)
}

// IsKernelFile reports whether a file may be in procfs or sysfs, which show this process more than they show the caller.
func IsKernelFile(fd int) bool {
	var st unix.Statfs_t
	return unix.Fstatfs(fd, &st) != nil || st.Type == unix.PROC_SUPER_MAGIC || st.Type == unix.SYSFS_MAGIC
}

func (l *lister) listDir(s scope) (below []scope, err error) {
	fd, err := openBelow(l.source, s.dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if fd < 0 && s.dir == "" && err == nil {
		return nil, fmt.Errorf("%s is closed to sbxd's worker, which is not root; let other users read it, or share a copy", l.path)
	}
	if fd < 0 {
		if !s.whole {
			l.leave(subpath.Parent(s.dir))
		} else if slices.Contains(l.mounts, s.dir) {
			l.add(s.dir, item{Mode: fs.ModeDir | 0o755})
		}
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), s.dir)
	defer dir.Close()
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, err
	}
	if s.whole && IsKernelFile(fd) {
		l.add(s.dir, item{Mode: fs.ModeDir | 0o755})
		return nil, nil
	}
	entries, err := dir.ReadDir(-1)
	if err != nil {
		return nil, err
	}
	if s.ignored {
		defer l.leave(s.dir)
	} else {
		l.add(s.dir, item{Mode: fs.ModeDir | fs.FileMode(st.Mode).Perm() | 0o700})
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	}
	if !s.inGit && !s.ignored {
		s = l.enter(s, fd, has)
	}
	foreign := runtime.Owner{UID: int(st.Uid), GID: int(st.Gid)} != l.mapped
	isGitDir := s.inGit && has("HEAD")
	for _, e := range entries {
		next := s
		next.dir, next.inGit = path.Join(s.dir, e.Name()), s.inGit || e.Name() == ".git"
		inRepository := path.Join(l.prefix, next.dir)
		tracked := s.tracked[inRepository]
		if next.inGit {
			next.ignored = s.ignored || isGitDir && (e.Name() == "objects" || e.Name() == "lfs")
		} else {
			next.ignored = s.ignored || s.ignore.Matches(inRepository, e.IsDir())
		}
		next.ignored = next.ignored && !l.all && !s.whole
		mounted := slices.Contains(l.mounts, next.dir)
		next.whole = s.whole || mounted
		filter := filterFor(s, e.Name(), isGitDir)
		switch {
		case slices.Contains(l.conceal, next.dir) || !next.inGit && (l.hide.Matches(next.dir, e.IsDir()) || l.outputs && !tracked && api.IsOutput(e.Name())):
			l.cover(next.dir, s.whole)
			if tracked {
				l.skip(s.within, next.dir)
			}
		case mounted && e.IsDir() && next.ignored && !tracked:
			l.add(next.dir, item{Mode: fs.ModeDir | 0o755})
			l.note(&l.unshared, next.dir)
		case mounted && e.IsDir():
			next.ignored = false
			below = append(below, next)
		case mounted || !e.IsDir() && (filter != 0 || l.thorough && !e.Type().IsRegular() && e.Type() != fs.ModeSymlink):
			l.addFile(fd, next, filter)
		case l.writable && e.Type().IsRegular() && privileged(fd, e.Name()):
			l.note(&l.privileged, next.dir)
		case e.IsDir() && (!next.ignored || tracked || l.searches(next)):
			below = append(below, next)
		case e.IsDir() && foreign: // git must be able to write objects in another user's repository
			l.add(next.dir, item{Mode: fs.ModeDir | 0o755})
			if l.leave(next.dir); next.inGit && !s.ignored {
				below = append(below, next)
			}
		case e.IsDir() || next.ignored && !tracked:
			l.leave(s.dir)
		default:
			l.addFile(fd, next, filter)
		}
	}
	return below, nil
}

// enter adds the ignore rules of a directory. A repository within the project has only its own, and the user's.
func (l *lister) enter(s scope, dir int, has func(string) bool) scope {
	if s.dir != "" && has(".git") {
		s.ignore, s.tracked = gitfiles.Patterns(l.global), nil
		if nested, ok := gitfiles.Open(filepath.Join(l.path, s.dir)); ok {
			s.within, s.tracked = nested, nested.Tracked(path.Join(l.prefix, s.dir))
		}
	}
	if has(".gitignore") {
		s.ignore = s.ignore.Push(path.Join(l.prefix, s.dir), readBelow(dir, ".gitignore"))
	}
	return s
}

// filterFor says how a file in the directory s is changed. A branch may have the name of one of git's files.
func filterFor(s scope, name string, isGitDir bool) filter {
	switch {
	case isGitDir && slices.Contains([]string{"config", "config.worktree", "FETCH_HEAD"}, name):
		return withoutKeys
	case s.inGit && name == "exclude" && path.Base(s.dir) == "info" && !strings.Contains("/"+s.dir, "/refs/"):
		return withGlobalIgnore
	}
	return 0
}

// searches reports whether something could be hidden in an ignored directory.
func (l *lister) searches(s scope) bool {
	inside := func(file string) bool { return strings.HasPrefix(file, s.dir+"/") }
	return l.thorough || s.dir == ".git" || l.hide != nil && !s.inGit || slices.ContainsFunc(l.conceal, inside) || slices.ContainsFunc(l.mounts, inside)
}

func (l *lister) addFile(dir int, s scope, filter filter) {
	name := path.Base(s.dir)
	var st unix.Stat_t
	if unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return // it has just gone
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		link := make([]byte, unix.PathMax)
		if n, err := unix.Readlinkat(dir, name, link); err == nil {
			l.add(s.dir, item{Mode: fs.ModeSymlink, Link: string(link[:n])})
		}
	case unix.S_IFREG:
		it := item{Mode: fs.FileMode(st.Mode).Perm(), Filter: filter, Stamp: stampOf(&st)}
		if filter == withGlobalIgnore {
			it.Added = cache.Key(l.global)
		}
		l.add(s.dir, it)
	default: // a socket or a pipe would lead to the host
		l.cover(s.dir, s.whole && !slices.Contains(l.mounts, s.dir))
	}
}

func stampOf(st *unix.Stat_t) stamp {
	s := stamp{Device: st.Dev, Inode: st.Ino, Size: st.Size, Modified: st.Mtim.Nano(), Changed: st.Ctim.Nano()}
	tick := 50 * time.Millisecond
	if st.Ctim.Nsec == 0 { // a filesystem that counts seconds
		tick = 2 * time.Second
	}
	if now := time.Now().UnixNano(); now-s.Changed < int64(tick) {
		s.Seen = now
	}
	return s
}
