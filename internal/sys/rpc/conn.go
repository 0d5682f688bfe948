package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/sys/unix"
)

// maxCalls bounds the calls under way in each direction. Further callers wait.
const maxCalls = 256

// Conn is one end of a connection. It is safe for concurrent use.
type Conn struct {
	wire             *wire
	ctx              context.Context // ends when nothing more can be read
	cancel           context.CancelCauseFunc
	calling, serving chan struct{}

	mu      sync.Mutex
	lastID  uint32
	waiting map[uint32]waiter
}

// waiter is a call under way.
type waiter struct {
	answer     chan frame
	wantsFiles bool
}

// Pair returns two connected Unix sockets, as Open takes.
func Pair() (a, b *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(pair[0]), "rpc"), os.NewFile(uintptr(pair[1]), "rpc"), nil
}

// Open takes over one end of a Pair. A message from the peer of more than maxMessage bytes ends the connection.
// Calls get their results only while Serve runs.
func Open(end *os.File, maxMessage int) (*Conn, error) {
	defer end.Close()
	socket, err := net.FileConn(end)
	if err != nil {
		return nil, err
	}
	c := &Conn{
		wire: newWire(socket.(*net.UnixConn), maxMessage), waiting: map[uint32]waiter{},
		calling: make(chan struct{}, maxCalls), serving: make(chan struct{}, maxCalls),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c, nil
}

// Serve reads messages until the connection ends. It returns ErrClosed, or what the peer did wrong.
func (c *Conn) Serve(handlers Handlers) error {
	defer c.wire.discard()
	for {
		f, err := c.wire.read()
		if err == nil {
			err = c.dispatch(handlers, f)
		}
		if err != nil {
			c.cancel(err)
			c.Close()
			return err
		}
	}
}

// Close ends the connection, and with it every call that waits.
func (c *Conn) Close() {
	c.cancel(ErrClosed)
	c.wire.socket.Close()
}

func (c *Conn) dispatch(handlers Handlers, f frame) error {
	h, known := handlers[f.method]
	switch {
	case f.kind == kindResult || f.kind == kindError:
		return c.deliver(f)
	case known && h.inOrder:
		c.reply(f, c.run(h, f))
		return nil
	case !known || f.kind != kindCall:
		closeAll(f.files)
		return fmt.Errorf("the other process made the unknown call %.40q", f.method)
	}
	select {
	case c.serving <- struct{}{}:
	default:
		closeAll(f.files)
		return errors.New("the other process made too many calls at once")
	}
	go func() {
		result := c.run(h, f)
		c.wire.writing.Lock() // a peer that reads no results keeps its slots
		defer c.wire.writing.Unlock()
		<-c.serving
		_ = c.wire.writeLocked(result) // Serve notices a peer that is gone
		closeAll(result.files)
	}()
	return nil
}

func (c *Conn) run(h handler, call frame) frame {
	ctx := c.ctx
	if call.files != nil {
		ctx = context.WithValue(ctx, filesKey{}, call.files)
		defer closeAll(call.files)
	}
	payload, files, err := h.serve(ctx, call.payload)
	if err != nil {
		return frame{kind: kindError, id: call.id, payload: []byte(err.Error())}
	}
	return frame{kind: kindResult, id: call.id, payload: payload, files: files}
}

func (c *Conn) reply(call, result frame) {
	if call.kind == kindCall {
		_ = c.wire.write(result) // the next read fails too
	}
}

func (c *Conn) deliver(result frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	caller, ok := c.waiting[result.id]
	if !caller.wantsFiles {
		closeAll(result.files)
	}
	if !ok {
		return errors.New("the other process answered a call that nobody made")
	}
	delete(c.waiting, result.id)
	<-c.calling
	caller.answer <- result
	return nil
}

func (c *Conn) call(ctx context.Context, call frame, wantsFiles bool) (frame, error) {
	select {
	case c.calling <- struct{}{}:
	case <-ctx.Done():
		return frame{}, c.whyGivenUp(ctx)
	case <-c.ctx.Done():
		return frame{}, context.Cause(c.ctx)
	}
	answer := make(chan frame, 1)
	c.mu.Lock()
	c.lastID++
	call.id = c.lastID
	c.waiting[call.id] = waiter{answer, wantsFiles}
	c.mu.Unlock()

	if err := c.wire.write(call); err != nil {
		c.Close()
		return frame{}, err
	}
	select {
	case result := <-answer:
		return result.outcome()
	case <-ctx.Done():
		return frame{}, c.whyGivenUp(ctx)
	case <-c.ctx.Done():
		if len(answer) > 0 { // the peer answered before it left
			return (<-answer).outcome()
		}
		return frame{}, context.Cause(c.ctx)
	}
}

// whyGivenUp returns the cause of ctx. If that is the end of another connection, whose handler made the call, it is
// hidden: ErrClosed would tell the caller that this one's process is gone.
func (c *Conn) whyGivenUp(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, ErrClosed) || c.ctx.Err() != nil {
		return cause
	}
	return ctx.Err()
}

func (f frame) outcome() (frame, error) {
	if f.kind == kindResult {
		return f, nil
	}
	// The text may reach a terminal.
	const longest = 16 << 10
	return frame{}, errors.New(strings.Map(func(c rune) rune {
		if c == '\n' || unicode.IsPrint(c) {
			return c
		}
		return '?'
	}, string(f.payload[:min(len(f.payload), longest)])))
}
