package supervisor

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/backend"
	"sbxd/internal/egress/guard"
	"sbxd/internal/egress/sshagent"
	"sbxd/internal/sandbox/builtin"
	"sbxd/runtime"
)

// listenForControl answers the requests that the service forwards, for as long as this process lives.
func (s *sandbox) listenForControl() error {
	listener, err := api.Listen(s.paths.ControlSocket(s.spec.ID))
	if err != nil {
		return err
	}
	go api.Serve(listener, s.serveControl)
	return nil
}

func (s *sandbox) serveControl(conn *api.Conn) {
	request, err := api.ReceiveRequest(conn)
	switch {
	case err != nil:
	case request.Change != nil:
		err = s.change(conn, request.Change)
	case request.Watch != nil:
		err = api.Send(conn, api.Event{Activity: s.guard.Activity(request.Watch.MaxConns)})
	case request.Exec != nil:
		err = s.exec(conn, request.Exec)
	case request.SSHAgent != nil:
		err = s.renewSSHAgent(string(request.SSHAgent.Socket))
	case request.Attach != nil:
		err = s.attach(conn)
	case request.Publish != nil:
		err = s.publish(conn, request.Publish.Port)
	case request.Copy != nil:
		err = s.sendView(conn, request.Copy.Into)
	case request.Stop != nil:
		s.stop(errors.New("`sbxd stop` or `sbxd rm` asked for it"))
		<-s.ended
	default:
		err = api.Errorf(api.OldSupervisor, "this sandbox was started by an older sbxd, which does not know this request")
	}
	api.Finish(conn, err)
}

// change applies `sbxd allow` and `sbxd deny`, during a setup too.
func (s *sandbox) change(service *api.Conn, c *api.Change) error {
	var warnings string
	err := s.life.with(func(w *workload) error {
		inForce, err := s.guard.Change(c.Allow, c.Deny)
		if inForce == nil {
			return err
		}
		warnings = guard.Warnings(inForce, c.Allow)
		return errors.Join(err, w.notes.SetPolicy(inForce), s.rememberChange(w, *c, err == nil))
	})
	if err != nil || warnings == "" {
		return err
	}
	return api.Send(service, api.Event{Notice: warnings})
}

// sendView gives the service a mount of the sandbox's root, for `sbxd cp`.
func (s *sandbox) sendView(service *api.Conn, writable bool) error {
	var view *os.File
	err := s.life.whileRunning(func(w *workload) (err error) {
		view, err = w.View(writable)
		return err
	})
	if err != nil {
		return err
	}
	defer view.Close()
	return api.Send(service, api.Event{Copying: &api.Copying{}}, view)
}

// exec takes over the client's connection, which came with the request.
func (s *sandbox) exec(service *api.Conn, request *api.Exec) error {
	files := service.TakeFiles()
	if len(files) != 1 {
		return errors.New("the client's connection is missing")
	}
	env, err := s.guard.FilterEnv(api.Convert[string](request.Env))
	if err = errors.Join(err, request.Check()); err != nil {
		return errors.Join(err, files[0].Close())
	}
	conn, err := api.FileConn(files[0])
	if err != nil {
		return err
	}
	command := backend.Command{Args: builtin.Args(request), Env: env}
	if request.WorkDir != "" {
		command.Dir = s.spec.User.Expand(string(request.WorkDir))
	}
	var main *workload
	var executor backend.Executor
	var streams *runtime.Streams
	err = s.life.whileRunning(func(w *workload) (err error) {
		main, executor = w, w
		if request.Root {
			executor = w.AsRoot()
		}
		streams, err = executor.NewStreams(terminalFor(request.Terminal))
		if err == nil {
			s.requests.Add(1)
		}
		return err
	})
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	go func() {
		defer s.requests.Done()
		defer conn.UnixConn.Close()
		c := newClient(conn, s.spec, false)
		kills := main.OOMKills()
		misses, _ := main.sshAgent.Misses()
		err := c.attach(streams, func() (backend.Process, error) { return executor.Exec(command, streams) })
		streams.Close()
		if err != nil {
			api.Finish(conn, err)
			return
		}
		defer context.AfterFunc(c.present, func() {
			if request.Linger {
				conn.UnixConn.Close()
			} else {
				c.process.Signal(syscall.SIGKILL, true)
			}
		})()
		exit := c.awaitExec(main, c.process, time.Duration(request.TimeoutMS)*time.Millisecond, kills)
		if now, why := main.sshAgent.Misses(); now > misses { // the session's notice does not reach this client
			c.notice(sshagent.Advice(s.spec.Name, why))
		}
		c.finish(exit)
	}()
	return nil
}
