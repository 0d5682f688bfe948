package treecopy

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/lazy"
)

// gitName matches what some filesystem takes for .git, once the code points that HFS+ ignores are removed. These are
// the forms that git refuses under core.protectHFS and core.protectNTFS.
var (
	gitName      = lazy.Regexp(`(?is)^(\.git|git~1)[. ]*($|[:\\])`)
	ignoredByHFS = lazy.Regexp(`[\x{200c}-\x{200f}\x{202a}-\x{202e}\x{206a}-\x{206f}\x{feff}]`)
)

// belongsToGit reports whether path exists in dir, and either is named .git or is a git directory of another name, such
// as a bare repository.
func belongsToGit(dir int, path string) bool {
	has := func(suffix string) bool {
		var st unix.Stat_t
		return unix.Fstatat(dir, path+suffix, &st, unix.AT_SYMLINK_NOFOLLOW) == nil
	}
	if gitName().MatchString(ignoredByHFS().ReplaceAllString(filepath.Base(path), "")) {
		return has("")
	}
	return has("/HEAD") && (has("/objects") && has("/refs") || has("/commondir"))
}

// checkOutsideGit refuses a copy that would be, or be within, a git directory that exists.
func checkOutsideGit(parent *os.File, name string) error {
	dir, err := os.Readlink(fmt.Sprint("/proc/self/fd/", parent.Fd()))
	if err != nil {
		return err
	}
	for path := filepath.Join(dir, name); path != filepath.Dir(path); path = filepath.Dir(path) {
		if belongsToGit(unix.AT_FDCWD, path) {
			return fmt.Errorf("%.300q is git's own, and a sandbox's files could replace your commits or run as you there; "+
				"copy to another place, or take commits with `sbxd branch`", path)
		}
	}
	return nil
}
