package layer

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sbxd/runtime"
)

func dir(name string) tar.Header  { return tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755} }
func file(name string) tar.Header { return tar.Header{Name: name, Mode: 0o644, Size: 3} }
func symlink(name, to string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: to, Mode: 0o777}
}

func link(name, to string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: to, Mode: 0o777}
}

func pack(t *testing.T, headers ...tar.Header) *bytes.Buffer {
	var b bytes.Buffer
	w := tar.NewWriter(&b)
	for _, h := range headers {
		require.NoError(t, w.WriteHeader(&h))
		w.Write(bytes.Repeat([]byte("x"), int(h.Size)))
	}
	require.NoError(t, w.Close())
	return &b
}

func roomy() *Budget { return &Budget{Bytes: 1 << 30, Files: 10_000} }

// outcome is what Extract would have needed privileges for.
type outcome struct {
	opaque []string // relative to the root
	owners map[runtime.Owner]bool
}

// extractTo makes root and unpacks into it. All files go to the current user.
func extractTo(t *testing.T, root string, stream io.Reader, budget *Budget) (outcome, error) {
	require.NoError(t, os.Mkdir(root, 0o700))
	opened, err := os.Open(root)
	require.NoError(t, err)
	defer opened.Close()
	result := outcome{owners: map[runtime.Owner]bool{}}
	err = Extract(stream, Target{
		Root: opened, Budget: budget,
		OnHost: func(owner runtime.Owner) runtime.Owner {
			result.owners[owner] = true
			return runtime.Owner{UID: os.Getuid(), GID: os.Getgid()}
		},
		SetOpaque: func(dir *os.File) error {
			path, err := os.Readlink(fmt.Sprint("/proc/self/fd/", dir.Fd()))
			if err == nil {
				path, err = filepath.Rel(root, path)
				require.True(t, filepath.IsLocal(path), "%s was made opaque", path)
			}
			result.opaque = append(result.opaque, path)
			return err
		},
	})
	return result, err
}

func extract(t *testing.T, headers ...tar.Header) (root string, result outcome) {
	root = filepath.Join(t.TempDir(), "root")
	result, err := extractTo(t, root, pack(t, headers...), roomy())
	require.NoError(t, err)
	return root, result
}

func stat(t *testing.T, parts ...string) (st unix.Stat_t) {
	require.NoError(t, unix.Lstat(filepath.Join(parts...), &st))
	return st
}

// snapshot has all that a change to a file would alter.
func snapshot(t testing.TB, top, except string) map[string]syscall.Timespec {
	changed := map[string]syscall.Timespec{}
	require.NoError(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
		if path == except {
			return fs.SkipDir
		}
		changed[path] = info.Sys().(*syscall.Stat_t).Ctim
		return err
	}))
	return changed
}

func TestNothingOutsideTheRootChanges(t *testing.T) {
	top := t.TempDir()
	outside, cache := filepath.Join(top, "outside"), filepath.Join(top, "cache")
	require.NoError(t, os.MkdirAll(outside+"/sub", 0o700))
	require.NoError(t, os.Mkdir(cache, 0o700))
	require.NoError(t, os.WriteFile(outside+"/secret", []byte("mine"), 0o600))
	before := snapshot(t, top, cache)
	time.Sleep(20 * time.Millisecond) // a ctime is as coarse as the clock's tick

	for _, to := range []string{outside, "../../outside", strings.Repeat("../", 20) + outside} {
		for name, c := range map[string]struct {
			headers []tar.Header
			err     string
		}{
			"dots":                   {[]tar.Header{file("../../outside/new")}, "leads out"},
			"dots after a name":      {[]tar.Header{file("/a/../../../outside/new")}, "leads out"},
			"absolute":               {[]tar.Header{file(outside + "/secret")}, ""},
			"through a symlink":      {[]tar.Header{symlink("s", to), file("s/new"), file("s/secret"), dir("s/sub")}, ""},
			"through two":            {[]tar.Header{symlink("a", "b/."), symlink("b", to), file("a/new")}, ""},
			"onto a symlink":         {[]tar.Header{symlink("s", to+"/secret"), file("s")}, ""},
			"directory on a symlink": {[]tar.Header{symlink("s", to), dir("s"), file("s/new")}, ""},
			"a parent is swapped":    {[]tar.Header{dir("d"), dir("d/sub"), file("d/.wh.new"), symlink("d", to), file("d/new")}, ""},
			"whiteouts":              {[]tar.Header{symlink("s", to), file("s/.wh.secret"), file("s/.wh.sub"), file("s/.wh..wh..opq")}, ""},
			"whiteout of the parent": {[]tar.Header{file(".wh...")}, "names no file"},
			"link with dots":         {[]tar.Header{link("l", "../../outside/secret")}, "leads out"},
			"absolute link":          {[]tar.Header{link("l", outside+"/secret")}, "not in the image"},
			"link through a symlink": {[]tar.Header{symlink("s", to), link("l", "s/secret")}, "not in the image"},
			"link to a symlink":      {[]tar.Header{symlink("s", to+"/secret"), link("l", "s"), file("l")}, ""},
			"link to the root":       {[]tar.Header{link("l", "/")}, "not permitted"},
			"link to a whiteout":     {[]tar.Header{file(".wh.a"), link("l", "a")}, "not in the image"},
			"directory as a marker":  {[]tar.Header{symlink("s", opaqueName), file("s/new")}, "opaque whiteout"},
			"root as a symlink":      {[]tar.Header{symlink(".", to), file("new")}, "must be a directory"},
			"loop":                   {[]tar.Header{symlink("s", "s"), file("s/new")}, "too many levels"},
		} {
			root := filepath.Join(cache, "root")
			_, err := extractTo(t, root, pack(t, c.headers...), roomy())
			if c.err == "" {
				require.NoError(t, err, name)
			} else {
				require.ErrorContains(t, err, c.err, name)
			}
			require.Equal(t, before, snapshot(t, top, cache), name)
			require.NoError(t, os.RemoveAll(root))
			require.NoError(t, os.Remove(cache), "%s left something beside the root", name)
			require.NoError(t, os.Mkdir(cache, 0o700))
			before = snapshot(t, top, cache)
		}
	}
}

func TestALayerGetsNoPowers(t *testing.T) {
	root, result := extract(t,
		tar.Header{Name: "su", Mode: 0o6755, PAXRecords: map[string]string{"SCHILY.xattr.security.capability": "\x01\x00\x00\x02" + strings.Repeat("\xff", 16)}},
		tar.Header{Name: "d", Typeflag: tar.TypeDir, Mode: 0o1777, PAXRecords: map[string]string{
			"SCHILY.xattr.trusted.overlay.redirect": "/etc", "SCHILY.xattr.trusted.overlay.opaque": "y", "SCHILY.xattr.user.overlay.opaque": "y",
		}},
		tar.Header{Name: "null", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3}, tar.Header{Name: "zeroes", Typeflag: tar.TypeChar},
		tar.Header{Name: "loop", Typeflag: tar.TypeBlock, Devmajor: 7}, tar.Header{Name: "fifo", Typeflag: tar.TypeFifo},
		tar.Header{Name: "negative", Uid: -0x7000_0000, Gid: 1 << 30, Format: tar.FormatGNU}, tar.Header{Name: "user", Uid: 1000, Gid: 50})
	names, _ := fs.Glob(os.DirFS(root), "*")
	require.Equal(t, []string{"d", "negative", "su", "user"}, names)
	require.EqualValues(t, unix.S_IFREG|0o755, stat(t, root, "su").Mode)
	require.EqualValues(t, unix.S_IFDIR|0o1777, stat(t, root, "d").Mode)
	require.Equal(t, map[runtime.Owner]bool{{}: true, {UID: 65534, GID: 65534}: true, {UID: 1000, GID: 50}: true}, result.owners)
	require.Empty(t, result.opaque)
	for _, name := range names {
		attributes := make([]byte, 1024)
		n, _ := unix.Llistxattr(filepath.Join(root, name), attributes)
		require.NotRegexp(t, "overlay|capability", string(attributes[:max(n, 0)]))
	}
}

func TestWhiteoutsHideOnlyLowerLayers(t *testing.T) {
	root, result := extract(t, file(".wh.gone"), file("kept"), file(".wh.kept"), file(".wh.again"), file("again/new"),
		file("opaque/new"), file("opaque/.wh.old"), file("opaque/.wh..wh..opq"), file("merged/new"), file(".wh..wh.plnk/1"),
		file("opaque/sub/.wh.old"), file("late/new"), file(".wh.late"), file(".wh.file"), file("file"))
	names, _ := fs.Glob(os.DirFS(root), "*/*")
	require.Equal(t, []string{"again/new", "late/new", "merged/new", "opaque/new", "opaque/sub"}, names)
	require.NoFileExists(t, root+"/opaque/sub/old")
	require.EqualValues(t, 3, stat(t, root, "file").Size)
	gone := stat(t, root, "gone")
	require.True(t, gone.Mode&unix.S_IFMT == unix.S_IFCHR && gone.Rdev == 0)
	require.EqualValues(t, 3, stat(t, root, "kept").Size)
	require.ElementsMatch(t, []string{"again", "late", "opaque"}, result.opaque)
}

func TestLinksAndTimesAreKept(t *testing.T) {
	then := time.Unix(1e9, 0)
	root, _ := extract(t, tar.Header{Name: "./usr/bin/", Typeflag: tar.TypeDir, Mode: 0o755, ModTime: then}, symlink("bin", "/usr/bin"),
		tar.Header{Name: "bin/a", Mode: 0o755, ModTime: then}, link("bin/b", "bin/a"), link("bin/a", "usr/bin/a"),
		file("other"), file("bin/implied/new"), file("bin/.wh..wh..opq"))
	require.Equal(t, stat(t, root, "usr/bin/a").Ino, stat(t, root, "usr/bin/b").Ino)
	require.Equal(t, then.Unix(), stat(t, root, "usr/bin/b").Mtim.Sec)
	require.Equal(t, then.Unix(), stat(t, root, "usr/bin").Mtim.Sec)
}

func TestBounds(t *testing.T) {
	try := func(budget *Budget, stream *bytes.Buffer) error {
		_, err := extractTo(t, filepath.Join(t.TempDir(), "root"), stream, budget)
		return err
	}
	big := tar.Header{Name: "big", Size: 1 << 20}
	require.NoError(t, try(&Budget{Bytes: 2 << 20, Files: 3}, pack(t, big, file("a"))))
	require.ErrorContains(t, try(&Budget{Bytes: 2 << 20, Files: 3}, pack(t, big, big)), "more than 2MiB")
	require.ErrorContains(t, try(&Budget{Bytes: 2 << 20, Files: 3}, pack(t, file("a/b/c/d"))), "more files")

	half := strings.Repeat("d/", maxDepth/2)
	require.NoError(t, try(roomy(), pack(t, symlink("s", half), file("s/"+half+"file"), file("d"))))
	require.ErrorIs(t, try(roomy(), pack(t, symlink("s", half), file("s/"+half+"d/file"))), errTooDeep)
	require.ErrorIs(t, try(roomy(), pack(t, dir(half+half+"d"))), errTooDeep)

	var huge bytes.Buffer
	require.NoError(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 60}))
	require.ErrorContains(t, try(&Budget{Bytes: 1 << 62, Files: 3}, &huge), "too full")

	cut := pack(t, big)
	cut.Truncate(5000)
	require.ErrorContains(t, try(roomy(), cut), "unexpected EOF")
}

// heapAtEOF measures the heap when a stream has been read to its end.
type heapAtEOF struct{ size uint64 }

func (h *heapAtEOF) Read([]byte) (int, error) {
	h.size = liveHeap()
	return 0, io.EOF
}

func liveHeap() uint64 {
	var stats goruntime.MemStats
	goruntime.GC()
	goruntime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestMemoryDoesNotGrowWithTheLayer(t *testing.T) {
	const entries, trailer = 1000, 1024
	parent := strings.Repeat(strings.Repeat("x", 250)+"/", 12)
	var headers []tar.Header
	for n := range entries / 2 {
		headers = append(headers, dir(fmt.Sprint(parent, "dir", n)), file(fmt.Sprint(parent, ".wh.", n)))
	}
	layer := pack(t, headers...)
	layer.Truncate(layer.Len() - trailer)
	before, after := liveHeap(), &heapAtEOF{}
	stream := io.MultiReader(layer, after)
	_, err := extractTo(t, filepath.Join(t.TempDir(), "root"), stream, &Budget{Bytes: 1 << 30, Files: 2 * entries})
	require.NoError(t, err)
	require.NotZero(t, after.size)
	require.Less(t, after.size, before+1<<20, "the names alone take 3 MB")
	goruntime.KeepAlive(layer)
}
