package service

import (
	"errors"
	"fmt"
	"io/fs"

	"sbxd/internal/api"
	"sbxd/internal/sandbox/output"
	"sbxd/internal/sys/caller"
)

// attach hands the connection to the supervisor that holds the session's terminal. It waits for one that is starting.
func (s *service) attach(conn *api.Conn, e entry, request *api.Attach) error {
	client, err := conn.File()
	if err != nil {
		return err
	}
	defer client.Close()
	for s.liveID(e) != "" {
		_, err := s.ask(e, api.Request{Attach: request}, client)
		switch code := api.CodeOf(err); {
		case err == nil:
			return errHandedOver
		case code == api.NoTerminal || code == api.OldSupervisor:
			return s.showLatest(conn, e, fmt.Sprintf(
				"%s has no terminal, so it gets no input; Ctrl-C leaves it running, and `sbxd exec %[1]s` starts a shell", e.name))
		case code != api.NotRunning || hangsUpSoon(client):
			return err
		}
	}
	if request.JustStarted {
		return s.showLatest(conn, e, "")
	}
	return s.showLatest(conn, e, fmt.Sprintf("%s has ended, and this is its last output; `sbxd start %[1]s` starts it again", e.name))
}

// showLatest sends a notice, the output of the sandbox's latest start until that has ended, and its exit status.
func (s *service) showLatest(conn *api.Conn, e entry, notice string) error {
	id, dir := s.liveID(e), s.paths.Workspace(e.uid, e.name)
	if !output.Exists(dir) && id != "" {
		return fmt.Errorf("the session of %s belongs to the `sbxd run` that started it; `sbxd exec %[1]s` starts a shell beside it", e.name)
	} else if !output.Exists(dir) {
		return api.Errorf(api.NotRunning, "the sandbox %s is not running; `sbxd start %[1]s` starts it again", e.name)
	}
	if err := api.Send(conn, api.Event{Notice: notice}); err != nil {
		return err
	}
	connected := whileConnected(conn)
	growing := func() bool { return id != "" && s.liveID(e) == id }
	err := output.ReadLatest(connected, dir, growing, func(o api.Output) error { return api.Send(conn, api.Event{Output: &o}) })
	if err != nil && !errors.Is(err, fs.ErrNotExist) || connected.Err() != nil {
		return errors.Join(err, connected.Err())
	}
	w, err := s.workspace(e)
	if err != nil || w.Exit == nil {
		return api.Errorf(api.NotRunning, "the sandbox %s has ended with no exit status: it was removed, or its supervisor died", e.name)
	}
	_ = api.Send(conn, api.Event{Exit: w.Exit}) // there may be nobody to tell
	return errHandedOver
}

func (s *service) logs(conn *api.Conn, who caller.Caller, request *api.Logs) error {
	return s.onEntry(who, request.Target, func(e entry) error {
		id := s.liveID(e)
		growing := func() bool { return request.Follow && id != "" && s.liveID(e) == id }
		err := output.Read(whileConnected(conn), s.paths.Workspace(e.uid, e.name), growing, func(o api.Output) error {
			return api.Send(conn, api.Event{Output: &o})
		})
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the output of %s went to the command that started it; only a sandbox started with -d has a log", e.name)
		}
		return err
	})
}
