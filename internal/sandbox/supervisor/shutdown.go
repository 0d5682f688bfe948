package supervisor

import (
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"time"

	"sbxd/internal/sys/systemd"
)

var errShutdown = errors.New("systemd is stopping the sandbox")

// shutdown knows whether systemd is stopping the sandbox's scope, as it does when the machine shuts down.
type shutdown struct {
	ask   func() (bool, error)
	begun atomic.Bool
}

// hasBegun asks systemd, unless that has said yes before.
func (d *shutdown) hasBegun() bool {
	if d.begun.Load() {
		return true
	}
	begun, err := d.ask()
	if err != nil {
		slog.Error("ask systemd whether it is stopping a sandbox", "err", err)
	}
	if begun {
		d.begun.Store(true)
	}
	return begun
}

// watchShutdown stops the sandbox when systemd stops its scope. Others send the same signal, so systemd is asked.
func (s *sandbox) watchShutdown() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, systemd.StopSignal)
	missed := time.After(time.Second) // the signal may have come before this; a short run need not ask
	go func() {
		for {
			select {
			case <-signals:
			case <-missed:
			}
			if s.shutdown.hasBegun() {
				s.stop(errShutdown)
				return
			}
		}
	}()
}

// endsAtShutdown reports whether a shutdown has ended the command. One can reach the client before the scope.
func (s *sandbox) endsAtShutdown() bool {
	if s.client.signalled.Load() || s.stopping.Err() != nil {
		return s.shutdown.hasBegun()
	}
	return false
}
