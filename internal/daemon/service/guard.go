package service

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/audit"
	"sbxd/internal/policy/config"
	"sbxd/internal/policy/stored"
	"sbxd/internal/sandbox/guarded"
	"sbxd/internal/sandbox/spec"
	"sbxd/internal/sandbox/supervisor"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/lazy"
)

// guard gives the connection to a new supervisor for another engine's container.
func (s *service) guard(conn *api.Conn, who caller.Caller, request *api.Guard) error {
	admin, err1 := config.Load(s.paths)
	peer, err2 := conn.Peer()
	owner, policyName, err3 := s.policyOwner(who, request.Policy)
	if err := errors.Join(err1, err2, err3, api.CheckName("engine", request.Engine)); err != nil {
		return err
	}
	if err := s.awaitEarlierGuard(int(peer.Uid), request.Container.ID); err != nil {
		return err
	}
	id := ids.New()
	dir := filepath.Join(s.paths.Live(), id)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer s.cleanUp(id)
	named := supervisor.Job{Spec: spec.Spec{ID: id, Caller: owner}}
	for _, named.Spec.Name = range containerNames(request, id) {
		if err1 = s.register(&named, admin.Limits); api.CodeOf(err1) != api.NameTaken {
			break
		}
	}
	if err1 != nil {
		return err1
	}
	job := guarded.Job{Owner: owner, Container: request.Container, Mounts: request.Mounts, PeerPID: int(peer.Pid), Paths: s.paths, PinDir: named.PinDir}
	job.Record = guarded.Record{Container: request.Container.ID, Peer: int(peer.Uid), Info: api.SandboxInfo{
		Name: named.Spec.Name, ID: id, UID: owner.UID, User: owner.Name, State: api.Starting, Created: time.Now(),
		Command: request.Command, Engine: request.Engine, Policy: policyName,
	}}
	if err := job.Record.Save(s.paths); err != nil {
		return err
	}
	programs := s.takePreloaded()
	job.Preloaded = programs.Names()
	process, err := startSupervisor(s, conn, guarded.Command, &named.Spec, job, programs)
	if err != nil {
		return fmt.Errorf("start the supervisor: %w", err)
	}
	err = process.Wait()
	if s.noteEnd(); err != nil {
		return fmt.Errorf("the container's guard failed: %w", err)
	}
	return errHandedOver
}

var notInNames = lazy.Regexp(`^[^A-Za-z0-9]+|[^A-Za-z0-9_.-]`)

// containerNames returns the engine's name as far as it is valid, and then one that no other sandbox has.
func containerNames(request *api.Guard, id string) []string {
	name := notInNames().ReplaceAllString(request.Name, "")
	if name == "" {
		name = "container"
	}
	return []string{fmt.Sprintf("%.63s", name), fmt.Sprintf("%.54s-%.8s", name, id[len(id)-8:])}
}

// policyOwner reads USER/NAME, which lets root's engine use anyone's policy.
func (s *service) policyOwner(who caller.Caller, text string) (owner caller.Caller, name string, err error) {
	user, name, qualified := strings.Cut(text, "/")
	if owner = who; !qualified {
		name = text
	} else if named, found := caller.Find(user); !found {
		return owner, "", api.Errorf(api.NotFound, "the policy %.140q names no user of this host; write USER/NAME", text)
	} else if who.UID == 0 {
		owner = named
	} else if named.UID != who.UID {
		return owner, "", fmt.Errorf("the policy %s is another user's; store your own with `sbxd policy set`", audit.Printable(text))
	}
	if text == "" {
		return owner, "", nil
	}
	_, err = stored.Open(s.paths, owner.UID).Get(name)
	if api.CodeOf(err) == api.NotFound && who.UID == 0 && !qualified {
		err = fmt.Errorf("%w; to a rootful engine, another user's is USER/%s", err, name)
	}
	return owner, name, err
}

// guardOf finds the container of a user's engine.
func (s *service) guardOf(uid int, container string) (guarded.Record, bool) {
	for _, r := range guarded.All(s.paths) {
		if r.Container == container && r.Peer == uid {
			return r, true
		}
	}
	return guarded.Record{}, false
}

// awaitEarlierGuard lets a container that is restarted keep its name.
func (s *service) awaitEarlierGuard(uid int, container string) error {
	if _, found := s.guardOf(uid, container); !found {
		return nil
	}
	waited, err := s.admit(uid)
	if err != nil {
		return err
	}
	defer waited()
	for deadline := time.Now().Add(15 * time.Second); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if _, found := s.guardOf(uid, container); !found {
			return nil
		}
	}
	return api.Errorf(api.StillRunning, "the container %.70q is guarded already", container)
}

// askGuard passes a request of an engine's on to the guard of one of its containers.
func (s *service) askGuard(conn *api.Conn, container string, request api.Request) error {
	peer, err := conn.Peer()
	if err != nil {
		return err
	}
	files := conn.TakeFiles()
	for _, f := range files {
		defer f.Close()
	}
	r, found := s.guardOf(int(peer.Uid), container)
	if !found {
		return api.Errorf(api.NoSandbox, "its guard has ended; stop the container, and start it again")
	}
	event, err := s.ask(entry{r.Info.UID, r.Info.Name}, request, files...)
	if err != nil || event.Guarding == nil {
		return err
	}
	return api.Send(conn, event)
}

// refuseGuarded is for the requests that need a sandbox of sbxd's own.
func (s *service) refuseGuarded(e entry) error {
	if r, found := guarded.Find(s.paths, s.liveID(e)); found {
		return fmt.Errorf("%s is a container of %s, and sbxd only guards its network; use %[2]s for this", e.name, r.Info.Engine)
	}
	return nil
}
