package service

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/policy/config"
	"sbxd/internal/sandbox/guarded"
	"sbxd/internal/sandbox/handover"
	"sbxd/internal/sandbox/record"
	"sbxd/internal/sandbox/spec"
	"sbxd/internal/sandbox/supervisor"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/disk"
)

// run gives the connection to a new supervisor.
func (s *service) run(conn *api.Conn, who caller.Caller, run *api.Run) (err error) {
	admin, err := config.Load(s.paths)
	if err != nil {
		return err
	}
	job := supervisor.Job{Paths: s.paths, Record: record.New(run)}
	job.Spec, job.Session, err = spec.Resolve(who, run, admin)
	if err != nil {
		return err
	}
	return s.supervise(conn, job, admin.Limits, func() {})
}

// supervise runs a supervisor to its end. It calls named once the sandbox has its name.
func (s *service) supervise(conn *api.Conn, job supervisor.Job, limits config.Limits, named func()) error {
	job.Spec.Lasting = job.Record.Run.Store.Project != ""
	// The directory comes first and goes last: whatever else exists, a later service finds it from there.
	dir := filepath.Join(s.paths.Live(), job.Spec.ID)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer s.cleanUp(job.Spec.ID)
	if err := s.register(&job, limits); err != nil {
		return err
	}
	named()
	programs := s.takePreloaded()
	job.Preloaded = programs.Names()
	process, err := startSupervisor(s, conn, supervisor.Command, &job.Spec, job, programs)
	if err != nil {
		return fmt.Errorf("start the supervisor: %w", err)
	}
	err = process.Wait()
	if s.noteEnd(); err != nil {
		if _, missing := os.Stat(s.paths.Workspace(job.Spec.Caller.UID, job.Spec.Name)); missing == nil {
			err = fmt.Errorf("%w; `sbxd diff %s` has any changes", err, job.Spec.Name)
		}
		return fmt.Errorf("the sandbox was ended, because its supervisor failed: %w", err)
	}
	return errHandedOver
}

// startSupervisor closes the programs.
func startSupervisor[Job supervisor.Job | guarded.Job](
	s *service, conn *api.Conn, command string, sandbox *spec.Spec, job Job, programs bpf.Preloaded,
) (*exec.Cmd, error) {
	defer programs.Close()
	client, err := conn.File()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	lock, err := disk.Lock(filepath.Join(s.paths.Live(), sandbox.ID), unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	cmd := exec.Command("/proc/self/exe", command, sandbox.Name)
	cmd.Args[0], cmd.Dir, cmd.Stderr = "sbxd", "/", os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS}
	if err := handover.Give(cmd, job, client, lock, programs); err != nil {
		return nil, err
	}
	description := fmt.Sprintf("sbxd sandbox %s of user %d", sandbox.Name, sandbox.Caller.UID)
	release, err := cgroup.Reserve(sandbox.ID, description, s.paths.State)
	if err != nil {
		return nil, err
	}
	defer release()
	leaf, err := cgroup.New(cgroup.Of(sandbox.ID), "supervisor", supervisor.Memory)
	if err != nil {
		return nil, err
	}
	return cmd, leaf.Start(cmd, joinNewKeyring)
}

// joinNewKeyring keeps a supervisor and its children from having the kernel keys of whoever started the service.
func joinNewKeyring() error {
	_, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return nil
	}
	return os.NewSyscallError("make a keyring", err)
}

// recover takes on what an earlier service left: it cleans up after each supervisor, now or when that ends.
func (s *service) recover() error {
	live, err := os.ReadDir(s.paths.Live())
	if err != nil {
		return err
	}
	scratch, err := os.ReadDir(s.paths.Scratch())
	if err != nil {
		return err
	}
	found := map[string]bool{}
	for _, entry := range append(live, scratch...) {
		found[entry.Name()] = ids.Valid(entry.Name())
	}
	for id, valid := range found {
		if !valid {
			continue
		}
		dir := filepath.Join(s.paths.Live(), id)
		if lock, err := disk.Lock(dir, unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			lock.Close()
			s.finalize(id) // before any request can ask for its name
		}
		s.spawn(func() {
			lock, _ := disk.Lock(dir, unix.LOCK_EX) // after a reboot there is no directory, and nothing to wait for
			lock.Close()
			s.cleanUp(id)
		})
	}
	return nil
}

// finalize leaves nothing under the name of a sandbox that has ended, except a workspace that is worth keeping.
func (s *service) finalize(id string) {
	// Of two at once, the slower could take the name or the workspace from the sandbox's next start.
	other := make(chan struct{})
	if first, busy := s.finalizing.LoadOrStore(id, other); busy {
		<-first.(chan struct{})
		return
	}
	defer close(other)
	defer s.finalizing.Delete(id)
	err := cgroup.Remove(id) // so that the workspace changes no more
	if err == nil {
		err = supervisor.DiscardEmptyWorkspace(s.paths, id)
	}
	if err != nil {
		slog.Error("end a sandbox", "id", id, "err", err)
	}
	s.releaseName(id)
}

// cleanUp removes whatever a supervisor left, however it ended. If a step fails, the next service tries again.
func (s *service) cleanUp(id string) {
	s.finalize(id)
	for _, step := range []func() error{
		func() error { return cgroup.Remove(id) }, // first, so that no process outlives its firewall
		func() error { return firewall.Remove(id) },
		func() error { return bpf.SealAdopted(filepath.Join(s.paths.Pins(), id)) }, // another engine's container may still run
		func() error { return os.RemoveAll(filepath.Join(s.paths.Pins(), id)) },
		func() error { return disk.RemoveAll(filepath.Join(s.paths.Scratch(), id)) },
		func() error { return os.RemoveAll(filepath.Join(s.paths.Live(), id)) },
	} {
		if err := step(); err != nil {
			slog.Error("clean up a sandbox", "id", id, "err", err)
			return
		}
	}
}
