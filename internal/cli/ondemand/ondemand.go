// Package ondemand is how the sbxd command reaches the service: root gets one started if none is running.
// It runs this binary again, so no other program may use it.
package ondemand

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/install"
)

// Dial connects to the service of the installation that the environment names.
func Dial(ctx context.Context) (*net.UnixConn, error) {
	paths, err := install.FromEnv()
	if err != nil {
		return nil, err
	}
	if os.Geteuid() == 0 {
		return dialOrStart(ctx, paths)
	}
	conn, err := api.Connect(ctx, paths.Socket)
	if api.CodeOf(err) != "" {
		err = fmt.Errorf("%w, or run this with sudo", err)
	}
	return conn, err
}

func dialOrStart(ctx context.Context, paths install.Paths) (*net.UnixConn, error) {
	var ended <-chan error
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		conn, err := api.Connect(ctx, paths.Socket)
		switch {
		case api.CodeOf(err) != api.NoService:
			return conn, err
		case time.Now().After(deadline):
			return nil, fmt.Errorf("cannot reach the service at %s: it did not start within a minute; its log is %s",
				paths.Socket, paths.Log())
		case ended == nil:
			ended, err = startService(paths)
			if err != nil {
				return nil, fmt.Errorf("start the service: %w", err)
			}
		}
		select {
		case err := <-ended:
			if err != nil {
				return nil, err
			}
			ended = nil // another service held the lock, and may be leaving
		default:
		}
	}
}

// serviceEnv is all that a service takes from the environment of the command that starts it.
var serviceEnv = []string{"PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "SBXD_FAULTS", "GORACE"}

// startService returns a channel that gets the service's result when it ends.
func startService(paths install.Paths) (<-chan error, error) {
	// The service outlives us, and must not keep open a pipe that our parent is waiting on.
	if err := descriptor.KeepFromChildren(); err != nil {
		return nil, err
	}
	var complaint strings.Builder
	cmd := exec.Command("/proc/self/exe", "serve", "--on-demand")
	cmd.Args[0], cmd.Dir, cmd.Env, cmd.Stderr = "sbxd", "/", paths.Env(), &complaint
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	for _, name := range serviceEnv {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() {
		err := cmd.Wait()
		if text := strings.TrimSpace(strings.TrimPrefix(complaint.String(), "sbxd: ")); err != nil && text != "" {
			err = errors.New(text)
		}
		if err != nil {
			err = fmt.Errorf("the service did not start (its log is %s): %w", paths.Log(), err)
		}
		ended <- err
	}()
	return ended, nil
}
