package service

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/files/workspace"
	"sbxd/internal/policy/config"
	"sbxd/internal/sandbox/record"
	"sbxd/internal/sandbox/spec"
	"sbxd/internal/sandbox/supervisor"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/disk"
)

// findOwn is find for what only a sandbox's owner may do.
func (s *service) findOwn(who caller.Caller, name string) (entry, error) {
	e, err := s.find(who.UID, name)
	if err == nil {
		err = s.refuseGuarded(e)
	}
	if err == nil && e.uid != who.UID {
		err = fmt.Errorf("the sandbox %s runs with the keys and rights of user %d, so only that user can start it", e.name, e.uid)
	}
	return e, err
}

// sendRecord answers api.Find.
func (s *service) sendRecord(conn *api.Conn, who caller.Caller, request *api.Find) (err error) {
	var e entry
	if request.Project == "" {
		e, err = s.findOwn(who, request.Sandbox)
	} else {
		e, err = s.findOfProject(who.UID, request.Project)
	}
	if err != nil {
		return err
	}
	info, exists := s.describe(e)
	if !exists {
		return api.Errorf(api.NoSandbox, "the sandbox %s has just been removed", e.name)
	}
	found := &api.Found{Sandbox: info}
	if info.State != api.Starting {
		w, err := s.workspace(e)
		if err != nil {
			return err
		}
		found.Record, found.Guessed, err = recordOf(w)
		if err != nil {
			return err
		}
	}
	return api.Send(conn, api.Event{Found: found})
}

// recordOf makes up a record for a workspace that has none, as those of the first release have not.
func recordOf(w *workspace.Workspace) (_ *api.Record, guessed bool, err error) {
	stored, err := record.Read(w.Dir())
	if !errors.Is(err, fs.ErrNotExist) {
		return &stored, false, err
	}
	run := &api.Run{
		Args: w.Command, Dir: w.Project, Workspace: w.Mode, Hide: w.Hide, Ports: w.Ports, OnDeny: api.Explain,
		Root: w.Root != nil && w.Root.User == spec.Root.Owner,
	}
	for _, policy := range w.Policies {
		run.Policies = append(run.Policies, api.Bytes(filepath.Join(string(w.Project), string(policy))))
	}
	return new(record.New(run)), true, nil
}

// start gives the connection to a new supervisor for a stopped sandbox.
func (s *service) start(conn *api.Conn, who caller.Caller, request *api.Start) error {
	e, err := s.findOwn(who, request.Sandbox)
	if err != nil {
		return err
	}
	waited, err := s.admit(who.UID)
	if err != nil {
		return err
	}
	release, err := s.holds.acquire(conn, e, true)
	if waited(); err != nil {
		return err
	}
	defer release()
	if s.liveID(e) != "" {
		return api.Errorf(api.StillRunning, "the sandbox %s is running already; join it with `sbxd attach %[1]s` or `sbxd exec %[1]s`", e.name)
	}
	s.awaitEarlierStarts(request.ID)
	w, err := workspace.Open(s.paths.Workspace(e.uid, e.name))
	if errors.Is(err, fs.ErrNotExist) {
		return api.Errorf(api.NoSandbox, "the sandbox %s has just been removed", e.name)
	} else if err != nil {
		return err
	}
	if w.ID != request.ID {
		return api.Errorf(api.StillRunning, "another command started the sandbox %s meanwhile; try again", e.name)
	}
	admin, err := config.Load(s.paths)
	if err != nil {
		return err
	}
	job, err := s.resumeJob(w, who, request, admin)
	if err != nil {
		return err
	}
	if err := s.finishSync(conn, e, w); err != nil {
		return err
	}
	if err := w.NoteStart(job.Spec.ID); err != nil {
		return err
	}
	return s.supervise(conn, job, admin.Limits, release)
}

// awaitEarlierStarts returns when nothing has the sandbox's layers mounted. A supervisor gives up its name before that.
func (s *service) awaitEarlierStarts(id string) {
	live, _ := os.ReadDir(s.paths.Live()) // we made it
	for _, earlier := range live {
		if !ids.SameSandbox(earlier.Name(), id) || s.linkTo(earlier.Name()) != "" {
			continue
		}
		lock, _ := disk.Lock(filepath.Join(s.paths.Live(), earlier.Name()), unix.LOCK_EX) // it may be gone by now
		lock.Close()
		s.finalize(earlier.Name())
	}
}

func (s *service) resumeJob(w *workspace.Workspace, who caller.Caller, request *api.Start, admin config.Config) (supervisor.Job, error) {
	job := supervisor.Job{Paths: s.paths, Resume: true}
	stored, _, err := recordOf(w)
	if err != nil {
		return job, err
	}
	run := request.Run
	if err := record.CheckChange(w.Name, &stored.Run, &run); err != nil {
		return job, err
	}
	job.Record = record.New(&run)
	job.Record.Added = record.Carry(stored.Added, request)
	run.Name, run.Keep = w.Name, true
	run.Allow, run.Deny = record.Rules(&run, job.Record.Added)
	if len(request.Args) > 0 {
		run.Args = request.Args
	}
	// The sandbox's files have their owner and its home has its place, whatever this login's group and HOME are.
	inside := who
	if w.Root != nil && !run.Root {
		inside.GID, inside.Home = w.Root.User.GID, string(w.Root.Home)
	}
	job.Spec, job.Session, err = spec.Resolve(inside, &run, admin)
	job.Spec.ID, job.Spec.Caller, job.Spec.Git.Home = ids.Next(w.ID), who, who.Home
	return job, err
}
