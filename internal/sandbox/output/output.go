// Package output keeps what a detached sandbox writes, up to a limit.
package output

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"sbxd/internal/api"
)

// The log is JSON Lines. When the current file is full, it replaces the older one.
const (
	version        = 1
	current, older = "output.jsonl", "output.1.jsonl"
	fileSize       = 16 << 20
)

const pollInterval = 50 * time.Millisecond

type line struct {
	V     int  `json:"v"`
	Start bool `json:"start,omitempty"` // the sandbox was started again here
	api.Output
}

// Log writes a log. It is safe for concurrent use.
type Log struct {
	dir string

	mu   sync.Mutex
	file *os.File // nil while the next one cannot be made
	size int
}

// Create starts a log in dir, or goes on with that of an earlier start.
func Create(dir string) (*Log, error) {
	l := &Log{dir: dir}
	if err := l.open(); err != nil {
		return nil, err
	}
	if info, err := l.file.Stat(); err == nil && info.Size() > 0 {
		l.size = int(info.Size())
		_, _ = l.file.WriteString("\n") // a crash may have cut the last line short
		l.add(line{V: version, Start: true})
	}
	return l, nil
}

// Exists reports whether dir has a log.
func Exists(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, current))
	_, olderErr := os.Stat(filepath.Join(dir, older))
	return err == nil || olderErr == nil
}

func (l *Log) open() (err error) {
	l.file, err = os.OpenFile(filepath.Join(l.dir, current), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return err
}

// Add logs data. What the disk has no room for is dropped, since the command must not stall.
func (l *Log) Add(stream api.Stream, data []byte) {
	l.add(line{V: version, Output: api.Output{Stream: stream, Data: api.Bytes(data)}})
}

func (l *Log) add(entry line) {
	text, _ := json.Marshal(entry) // it cannot fail
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size >= fileSize && os.Rename(filepath.Join(l.dir, current), filepath.Join(l.dir, older)) == nil {
		l.file.Close()
		l.file, l.size = nil, 0
	}
	if l.file == nil && l.open() != nil { // the next line tries again
		return
	}
	n, _ := l.file.Write(append(text, '\n'))
	l.size += n
}

// Copy logs all that r holds.
func (l *Log) Copy(stream api.Stream, r io.Reader) {
	for buffer := make([]byte, 32<<10); ; {
		n, err := r.Read(buffer)
		if n > 0 {
			l.Add(stream, buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

// Read passes on the log in dir, and goes on while growing says so. Without a log, it fails with fs.ErrNotExist.
func Read(ctx context.Context, dir string, growing func() bool, use func(api.Output) error) error {
	return readLines(ctx, dir, growing, func(l line) error {
		if l.Start {
			return nil
		}
		return use(l.Output)
	})
}

// ReadLatest is Read for the recent output of the sandbox's latest start.
func ReadLatest(ctx context.Context, dir string, growing func() bool, use func(api.Output) error) error {
	const most = 1 << 20
	var recent []api.Output
	var size int
	var caughtUp bool
	var useErr error
	err := readLines(ctx, dir, func() bool {
		for _, o := range recent {
			if useErr == nil {
				useErr = use(o)
			}
		}
		recent, caughtUp = nil, true
		return useErr == nil && growing()
	}, func(l line) error {
		switch {
		case l.Start:
			recent, size = nil, 0
		case caughtUp:
			return use(l.Output)
		default:
			recent, size = append(recent, l.Output), size+len(l.Data)
			for ; size > most; recent = recent[1:] {
				size -= len(recent[0].Data)
			}
		}
		return nil
	})
	return errors.Join(useErr, err)
}

func readLines(ctx context.Context, dir string, growing func() bool, use func(line) error) error {
	var last *os.File // it stays open, so that no later file gets its inode
	defer func() { last.Close() }()
	for ctx.Err() == nil {
		file, err := openAfter(dir, last)
		if last != nil && errors.Is(err, fs.ErrNotExist) { // the writer has yet to make it
			if !growing() {
				break
			}
			time.Sleep(pollInterval)
			continue
		} else if err != nil {
			return err
		}
		first, rotated := last == nil, false
		last.Close()
		last = file
		err = readFile(ctx, file, func() bool {
			// A call of growing means that the reader has passed what was on disk when it began.
			if rotated = first && !isAt(file, filepath.Join(dir, current)); rotated {
				return false
			}
			more := growing()
			rotated = !isAt(file, filepath.Join(dir, current))
			return more && !rotated
		}, use)
		if err != nil || !rotated {
			return err
		}
	}
	return nil
}

// openAfter opens the file that follows last, or the first one if last is nil.
func openAfter(dir string, last *os.File) (*os.File, error) {
	// The current file is opened first, so that a rotation between the two calls skips nothing.
	newest, err := os.Open(filepath.Join(dir, current))
	if isAt(last, filepath.Join(dir, older)) {
		return newest, err
	}
	earlier, earlierErr := os.Open(filepath.Join(dir, older))
	if errors.Is(earlierErr, fs.ErrNotExist) {
		return newest, err
	}
	newest.Close()
	return earlier, earlierErr
}

func isAt(f *os.File, path string) bool {
	ours, err1 := f.Stat()
	theirs, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && os.SameFile(ours, theirs)
}

func readFile(ctx context.Context, f *os.File, growing func() bool, use func(line) error) error {
	var text []byte
	for r, more := bufio.NewReader(f), true; ; {
		part, err := r.ReadBytes('\n')
		switch text = append(text, part...); {
		case err == nil:
			if err := useLine(text, use); err != nil {
				return err
			}
			text = nil
		case !errors.Is(err, io.EOF):
			return err
		case !more:
			return nil
		default: // one more pass gets what was written before it stopped
			if more = ctx.Err() == nil && growing(); more {
				time.Sleep(pollInterval)
			}
		}
	}
}

func useLine(text []byte, use func(line) error) error {
	var l line
	if json.Unmarshal(text, &l) != nil {
		return nil //nolint:nilerr // A full disk cut it short.
	}
	if l.V != version {
		return fmt.Errorf("the log is in version %d of the format; upgrade sbxd", l.V)
	}
	return use(l)
}
