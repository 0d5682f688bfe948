package gitfiles

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/lazy"
)

// StoreKind says what git keeps in a Store.
type StoreKind uint8

const (
	Alternate    StoreKind = iota // objects that the repository borrows, as after git clone --shared
	AlternateLFS                  // the LFS files beside those
	Objects                       // the repository's own objects, where a symlink leads to them
	LFSStorage                    // the repository's own LFS files, where lfs.storage or a symlink puts them
)

// Store is a directory with data of a repository, which may be outside its git directory.
type Store struct {
	Kind     StoreKind
	Path     string // by which git opens it
	Real     string
	Verified bool // It holds only what such a store does. An earlier sandbox may have named any directory.
}

// Stores returns the stores of the repository and of its submodules, as gitrepository-layout(5) allows them.
func (c Config) Stores() []Store {
	if c.repository.Common == "" {
		return nil
	}
	var found storeList
	for _, dir := range append([]string{c.repository.Common}, c.repository.submoduleDirs()...) {
		objects := dir + "/objects"
		resolved := resolve("/", objects)
		if resolved != objects {
			found.add(Objects, resolved, resolved, isObjectStore)
		}
		found.addAlternates(resolved, resolved, 0)
	}
	storage := c.repository.Common + "/lfs"
	if named := c.all.get("lfs.storage").value; named != "" {
		storage = join(c.repository.Common, named)
	}
	found.add(LFSStorage, storage, cmp.Or(resolve("/", storage), storage), isLFSStorage) // git-lfs makes it when needed
	return found
}

// MostStores bounds what Stores returns.
const MostStores = 64

type storeList []Store

// add reports whether the store is new and verified.
func (l *storeList) add(kind StoreKind, path, resolved string, verify func(dir string) bool) bool {
	isSame := func(s Store) bool { return s.Kind == kind && s.Path == path }
	if resolved == "" || len(path) > unix.PathMax || len(*l) == MostStores || slices.ContainsFunc(*l, isSame) {
		return false
	}
	verified := verify(resolved)
	*l = append(*l, Store{kind, path, resolved, verified})
	return verified
}

func (l *storeList) addAlternates(path, resolved string, depth int) {
	const deepest = 5 // as in git
	if depth > deepest || resolved == "" {
		return
	}
	lines := strings.SplitN(ReadFile(resolved+"/info/alternates"), "\n", 4*MostStores)
	for _, line := range lines {
		if line == "" || line[0] == '#' {
			continue
		}
		if unquoted, _, ok := cutQuoted(line); ok {
			line = unquoted
		}
		next, nextResolved := join(path, line), resolve(resolved, line)
		if !l.add(Alternate, next, nextResolved, isObjectStore) {
			continue
		}
		if files := resolve(nextResolved, "../lfs/objects"); isLFSObjects(files) {
			l.add(AlternateLFS, join(next, "../lfs/objects"), files, isLFSObjects)
		}
		l.addAlternates(next, nextResolved, depth+1)
	}
}

// join returns the clean path of a file that is named in dir.
func join(dir, file string) string {
	if filepath.IsAbs(file) {
		return filepath.Clean(file)
	}
	return filepath.Join(dir, file)
}

var (
	objectStoreName = lazy.Regexp(`^([0-9a-f]{2}|info|pack|tmp_.*|incoming-.*|maintenance\.lock|schedule\.lock|loose-object-idx)$`)
	lfsStorageName  = lazy.Regexp(`^(objects|tmp|incomplete|cache|logs|bad|lockcache\.db)$`)
	fanOutName      = lazy.Regexp(`^([0-9a-f]{2}|logs)$`)
)

// holdsOnly reports whether dir can be read, and all of its names match.
func holdsOnly(dir string, names *regexp.Regexp) bool {
	entries, err := os.ReadDir(dir)
	return err == nil && !slices.ContainsFunc(entries, func(e os.DirEntry) bool { return !names.MatchString(e.Name()) })
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isObjectStore(dir string) bool { return isDir(dir+"/pack") && holdsOnly(dir, objectStoreName()) }

func isLFSObjects(dir string) bool {
	return filepath.Base(dir) == "objects" && holdsOnly(dir, fanOutName())
}

func isLFSStorage(dir string) bool {
	return holdsOnly(dir, lfsStorageName()) && isLFSObjects(dir+"/objects")
}
