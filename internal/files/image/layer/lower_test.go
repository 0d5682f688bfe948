package layer

import (
	"archive/tar"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/runtime"
)

// extractOn unpacks on a lower directory, or alone if that is "". It lists the result, but for directories.
func extractOn(t *testing.T, lower string, headers ...tar.Header) (root string, files []string, err error) {
	open := func(path string) *os.File {
		dir, err := os.Open(path)
		require.NoError(t, err)
		t.Cleanup(func() { dir.Close() })
		return dir
	}
	root = t.TempDir()
	target := Target{
		Root: open(root), Alone: lower == "", Budget: roomy(), SetOpaque: func(*os.File) error { return nil },
		OnHost: func(runtime.Owner) runtime.Owner { return runtime.Owner{UID: os.Getuid(), GID: os.Getgid()} },
	}
	if lower != "" {
		target.Lower = open(lower)
	}
	err = Extract(pack(t, headers...), target)
	require.NoError(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	}))
	return root, files, err
}

func TestWhatALayerDoesNotListComesFromBelow(t *testing.T) {
	outside := t.TempDir()
	require.NoError(t, os.WriteFile(outside+"/secret", nil, 0o600))
	lower, _ := extract(t, file("usr/lib/a"), symlink("lib", "usr/lib"), symlink("usr/lib64", "../lib"), symlink("var/run", "/run"),
		symlink("out", outside), file("plain"), tar.Header{Name: "tmp", Typeflag: tar.TypeDir, Mode: 0o1777})
	before := snapshot(t, lower, "")
	for want, headers := range map[string][]tar.Header{
		"usr/lib/b":          {file("lib/b")},
		"usr/lib/sub/b":      {dir("usr"), file("usr/lib64/sub/b")},
		"usr/lib/a":          {file("lib/.wh.a")},
		"run/pid":            {file("var/run/pid")},
		"lib/listed":         {dir("lib"), file("lib/listed")},
		"lib/sub/listed":     {dir("lib"), file("lib/sub/listed")},
		"lib/removed":        {file(".wh.lib"), file("lib/removed")},
		"usr/lib64/opaque":   {file("usr/" + opaqueName), file("usr/lib64/opaque")},
		"lib/opaque":         {file(opaqueName), file("lib/opaque")},
		"plain/new":          {file("plain/new")},
		"copy":               {link("copy", "lib/a")},
		"usr/link":           {link("usr/link", "lib")},
		outside[1:] + "/new": {file("out/new")},
	} {
		_, files, err := extractOn(t, lower, headers...)
		require.NoError(t, err, want)
		require.Equal(t, []string{want}, files)
	}
	root, _, err := extractOn(t, lower, file("tmp/a"), link("copy", "usr/lib/a"))
	require.NoError(t, err)
	require.EqualValues(t, 0o1777, stat(t, root, "tmp").Mode&0o7777)
	require.EqualValues(t, 3, stat(t, filepath.Join(root, "copy")).Size)

	for _, headers := range [][]tar.Header{{link("l", "out/secret")}, {file(".wh.plain"), link("l", "plain")}, {link("l", "plain/a")}} {
		_, _, err := extractOn(t, lower, headers...)
		require.ErrorContains(t, err, "not in the image")
	}
	require.Equal(t, before, snapshot(t, lower, ""))
	require.NoFileExists(t, outside+"/new")
}

func TestOnlyALayerThatListsAllItUsesStandsAlone(t *testing.T) {
	_, _, err := extractOn(t, "", dir("a"), file("a/b"), symlink("s", "a"), file("s/c"), link("l", "s/b"), file(".wh.old"))
	require.NoError(t, err)
	for _, header := range []tar.Header{file("a/b"), file("a/.wh.b"), link("l", "other")} {
		_, _, err := extractOn(t, "", header)
		require.ErrorIs(t, err, ErrNeedsLower, header.Name)
	}
}
