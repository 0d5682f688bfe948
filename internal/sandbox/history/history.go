// Package history keeps what a session has written to its terminal, for the next client that attaches.
//
// The start of a long output cannot simply be dropped, since it set the terminal's modes. Root must not parse it either.
// So a short-lived worker replaces it with a replay, which has the same effect on a terminal.
package history

import (
	"context"
	"log/slog"
	"time"

	"sbxd/internal/sandbox/screen"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

// limit is the size at which a history is shortened.
const limit = 2 << 20

const shorten rpc.Method[[]byte, []byte] = "shorten"

// Role is the worker that shortens a history.
var Role = &worker.Role{Name: "history", Memory: 128 << 20, Serve: func(*rpc.Conn) rpc.Handlers {
	handlers := rpc.Handlers{}
	shorten.Handle(handlers, func(_ context.Context, output []byte) ([]byte, error) { return screen.Replay(output), nil })
	return handlers
}}

// History is one session's. It is not safe for concurrent use.
type History struct {
	Caller caller.Caller
	Cgroup runtime.Cgroup

	output []byte
}

// Bytes returns the history. Later calls do not change the result.
func (h *History) Bytes() []byte { return h.output }

// Add appends output.
func (h *History) Add(output []byte) {
	h.output = append(h.output, output...)
	if len(h.output) < limit {
		return
	}
	replay, err := h.replay()
	if err != nil {
		slog.Error("shorten a terminal's history; its modes may be lost", "err", err)
		replay = h.output[len(h.output)-screen.MaxReplay:]
	}
	h.output = replay
}

func (h *History) replay() ([]byte, error) {
	process, err := Role.Start(worker.Config{Identity: worker.AsCaller(h.Caller), Cgroup: h.Cgroup, MaxMessage: limit / 2})
	if err != nil {
		return nil, err
	}
	defer process.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	replay, err := shorten.Call(ctx, process.Conn, h.output)
	return replay, process.Explain(err)
}
