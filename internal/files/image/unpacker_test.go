//go:build !unit

package image

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"sbxd/internal/files/image/layer"
	"sbxd/internal/lab/nstest"
)

func TestMain(m *testing.M) {
	nstest.Isolate()
	m.Run()
}

func TestOnlyADirectoryOfTheLayerIsMadeOpaque(t *testing.T) {
	top := t.TempDir()
	u := &unpacker{mounts: map[int]uint64{}}
	roots := map[string]int{"outside": unix.AT_FDCWD}
	for n, id := range []string{"ours", "other"} {
		root, err := makeDetached(filepath.Join(top, id))
		require.NoError(t, err)
		t.Cleanup(func() { root.Close() })
		roots[id] = int(root.Fd())
		u.mounts[n], _, err = mountOf(root)
		require.NoError(t, err)
	}
	require.NoError(t, os.WriteFile(top+"/ours/file", nil, 0o600))
	open := func(id string, name string) []*os.File {
		fd, err := unix.Openat(roots[id], name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		require.NoError(t, err)
		file := os.NewFile(uintptr(fd), name)
		t.Cleanup(func() { file.Close() })
		return []*os.File{file}
	}

	for _, files := range [][]*os.File{nil, open("outside", top), open("other", "."), open("ours", "file")} {
		require.ErrorContains(t, u.setOpaque(0, files), "only a directory of the layer")
	}
	require.Error(t, u.setOpaque(2, open("ours", ".")))
	require.False(t, layer.Opaque(top+"/ours"))
	require.NoError(t, u.setOpaque(0, open("ours", "../..")))
	for path, opaque := range map[string]bool{"ours": true, ".": false, "other": false, "ours/file": false} {
		require.Equal(t, opaque, layer.Opaque(filepath.Join(top, path)), path)
	}
}
