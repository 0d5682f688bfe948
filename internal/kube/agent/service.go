package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/sandbox/guarded"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/install"
)

// service is the node's `sbxd serve`.
type service struct{ paths install.Paths }

// start returns once the service answers. Its log is a file, since the guards inherit it and outlive our output.
func (s service) start(ctx context.Context, binary string) (ended <-chan error, stop func(), err error) {
	if err := errors.Join(os.MkdirAll(s.paths.Run(), 0o700), descriptor.KeepFromChildren()); err != nil { // EnterNode left some open
		return nil, nil, err
	}
	log, err := os.OpenFile(s.paths.Log(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer log.Close()
	cmd := exec.Command(binary, "serve")
	cmd.Env, cmd.Dir, cmd.Stderr = append(s.paths.Env(), "PATH=/usr/sbin:/usr/bin:/sbin:/bin"), "/", log
	if roots := os.Getenv("SSL_CERT_FILE"); roots != "" {
		cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+roots)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // it is started from the main thread
	if err := cmd.Start(); err != nil {
		return nil, nil, err
	}
	result := make(chan error, 1)
	go func() { result <- cmp.Or(cmd.Wait(), errors.New("exit status 0")); close(result) }()
	stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
		<-result                                //nolint:errcheck // It was told to end.
	})
	for len(result) == 0 && ctx.Err() == nil && s.do(ctx, api.Request{List: &struct{}{}}) != nil {
		time.Sleep(10 * time.Millisecond)
	}
	return result, stop, nil
}

// dial returns a connection that is closed when ctx ends.
func (s service) dial(ctx context.Context) (conn *api.Conn, hangUp func(), err error) {
	socket, err := api.Connect(ctx, s.paths.Socket)
	if err != nil {
		return nil, nil, err
	}
	conn = api.NewConn(socket)
	forget := context.AfterFunc(ctx, func() { socket.Close() })
	return conn, func() { forget(); conn.Close() }, nil
}

// each sends a request, and passes on its events.
func (s service) each(ctx context.Context, request api.Request, files []*os.File, use func(api.Event)) error {
	conn, hangUp, err := s.dial(ctx)
	if err != nil {
		return err
	}
	defer hangUp()
	event, err := conn.Ask(request, files...)
	for ; err == nil && event.Exit == nil; err = cmp.Or(err, event.Err()) {
		use(event)
		event, err = api.Receive[api.Event](conn)
	}
	if err != nil && ctx.Err() != nil { // which has closed the socket
		return fmt.Errorf("the node's service has not answered in time: %w", ctx.Err())
	}
	return err
}

// ask returns the last event before the end.
func (s service) ask(ctx context.Context, request api.Request, files ...*os.File) (last api.Event, err error) {
	err = s.each(ctx, request, files, func(event api.Event) { last = event })
	return last, err
}

func (s service) do(ctx context.Context, request api.Request) error {
	_, err := s.ask(ctx, request)
	return err
}

// releaseAll ends every guard, and waits until the service has cleaned up.
func (s service) releaseAll(ctx context.Context) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		var failure error
		for _, r := range guarded.All(s.paths) {
			failure = errors.Join(failure, s.do(ctx, api.Request{Release: &api.Container{ID: r.Container}}))
		}
		if live, err := os.ReadDir(s.paths.Live()); err != nil || len(live) == 0 {
			return err
		} else if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("%d guards do not end", len(live)), failure)
		}
	}
}
