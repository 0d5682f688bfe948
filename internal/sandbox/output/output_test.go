package output

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
)

func TestALogGoesOnAfterACrashAndKnowsItsLatestStart(t *testing.T) {
	dir := t.TempDir()
	require.False(t, Exists(dir))
	for _, text := range []string{"first ", "second"} {
		log, err := Create(dir)
		require.NoError(t, err)
		log.Add(api.PTY, []byte(text))
		_, err = log.file.WriteString(`{"v":1,"stream":"p`)
		require.NoError(t, err)
		require.NoError(t, log.file.Close())
	}
	var text string
	ended, collect := func() bool { return false }, func(o api.Output) error { text += string(o.Data); return nil }
	require.NoError(t, Read(t.Context(), dir, ended, collect))
	require.Equal(t, "first second", text)
	text = ""
	require.NoError(t, ReadLatest(t.Context(), dir, ended, collect))
	require.Equal(t, "second", text)
}

func TestAReaderSkipsNothingThatIsStillOnDisk(t *testing.T) {
	dir := t.TempDir()
	log, err := Create(dir)
	require.NoError(t, err)
	rotateTo := func(text string) {
		log.size = fileSize
		log.Add(api.PTY, []byte(text))
	}
	log.Add(api.PTY, []byte("a"))
	rotateTo("b")
	// The log rotates while the older file is read, and twice while a later one is.
	meanwhile := map[string][]string{"a": {"c"}, "c": {"d", "e"}}
	var text string
	require.NoError(t, Read(t.Context(), dir, func() bool { return false }, func(o api.Output) error {
		text += string(o.Data)
		for _, next := range meanwhile[string(o.Data)] {
			rotateTo(next)
		}
		return nil
	}))
	require.Equal(t, "abcde", text)
}

func TestAReaderEndsWithItsContext(t *testing.T) {
	dir := t.TempDir()
	log, err := Create(dir)
	require.NoError(t, err)
	log.Add(api.PTY, []byte("a"))
	ctx, cancel := context.WithCancel(t.Context())
	calls := 0
	require.NoError(t, Read(ctx, dir, func() bool { return true }, func(api.Output) error {
		calls++
		require.Equal(t, 1, calls)
		cancel()
		return nil
	}))
}

func TestAReaderThatNeverCatchesUpIsStillAskedWhetherToGoOn(t *testing.T) {
	dir := t.TempDir()
	log, err := Create(dir)
	require.NoError(t, err)
	log.Add(api.PTY, []byte("a"))
	asked, rotations := false, 0
	require.NoError(t, Read(t.Context(), dir, func() bool { asked = true; return false }, func(api.Output) error {
		if !asked && rotations < 10 {
			rotations++
			log.size = fileSize
			log.Add(api.PTY, []byte("a"))
		}
		return nil
	}))
	require.Equal(t, 2, rotations, "ReadLatest sends nothing before that")
}
