package service

import (
	"context"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/descriptor"
)

// whileConnected returns a context that ends with the connection, on which nothing more is expected.
func whileConnected(conn *api.Conn) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, conn.UnixConn)
		cancel()
	}()
	return ctx
}

// untilHangup returns a context that ends when the client closes the connection. It reads nothing, and a client that
// has only shut down its sending side is still there.
func untilHangup(conn *api.Conn) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		for !hasHungUp(conn) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
	return ctx, cancel
}

func hasHungUp(conn *api.Conn) bool {
	socket := make([]unix.PollFd, 1)
	err := descriptor.Use(conn, func(fd int) error {
		socket[0].Fd = int32(fd)
		_, _ = unix.Poll(socket, 0) // after a failure, the next call asks again
		return nil
	})
	return err != nil || socket[0].Revents&unix.POLLHUP != 0
}

// hangsUpSoon waits a moment for the client to leave. It reads nothing, since what comes is for a supervisor.
func hangsUpSoon(client *os.File) bool {
	const waitMS = 20
	var ready int
	err := descriptor.Use(client, func(fd int) error {
		ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, waitMS) // a signal may interrupt it
		return nil
	})
	return err != nil || ready > 0
}
