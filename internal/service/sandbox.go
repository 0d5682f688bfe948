package service

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/caller"
	"sbxd/internal/firewall"
	"sbxd/internal/supervisor"
)

// run gives the connection to a new supervisor. It returns an error only if the client has not been answered.
func (s *service) run(conn *api.Conn, who caller.Caller, run *api.Run) (err error) {
	if err := run.Check(); err != nil {
		return err
	}
	var random [16]byte
	rand.Read(random[:])
	job := supervisor.Job{ID: hex.EncodeToString(random[:]), Paths: s.paths, Caller: who, Run: *run}
	// The directory comes first and goes last: whatever else exists, a later service finds it from there.
	dir := filepath.Join(s.paths.Live(), job.ID)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer s.cleanUp(job.ID)
	if job.Run.Name, err = s.claimName(who.UID, run.Name, job.ID); err != nil {
		return err
	}
	process, err := startSupervisor(conn, dir, job)
	if err != nil {
		return fmt.Errorf("start the supervisor: %w", err)
	}
	if err := process.Wait(); err != nil {
		return fmt.Errorf("the sandbox's supervisor failed (%w), so the sandbox was ended; see the service's log", err)
	}
	return nil
}

func startSupervisor(conn *api.Conn, dir string, job supervisor.Job) (*exec.Cmd, error) {
	input, err := json.Marshal(job)
	if err != nil {
		return nil, err
	}
	client, err := conn.File()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	lock, err := lockDir(dir, 0)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	cgroup, err := supervisor.Cgroup(job.ID).OpenSupervisor()
	if err != nil {
		return nil, err
	}
	defer cgroup.Close()
	cmd := exec.Command("/proc/self/exe", supervisor.Command, job.Run.Name)
	cmd.Args[0], cmd.Dir, cmd.Stdin, cmd.Stderr, cmd.ExtraFiles = "sbxd", "/", bytes.NewReader(input), os.Stderr, []*os.File{client, lock}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS, UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}
	return cmd, cmd.Start()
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
	ids := map[string]bool{}
	for _, entry := range append(live, scratch...) {
		ids[entry.Name()] = supervisor.IsID(entry.Name())
	}
	for id, valid := range ids {
		if !valid {
			continue
		}
		dir := filepath.Join(s.paths.Live(), id)
		if lock, err := lockDir(dir, unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			lock.Close()
			s.releaseName(id) // before any request can ask for it
		}
		s.spawn(func() {
			lock, _ := lockDir(dir, 0) // after a reboot there is no directory, and nothing to wait for
			lock.Close()
			s.cleanUp(id)
		})
	}
	return nil
}

// cleanUp removes whatever a supervisor left, however it ended. If a step fails, the next service tries again.
func (s *service) cleanUp(id string) {
	s.releaseName(id)
	for _, step := range []func() error{
		supervisor.Cgroup(id).Remove, // first, so that no process outlives its firewall
		func() error { return firewall.Remove(id) },
		func() error { return os.RemoveAll(filepath.Join(s.paths.Scratch(), id)) },
		func() error { return os.RemoveAll(filepath.Join(s.paths.Live(), id)) },
	} {
		if err := step(); err != nil {
			slog.Error("clean up a sandbox", "id", id, "err", err)
			return
		}
	}
}

// forward passes a request to the supervisor of the caller's sandbox.
func (s *service) forward(who caller.Caller, name string, request api.Request) error {
	id, err := s.findName(who.UID, name)
	if err != nil {
		return err
	}
	conn, err := api.Dial(s.paths.ControlSocket(id))
	if err != nil {
		return fmt.Errorf("the sandbox %s is starting or ending", name)
	}
	defer conn.Close()
	if err := api.Send(conn, request); err != nil {
		return err
	}
	event, err := api.Receive[api.Event](conn)
	if err == nil && event.Error != "" {
		err = errors.New(event.Error)
	}
	return err
}
