package workspace

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"sbxd/internal/caller"
	"sbxd/runtime"
)

func copyTree(who caller.Caller, source *os.File, to string, owner runtime.Owner, omit []string) error {
	from, err := os.OpenRoot(fmt.Sprintf("/proc/self/fd/%d", source.Fd()))
	if err != nil {
		return err
	}
	return fs.WalkDir(from.FS(), ".", func(path string, d fs.DirEntry, err error) error {
		target := filepath.Join(to, path)
		if err != nil || slices.Contains(omit, path) {
			if d.IsDir() {
				return fs.SkipDir
			}
			return err
		}
		info, _ := d.Info()
		switch d.Type() {
		case fs.ModeDir:
			err = os.MkdirAll(target, 0o755)
		case 0:
			var f *os.File
			if who.Do(func() (err error) { f, err = from.Open(path); return }) != nil {
				return nil
			}
			defer f.Close()
			out, _ := os.OpenFile(target, os.O_CREATE|os.O_WRONLY, info.Mode().Perm())
			_, err = io.Copy(out, f)
			out.Close()
		default:
			return nil
		}
		return errors.Join(err, os.Lchown(target, owner.UID, owner.GID))
	})
}
