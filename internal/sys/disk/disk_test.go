package disk

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// nest makes a chain of directories. Some levels have siblings, which are found only by coming back up.
func nest(t *testing.T, top string, depth int) {
	fd, err := unix.Open(top, openDirectory, 0)
	require.NoError(t, err)
	for i := range depth {
		for j := 0; j < 8 && i%100 == 50; j++ {
			require.NoError(t, unix.Mkdirat(fd, fmt.Sprint("sibling", j), 0o700))
			file, err := unix.Openat(fd, fmt.Sprint("sibling", j, "/file"), unix.O_WRONLY|unix.O_CREAT, 0o600)
			require.NoError(t, err)
			_, err = unix.Write(file, make([]byte, 64<<10))
			require.NoError(t, err)
			unix.Close(file)
		}
		require.NoError(t, unix.Mkdirat(fd, "d", 0o700))
		inner, err := unix.Openat(fd, "d", openDirectory, 0)
		require.NoError(t, err)
		unix.Close(fd)
		fd = inner
	}
	unix.Close(fd)
}

func limitDescriptors(t *testing.T, most uint64) {
	var old unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &old))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: most, Max: old.Max}))
	t.Cleanup(func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &old)) })
}

func TestADeepTreeIsMeasuredAndRemovedWithFewDescriptors(t *testing.T) {
	top, outside := t.TempDir(), t.TempDir()
	nest(t, top, 3000)
	for i := range 500 { // more than one read of the directory returns
		require.NoError(t, os.Mkdir(filepath.Join(top, fmt.Sprint("wide", i)), 0o700))
	}
	require.NoError(t, os.WriteFile(outside+"/file", make([]byte, 1<<20), 0o600))
	require.NoError(t, os.Symlink(outside, top+"/link"))
	blocks, err := exec.Command("find", top, "-printf", `%b\n`).Output()
	require.NoError(t, err)
	var want int64
	for field := range strings.FieldsSeq(string(blocks)) {
		n, _ := strconv.ParseInt(field, 10, 64)
		want += n*512 + 256
	}

	limitDescriptors(t, 2*maxOpen)
	size, err := Measure(top, top+"/missing")
	require.NoError(t, err)
	require.Equal(t, want, size)
	require.NoError(t, RemoveAll(top))
	require.NoDirExists(t, top)
	require.NoError(t, RemoveAll(top))
	require.FileExists(t, outside+"/file")
}

func TestWhatCannotBeReachedIsAnError(t *testing.T) {
	top := t.TempDir()
	nest(t, top, maxOpen)
	limitDescriptors(t, maxOpen/2)
	_, err := Measure(top)
	require.ErrorIs(t, err, unix.EMFILE)
	require.ErrorIs(t, RemoveAll(top), unix.EMFILE)
}

func TestADirectoryThatIsMovedDoesNotLeadOutOfTheTree(t *testing.T) {
	top, outside := t.TempDir(), t.TempDir()
	const depth = maxOpen + 4
	nest(t, top, depth)
	m := measurement{buffer: make([]byte, 4096)}
	_, err := m.count(unix.AT_FDCWD, top)
	for err == nil && len(m.levels) <= depth {
		err = m.advance()
	}
	require.NoError(t, err)
	require.NoError(t, os.Rename(top+strings.Repeat("/d", depth), outside+"/d"))
	require.ErrorIs(t, m.leave(), errMoved)
}

func TestADirectoryThatIsRemovedMeanwhileIsNoError(t *testing.T) {
	top := t.TempDir() + "/top"
	require.NoError(t, os.MkdirAll(top+"/a/b", 0o700))
	m := measurement{buffer: make([]byte, 4096)}
	_, err := m.count(unix.AT_FDCWD, top)
	for err == nil && len(m.levels) < 3 {
		err = m.advance()
	}
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(top))
	for len(m.levels) > 0 {
		require.NoError(t, m.advance())
	}
}

func TestHardLinksCountOnce(t *testing.T) {
	top := t.TempDir()
	require.NoError(t, os.WriteFile(top+"/0", make([]byte, 1<<20), 0o600))
	alone := Usage(top)
	for i := 1; i < 10; i++ {
		require.NoError(t, os.Link(top+"/0", fmt.Sprint(top, "/", i)))
	}
	require.InDelta(t, alone, Usage(top), 1000)
}
