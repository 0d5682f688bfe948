package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func newStore(t *testing.T, limit int64) Store {
	return Store{Dir: filepath.Join(t.TempDir(), "1000"), Limit: limit}
}

func create(t *testing.T, s Store, name string) *Writer {
	w, err := s.Create(name, "id")
	require.NoError(t, err)
	return w
}

// add appends records whose Conn counts up.
func add(w *Writer, verdict Verdict, from, to int) {
	for i := from; i <= to; i++ {
		w.Append(Record{V: Version, Time: Time{time.Now()}, Kind: Connect, Verdict: verdict, Conn: uint64(i), Name: "api.example.com"})
	}
}

func readAll(t *testing.T, log Log) (records []Record) {
	require.NoError(t, log.Read(context.Background(), false, func(r Record) error { records = append(records, r); return nil }))
	return records
}

// requireAccounted checks that each of one stream's n records is there, or is counted by a lost record in its place.
func requireAccounted(t *testing.T, records []Record, n int) (lost int) {
	t.Helper()
	var count uint64
	for _, r := range records {
		if count += r.weight(); r.Kind == Lost {
			lost += int(r.Count)
		} else {
			require.Equal(t, count, r.Conn)
		}
	}
	require.EqualValues(t, n, count)
	return lost
}

func awaitRecords(t *testing.T, w *Writer, n uint64) {
	require.Eventually(t, func() bool {
		var count uint64
		w.log.Read(context.Background(), false, func(r Record) error { count += r.weight(); return nil })
		return count == n
	}, time.Minute, 20*time.Millisecond)
}

func sizeOf(t *testing.T, dir string) (size int64) {
	require.NoError(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return err
	}))
	return size
}

func TestAFullLogKeepsItsStartAndItsEnd(t *testing.T) {
	s := newStore(t, 1<<20)
	w := create(t, s, "box")
	add(w, Allow, 1, 3000)
	require.NoError(t, w.Close())
	records := readAll(t, w.log)
	require.Positive(t, requireAccounted(t, records, 3000))
	require.Equal(t, []uint64{1, 3000}, []uint64{records[0].Conn, records[len(records)-1].Conn})
	require.LessOrEqual(t, sizeOf(t, w.log.dir), s.Limit/4*3/4)
	require.Greater(t, sizeOf(t, w.log.dir), s.Limit/8)
}

func TestAFloodOfRefusalsPushesOutNothingElse(t *testing.T) {
	s := newStore(t, 1<<20)
	earlier := create(t, s, "earlier")
	add(earlier, Allow, 1, 1000)
	require.NoError(t, earlier.Close())
	w := create(t, s, "box")
	add(w, Allow, 1, 500)
	add(w, Deny, 1, 4000)
	add(w, Allow, 501, 1000)
	require.NoError(t, w.Close())
	records := readAll(t, w.log)
	allowed := func(r Record) bool { return r.Verdict == Allow }
	require.Zero(t, requireAccounted(t, slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return !allowed(r) }), 1000))
	require.Positive(t, requireAccounted(t, slices.DeleteFunc(records, allowed), 4000))
	require.LessOrEqual(t, sizeOf(t, w.log.dir), s.Limit/4)
	require.Zero(t, requireAccounted(t, readAll(t, earlier.log), 1000))
}

func TestAppendDoesNotWaitForTheDisk(t *testing.T) {
	s := newStore(t, 1<<30)
	w := create(t, s, "box")
	tally := filepath.Join(s.Dir, "tally")
	require.NoError(t, unix.Mkfifo(tally, 0o600)) // opening it hangs, as a disk may
	add(w, Allow, 1, 1)
	awaitRecords(t, w, 1)
	add(w, Allow, 2, maxPending+101)
	reader, err := os.OpenFile(tally, os.O_RDWR, 0)
	require.NoError(t, err)
	defer reader.Close()
	require.NoError(t, w.Close())
	require.Equal(t, 100, requireAccounted(t, readAll(t, w.log), maxPending+101))
}

func TestTheUsersLimit(t *testing.T) {
	s := newStore(t, 1<<20)
	running := create(t, s, "running")
	add(running, Allow, 1, 300)
	for i := range 40 {
		w := create(t, s, fmt.Sprint("box", i))
		add(w, Allow, 1, 300)
		require.NoError(t, w.Close())
		require.LessOrEqual(t, sizeOf(t, s.Dir), s.Limit)
	}
	require.NoError(t, running.Close())
	require.Zero(t, requireAccounted(t, readAll(t, running.log), 300), "the oldest, but it was running")
	logs, err := s.Logs(func(name, _ string) bool { return name != "running" })
	require.NoError(t, err)
	require.Less(t, len(logs), 40, "even emptied logs go in the end")
	require.Equal(t, 300, requireAccounted(t, readAll(t, logs[0]), 300))
	require.Equal(t, "box39", logs[len(logs)-1].Sandbox)
	require.Zero(t, requireAccounted(t, readAll(t, logs[len(logs)-1]), 300))
}

func TestRunningLogsShareTheUsersLimit(t *testing.T) {
	s := newStore(t, 1<<20)
	var writers []*Writer
	for i := range 10 {
		w := create(t, s, fmt.Sprint("box", i))
		add(w, Allow, 1, 1200)
		awaitRecords(t, w, 1200)
		writers = append(writers, w)
	}
	require.Eventually(t, func() bool {
		logs, _ := s.Logs(nil)
		var size int64
		for _, log := range logs {
			size += measure(log).size * block
		}
		return size <= s.Limit
	}, time.Minute, 20*time.Millisecond)
	for _, w := range writers {
		require.NoError(t, w.Close())
		requireAccounted(t, readAll(t, w.log), 1200)
	}
}

func TestAFailedWriteIsCounted(t *testing.T) {
	w := create(t, newStore(t, 1<<30), "box")
	var before unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &before))
	signal.Ignore(unix.SIGXFSZ)
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1000, Max: before.Max})) // a write stops in mid-line
	add(w, Allow, 1, 100)
	err := w.Close()
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &before))
	require.ErrorIs(t, err, unix.EFBIG)
	require.Positive(t, requireAccounted(t, readAll(t, w.log), 100))
}

func TestFollowingWhileSegmentsComeAndGo(t *testing.T) {
	w := create(t, newStore(t, 1<<20), "box")
	var records []Record
	done := make(chan error)
	go func() {
		done <- w.log.Read(context.Background(), true, func(r Record) error { records = append(records, r); return nil })
	}()
	for i := range 30 {
		add(w, Allow, i*200+1, i*200+200)
		time.Sleep(10 * time.Millisecond)
	}
	require.NoError(t, w.Close())
	require.NoError(t, <-done)
	requireAccounted(t, records, 6000)
}

// The files are spelt out: later releases must go on reading them.
func TestVersion1AfterACrash(t *testing.T) {
	s := newStore(t, 1<<20)
	dir := filepath.Join(s.Dir, "v1.1798192800000000000.9f2c.my.box")
	line := func(second, conn int) string {
		return fmt.Sprintf(`{"v":1,"time":"2026-12-25T10:00:0%d.000Z","conn":%d,"kind":"connect"}`+"\n", second, conn)
	}
	require.NoError(t, os.MkdirAll(dir, 0o700))
	for name, text := range map[string]string{
		"running":                    "",
		"main.000000000000.jsonl":    line(1, 1) + "\x00\x00\x00\n" + line(3, 3),
		"main.000000000010.jsonl":    line(4, 11) + line(5, 12)[:30],
		"refused.000000000000.jsonl": line(2, 99),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	logs, err := s.Logs(nil)
	require.NoError(t, err)
	require.Equal(t, []string{"my.box", "9f2c", "crashed"}, []string{logs[0].Sandbox, logs[0].ID, string(logs[0].State)})
	var got []string
	for _, r := range readAll(t, logs[0]) {
		got = append(got, strings.TrimSpace(fmt.Sprint(r.Kind, " ", r.Conn+r.Count, " ", r.Reason)))
	}
	require.Equal(t, []string{
		"connect 1", "lost 1 damaged line", "connect 99", "connect 3", "lost 7 no room", "connect 11", "lost 1 damaged line",
		"lost 0 the supervisor died",
	}, got)
}

func TestJSONIsSafeForATerminal(t *testing.T) {
	const hostile = "é\x1b[2J\x7f\u009b31m\u202e\u2066\U000e0041\n"
	text, err := json.Marshal(Record{Name: hostile, Process: Process{Comm: "\x9b"}})
	require.NoError(t, err)
	require.Contains(t, string(text), `"é\u001b[2J\u007f\u009b31m\u202e\u2066\udb40\udc41\n"`)
	require.Equal(t, string(text), Printable(string(text)))
	var back Record
	require.NoError(t, json.Unmarshal(text, &back))
	require.Equal(t, hostile, back.Name)
}

func BenchmarkCreate(b *testing.B) {
	s := Store{Dir: b.TempDir(), Limit: 1 << 30}
	for b.Loop() {
		w, _ := s.Create("box", "id")
		w.Close()
	}
}
