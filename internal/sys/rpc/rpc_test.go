package rpc

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// connect returns a client of the handlers, and a channel with what ended the server.
func connect(t *testing.T, handlers Handlers) (*Conn, <-chan error) {
	a, b, err := Pair()
	require.NoError(t, err)
	client, err := Open(a, 1<<20)
	require.NoError(t, err)
	server, err := Open(b, 1<<20)
	require.NoError(t, err)
	ended := make(chan error, 1)
	go client.Serve(nil)
	go func() { ended <- server.Serve(handlers) }()
	t.Cleanup(client.Close)
	return client, ended
}

type sample struct {
	Text  string
	Addr  netip.AddrPort
	None  netip.Addr
	When  time.Time
	Names map[string][]string
	Empty *string `json:"empty,omitempty"`
	Never time.Time
}

func TestValuesArriveAsTheyWereSent(t *testing.T) {
	const echo Method[sample, sample] = "echo"
	handlers := Handlers{}
	echo.Handle(handlers, func(_ context.Context, s sample) (sample, error) { return s, nil })
	conn, _ := connect(t, handlers)
	sent := sample{
		Text: "not UTF-8: \xff\x00" + strings.Repeat("x", 900_000), Addr: netip.MustParseAddrPort("[2001:db8::1]:443"),
		Empty: new(""), When: time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), Names: map[string][]string{"\xfe": {""}, "nil": nil, "empty": {}},
	}
	got, err := echo.Call(t.Context(), conn, sent)
	require.NoError(t, err)
	require.Equal(t, sent, got)
}

func TestMoreCallersThanSlotsEachGetTheirOwnResult(t *testing.T) {
	const double Method[int, int] = "double"
	handlers := Handlers{}
	double.Handle(handlers, func(_ context.Context, n int) (int, error) { return 2 * n, nil })
	conn, _ := connect(t, handlers)
	var callers sync.WaitGroup
	for n := range 8 * maxCalls {
		callers.Go(func() {
			got, err := double.Call(t.Context(), conn, n)
			assert.NoError(t, err)
			assert.Equal(t, 2*n, got)
		})
	}
	callers.Wait()
}

func TestNotificationsComeBeforeALaterCall(t *testing.T) {
	const add Method[int, []int] = "add"
	var seen []int
	handlers := Handlers{}
	add.HandleInOrder(handlers, func(_ context.Context, n int) ([]int, error) { seen = append(seen, n); return seen, nil })
	conn, _ := connect(t, handlers)
	require.NoError(t, errors.Join(add.Notify(conn, 1), add.Notify(conn, 2)))
	got, err := add.Call(t.Context(), conn, 3)
	require.NoError(t, err)
	require.Equal(t, []int{1, 2, 3}, got)
}

func TestFilesComeWithTheirCallAndAreClosedAfterIt(t *testing.T) {
	const write Method[string, None] = "write"
	handlers := Handlers{}
	write.Handle(handlers, func(ctx context.Context, text string) (None, error) {
		_, err := Files(ctx)[0].WriteString(text)
		return None{}, err
	})
	conn, _ := connect(t, handlers)
	r, w, err := os.Pipe()
	require.NoError(t, err)
	_, err = write.Call(t.Context(), conn, "hello", w)
	require.NoError(t, errors.Join(err, w.Close()))
	text, err := io.ReadAll(r)
	require.NoError(t, err)
	require.Equal(t, "hello", string(text))
}

func TestAnErrorCannotDriveATerminal(t *testing.T) {
	const fail Method[None, None] = "fail"
	handlers := Handlers{}
	fail.Handle(handlers, func(context.Context, None) (None, error) { return None{}, errors.New("a\x1b[2Jb\nc") })
	conn, _ := connect(t, handlers)
	_, err := fail.Call(t.Context(), conn, None{})
	require.EqualError(t, err, "a?[2Jb\nc")
}

func TestACallEndsWithItsContextOrItsConnection(t *testing.T) {
	const hang Method[None, None] = "hang"
	started := make(chan struct{})
	handlers := Handlers{}
	hang.Handle(handlers, func(ctx context.Context, _ None) (None, error) {
		started <- struct{}{}
		<-ctx.Done()
		return None{}, nil
	})
	conn, _ := connect(t, handlers)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-started; cancel(); <-started; conn.Close() }()
	_, err := hang.Call(ctx, conn, None{})
	require.ErrorIs(t, err, context.Canceled)
	_, err = hang.Call(t.Context(), conn, None{})
	require.ErrorIs(t, err, ErrClosed)
}

func TestAPeerThatBreaksTheRulesLosesTheConnection(t *testing.T) {
	const hang Method[None, None] = "hang"
	call := frame{kind: kindCall, method: string(hang), payload: []byte{0xa0}}
	for want, frames := range map[string][]frame{
		"more than 1MiB": {{kind: kindCall, method: string(hang), payload: make([]byte, 1<<20+1)}},
		"unknown call":   {{kind: kindCall, method: "other"}},
		"nobody made":    {{kind: kindResult, id: 7}},
		"too many calls": repeat(call, maxCalls+1),
	} {
		handlers := Handlers{}
		hang.Handle(handlers, func(ctx context.Context, _ None) (None, error) { <-ctx.Done(); return None{}, nil })
		conn, ended := connect(t, handlers)
		for _, f := range frames {
			conn.wire.write(f)
		}
		require.ErrorContains(t, <-ended, want)
	}
}

func repeat(f frame, n int) (frames []frame) {
	for range n {
		frames = append(frames, f)
	}
	return frames
}

func TestACallTakesFilesUpToTheLimitAndNoMore(t *testing.T) {
	const count Method[None, int] = "count"
	handlers := Handlers{}
	count.Handle(handlers, func(ctx context.Context, _ None) (int, error) { return len(Files(ctx)), nil })
	conn, _ := connect(t, handlers)
	files := slices.Repeat([]*os.File{os.Stderr}, maxFiles+1)
	got, err := count.Call(t.Context(), conn, None{}, files[:maxFiles]...)
	require.NoError(t, err)
	require.Equal(t, maxFiles, got)
	_, err = count.Call(t.Context(), conn, None{}, files...)
	require.ErrorContains(t, err, "at most 253 descriptors")
}

func TestTheEndOfAnotherConnectionIsNotTakenForThisOnes(t *testing.T) {
	const hang Method[None, None] = "hang"
	other, end := context.WithCancelCause(t.Context())
	handlers := Handlers{}
	hang.Handle(handlers, func(ctx context.Context, _ None) (None, error) {
		end(ErrClosed)
		<-ctx.Done()
		return None{}, nil
	})
	conn, _ := connect(t, handlers)
	_, err := hang.Call(other, conn, None{})
	require.ErrorIs(t, err, context.Canceled)
	require.NotErrorIs(t, err, ErrClosed)
}
