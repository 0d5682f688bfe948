package service

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/caller"
)

// onEntry calls use with the sandbox that the caller names.
func (s *service) onEntry(who caller.Caller, target api.Target, use func(entry) error) error {
	e, err := s.find(who.UID, target.Sandbox)
	if err == nil {
		err = s.refuseGuarded(e)
	}
	if err != nil {
		return err
	}
	return use(e)
}

// forward passes a request to the supervisor of the caller's sandbox, and returns its first event.
func (s *service) forward(who caller.Caller, name string, request api.Request, files ...*os.File) (api.Event, error) {
	e, err := s.find(who.UID, name)
	if err == nil && request.Change == nil && request.Watch == nil {
		err = s.refuseGuarded(e)
	}
	if err != nil {
		return api.Event{}, err
	}
	return s.ask(e, request, files...)
}

func (s *service) ask(e entry, request api.Request, files ...*os.File) (api.Event, error) {
	event, _, err := s.askForFiles(e, request, files...)
	return event, err
}

// askForFiles also returns the descriptors that came with the event.
func (s *service) askForFiles(e entry, request api.Request, files ...*os.File) (api.Event, []*os.File, error) {
	id := s.liveID(e)
	if id == "" {
		return api.Event{}, nil, api.Errorf(api.NotRunning, "the sandbox %s is not running; `sbxd start %[1]s` starts it again", e.name)
	}
	conn, err := api.Dial(s.paths.ControlSocket(id))
	if err != nil {
		return api.Event{}, nil, api.Errorf(api.NotRunning, "the sandbox %s is starting or ending", e.name)
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return api.Event{}, nil, err
	}
	event, err := conn.Ask(request, files...)
	if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) {
		err = api.Errorf(api.NotRunning, "the sandbox %s has ended", e.name)
	}
	return event, conn.TakeFiles(), api.FromSupervisor(e.name, err)
}

// exec hands the connection to the supervisor, so that the command outlives this service too.
func (s *service) exec(conn *api.Conn, who caller.Caller, request api.Request) error {
	client, err := conn.File()
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := s.forward(who, request.Exec.Sandbox, request, client); err != nil {
		return err
	}
	return errHandedOver
}

// stop returns once the sandbox has ended.
func (s *service) stop(e entry) (err error) {
	id := s.liveID(e)
	for deadline := time.Now().Add(time.Minute); id != "" && s.liveID(e) == id; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("the sandbox %s has not ended; its `sbxd run` may be suspended", e.name), err)
		}
		_, err = s.ask(e, api.Request{Stop: &api.Target{}}) // it fails while the supervisor starts or ends
	}
	return nil
}

// change passes new rules to the supervisor, and each line of its warnings about them to the client.
func (s *service) change(conn *api.Conn, who caller.Caller, request api.Request) error {
	event, err := s.forward(who, request.Change.Sandbox, request)
	if err != nil {
		return err
	}
	for line := range strings.Lines(event.Notice) {
		if err := api.Send(conn, api.Event{Notice: strings.TrimSuffix(line, "\n")}); err != nil {
			return err
		}
	}
	return nil
}

// publish has the supervisor listen, so that the port outlives this service.
func (s *service) publish(conn *api.Conn, who caller.Caller, request api.Request) error {
	event, err := s.forward(who, request.Publish.Sandbox, request)
	if err != nil {
		return err
	}
	return api.Send(conn, event)
}

// renewSSHAgent leaves another user's sandbox, which root may name, with that user's agent.
func (s *service) renewSSHAgent(who caller.Caller, request api.Request) error {
	return s.onEntry(who, request.SSHAgent.Target, func(e entry) error {
		if e.uid != who.UID {
			return nil
		}
		_, err := s.ask(e, request)
		return err
	})
}
