package service

import (
	"errors"
	"fmt"
	"io"
	"os"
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
