package policy

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPathLeadsThroughTheProjectWhereverItEnds(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	project := dir + "/project"
	require.NoError(t, errors.Join(os.Mkdir(project, 0o755), os.Mkdir(dir+"/project2", 0o755),
		os.Symlink("../project2", project+"/out"), os.Symlink("project", dir+"/in")))
	for path, want := range map[string]bool{
		project: true, project + "/missing/key": true, project + "/out/key": true, dir + "/in/key": true, dir + "/in/out": true,
		dir: false, dir + "/project2/key": false, "relative/key": false, "": false,
	} {
		require.Equal(t, want, leadsThrough(project, path), path)
		require.False(t, leadsThrough("", path), path)
	}
}
