package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/descriptor"
)

// streams copies between a Command's readers and writers, and the pipes or the pty of the running command.
type streams struct {
	files  map[api.Stream]*os.File
	output sync.WaitGroup
	ended  atomic.Bool
	idle   chan struct{} // yields whenever the terminal has had no output for a moment

	mu  sync.Mutex
	err error // of the Command's readers and writers
}

// takeStreams takes the descriptors that came with the event Started.
func takeStreams(conn *api.Conn, names []api.Stream) (*streams, error) {
	s := &streams{files: map[api.Stream]*os.File{}, idle: make(chan struct{})}
	files := conn.TakeFiles()
	defer closeFiles(files)
	if len(files) != len(names) {
		return nil, errors.New("did not get the command's streams; too many files may be open")
	}
	for i, name := range names {
		f, err := interruptible(files[i])
		if err != nil {
			s.close()
			return nil, fmt.Errorf("take the command's streams: %w", err)
		}
		s.files[name] = f
	}
	return s, nil
}

// errStreamCount is for an event that comes with more or fewer pipes than it should.
var errStreamCount = errors.New("the service sent the wrong number of streams")

func closeFiles(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// interruptible returns a copy of the file on which Close ends a Write, even one that the command never reads.
func interruptible(f *os.File) (copied *os.File, err error) {
	err = descriptor.Use(f, func(fd int) error {
		if err := unix.SetNonblock(fd, true); err != nil {
			return err
		}
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err == nil {
			copied = os.NewFile(uintptr(duplicate), f.Name())
		}
		return err
	})
	return copied, err
}

func (s *streams) copy(command Command) {
	stdout, stderr := command.Stdout, command.Stderr
	if reflect.ValueOf(stdout).IsValid() && reflect.ValueOf(stdout).Comparable() && stdout == stderr {
		stdout = &lockedWriter{writer: stdout}
		stderr = stdout
	}
	for name, f := range s.files {
		switch name {
		case api.PTY:
			go s.copyInput(f, command.Stdin)
			s.output.Go(func() {
				if !s.copyOutput(stdout, f) {
					s.copyOutput(nil, f) // a terminal has no broken pipe, and a full one would block the command
				}
			})
		case api.Stdin:
			go func() { s.copyInput(f, command.Stdin); f.Close() }() // never waited for: the input may never end
		case api.Stdout:
			s.output.Go(func() { s.copyOutput(stdout, f); f.Close() })
		case api.Stderr:
			s.output.Go(func() { s.copyOutput(stderr, f); f.Close() })
		}
	}
}

func (s *streams) copyInput(to *os.File, from io.Reader) {
	if from == nil {
		return
	}
	if err, _ := copyPlain(to, from); err != nil { // the command need not read all of it
		s.fail(fmt.Errorf("read the command's input: %w", err))
	}
}

// copyOutput copies until either side ends, and reports whether all was written. If not, closing the pipe tells the
// command, as it would be told without us.
func (s *streams) copyOutput(to io.Writer, from *os.File) bool {
	if to == nil {
		to = io.Discard
	}
	reader := &outputReader{file: from, ended: &s.ended}
	if from == s.files[api.PTY] {
		reader.idle = s.idle
	}
	_, err := copyPlain(to, reader) // a pty ends with an error
	if err != nil && !isBrokenPipe(err) {
		s.fail(fmt.Errorf("write the command's output: %w", err))
	}
	return err == nil
}

func isBrokenPipe(err error) bool {
	return errors.Is(err, io.ErrClosedPipe) || errors.Is(err, unix.EPIPE)
}

// flush waits until the terminal's output so far is written. It gives up on children that go on writing.
func (s *streams) flush() {
	giveUp := time.After(2 * time.Second)
	for range 2 { // the first wait may have ended before that output came
		select {
		case <-s.idle:
		case <-giveUp:
			return
		}
	}
}

// copyPlain says which side failed. io.Copy does not, and would use splice(2), which holds a pipe's lock while it waits
// for the other side.
func copyPlain(to io.Writer, from io.Reader) (readErr, writeErr error) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return nil, err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return err, nil
		}
	}
}

func (s *streams) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = errors.Join(s.err, err)
}

// finish waits for the output of a command that has ended. Once ctx is done, it gives up on a writer that is stuck.
func (s *streams) finish(ctx context.Context) error {
	const stuckAfter = time.Second
	s.ended.Store(true)
	written := make(chan struct{})
	go func() { s.output.Wait(); close(written) }()
	select {
	case <-written:
	case <-ctx.Done():
		select {
		case <-written:
		case <-time.After(stuckAfter):
		}
	}
	s.close()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *streams) close() {
	for _, f := range s.files {
		f.Close()
	}
}

// outputReader reads a stream of the command's. Once the command has ended, it reads what is buffered, but does not
// wait for children that keep the stream open.
type outputReader struct {
	file     *os.File
	ended    *atomic.Bool
	idle     chan<- struct{}
	afterEnd int // bytes read since
}

func (r *outputReader) Read(p []byte) (int, error) {
	const pollMS, mostBuffered = 100, 2 << 20
	for r.afterEnd < mostBuffered {
		ended, ready := r.ended.Load(), 0
		err := descriptor.Use(r.file, func(fd int) error {
			ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, pollMS) // a signal may interrupt it
			return nil
		})
		if err != nil || ready == 0 && ended {
			break
		}
		if ready > 0 {
			n, err := r.file.Read(p)
			if ended {
				r.afterEnd += n
			}
			return n, err
		}
		select {
		case r.idle <- struct{}{}:
		default:
		}
	}
	return 0, io.EOF
}

type lockedWriter struct {
	mu     sync.Mutex
	writer io.Writer
}

func (w *lockedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writer.Write(p)
}
