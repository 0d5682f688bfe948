// Package guarded is the supervisor of a container that another engine runs. It has only a Guard.
//
// The service starts it for a request to guard, and hands it the client's connection. It says what the container needs,
// adopts the container's network before that has run anything, and lasts as long as the container's first process. The
// filters stay when it ends, so nothing opens if it is killed.
package guarded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/bpf"
	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/egress/firewall"
	"sbxd/internal/egress/guard"
	"sbxd/internal/policy/config"
	"sbxd/internal/policy/stored"
	"sbxd/internal/sandbox/handover"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/disk"
	"sbxd/internal/sys/install"
	"sbxd/internal/sys/subpath"
	"sbxd/internal/sys/undo"
)

// Command is the argument with which the binary becomes such a supervisor.
const Command = "__guard"

// Job is what the service hands over to it.
type Job struct {
	Record    Record
	Owner     caller.Caller // of the policy, the keys and the audit log
	Container api.Container
	Mounts    []api.HostMount
	PeerPID   int
	Paths     install.Paths
	PinDir    string
	Preloaded []string
}

type supervisor struct {
	Job
	preloaded bpf.Preloaded
	steps     undo.Stack
	stop      func()
	members   members
	logging   sync.WaitGroup
	running   atomic.Bool // from the adoption to the end; it changes under mu

	mu     sync.Mutex // held by each request that may change something, and until the container is adopted
	guard  *guard.Guard
	policy api.Policy
	access guard.Access
	added  api.Change // by `sbxd allow` and `sbxd deny`
	hooked []string   // cgroups
}

// Main runs the supervisor. What goes wrong before the container is adopted is told to the client.
func Main() error {
	conn, job, err := handover.Receive[Job]()
	if err != nil {
		return err
	}
	s := &supervisor{Job: job, preloaded: handover.Programs(job.Preloaded)}
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	s.stop = stop

	s.mu.Lock()
	first, err := s.start(stopping, conn)
	if err == nil {
		api.Finish(conn, nil)
		conn.Close()
		s.running.Store(true)
		s.mu.Unlock()
		time.AfterFunc(time.Second, debug.FreeOSMemory)
		go func() { awaitEnd(first); stop() }()
		<-stopping.Done()
		s.mu.Lock()
	}
	s.end(err == nil)
	s.mu.Unlock()
	if err != nil {
		api.Finish(conn, err)
	}
	s.logging.Wait()
	return nil
}

func (s *supervisor) end(ran bool) {
	s.running.Store(false)
	var err error
	if ran {
		err = s.guard.Finish()
	}
	if s.guard != nil {
		s.guard.Close(ran)
	}
	os.Remove(s.Paths.NameLink(s.Owner.UID, s.Record.Info.Name))
	if err := errors.Join(err, s.steps.Unwind()); err != nil {
		slog.Error("end a guard", "container", s.Record.Info.Name, "err", err)
	}
}

// start returns the container's first process.
func (s *supervisor) start(ctx context.Context, client *api.Conn) (*os.File, error) {
	// This comes before the policy is read, so that no change of that is missed.
	if err := s.listenForControl(ctx); err != nil {
		return nil, err
	}
	if err := s.openGuard(ctx); err != nil {
		return nil, err
	}
	needs, err := s.needs(s.Container)
	if err != nil {
		return nil, err
	}
	if err := api.Send(client, api.Event{Guarding: needs}); err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { client.UnixConn.Close() })()
	if err := client.SetReadDeadline(time.Now().Add(2 * time.Minute)); err != nil {
		return nil, err
	}
	request, err := api.Receive[api.Request](client)
	files := client.TakeFiles()
	if err != nil || request.Adopt == nil || len(files) != 3 {
		return nil, cmp.Or(err, errors.New("expected a request to adopt, with three descriptors"))
	}
	return files[0], s.adopt(request.Adopt, files[0], files[1], files[2])
}

// storedPolicy returns a policy that allows nothing if the container has none.
func (s *supervisor) storedPolicy() (api.Policy, error) {
	if s.Record.Info.Policy == "" {
		return api.Policy{}, nil
	}
	return stored.Open(s.Paths, s.Owner.UID).Get(s.Record.Info.Policy)
}

func (s *supervisor) openGuard(ctx context.Context) error {
	admin, err := config.Load(s.Paths)
	if err != nil {
		return err
	}
	if s.policy, err = s.storedPolicy(); err != nil {
		return err
	}
	p, info := s.policy, s.Record.Info
	s.guard, err = guard.Open(ctx, guard.Config{
		ID: info.ID, Name: info.Name, Caller: s.Owner, Paths: s.Paths, Admin: admin, Cgroup: cgroup.Of(info.ID),
		Deny: p.Deny, Quiet: p.Quiet, Inspect: p.Inspect, OnDeny: cmp.Or(p.OnDeny, api.Explain), Credentials: p.Credentials, Secrets: p.Secrets,
		HostEnv:     []string{"HOME=" + s.Owner.Home, "PATH=" + cmp.Or(string(p.Path), "/usr/local/bin:/usr/bin:/bin")},
		ContainerOf: s.members.of, CheckKeyFiles: s.checkMounts, NoVariables: true,
		Notice: s.notice, Record: func(audit.Record) {},
	})
	if err != nil {
		return err
	}
	s.guard.RecordRun(audit.Run{Command: api.Convert[string](info.Command)})
	s.access, err = s.guard.Access(p.Allow)
	return err
}

// notice goes to the service's log, since no terminal is ours. It does not wait for that.
func (s *supervisor) notice(line string) {
	if strings.HasPrefix(line, "blocked ") { // the audit has it
		return
	}
	name := s.Record.Info.Name
	s.logging.Go(func() { slog.Info("notice", "container", name, "uid", s.Owner.UID, "text", line) })
}

// checkMounts refuses keys that the container could read, or whose source it could change.
func (s *supervisor) checkMounts(secret, trusted []string) error {
	for _, m := range s.Mounts {
		source := string(m.Source)
		isMounted := func(path string) bool { return subpath.Within(path, source) }
		if i := slices.IndexFunc(secret, isMounted); i >= 0 {
			return fmt.Errorf("the mount of %s would show the key file %s; move that elsewhere, or leave the mount out", source, secret[i])
		}
		if !m.ReadOnly && slices.ContainsFunc(trusted, isMounted) {
			return fmt.Errorf("through the mount of %s it could change a key's command or file; "+
				"move that elsewhere, or make the mount read-only", source)
		}
	}
	return nil
}

func (s *supervisor) adopt(request *api.Adopt, pidfd, resolvConf, hosts *os.File) error {
	first, err := findProcess(pidfd)
	if err != nil {
		return err
	}
	if err := first.checkIsContainer(s.Record.Peer, s.PeerPID); err != nil {
		return err
	}
	if s.Record.Peer != 0 && (request.Pod || request.Parent || request.Relayed != nil) {
		return errors.New("only root may ask for that")
	}
	if err := s.claimNetwork(first.inode); err != nil {
		return err
	}
	if request.Parent {
		first.cgroup = filepath.Dir(first.cgroup)
	}
	adoption := &firewall.Adoption{Files: followFiles(resolvConf, hosts), Pod: request.Pod, Relayed: request.Relayed}
	if s.Record.Info.Engine == api.Kubernetes {
		adoption.RulesAt = "the pod's EgressPolicy"
	}
	if request.Pod && balancesSockets(first.cgroup) {
		adoption.Relayed = append(adoption.Relayed, firewall.PrivateRanges()...)
	}
	for _, p := range request.Published {
		port := bpf.Port{Number: p.Port, Protocol: bpf.TCP}
		if p.UDP {
			port.Protocol = bpf.UDP
		}
		adoption.Published = append(adoption.Published, port)
	}
	err = s.guard.Attach(guard.Network{
		Namespace: first.network, Adoption: adoption, Access: s.access, PinDir: s.PinDir, Preloaded: s.preloaded, Blocked: func(string) {},
	}, &s.steps)
	if err == nil {
		err = s.hook(first.cgroup)
	}
	if err != nil {
		return err
	}
	s.Record.Info.State = api.Running
	return s.Record.Save(s.Paths)
}

// claimNetwork checks and records under one lock, so that only one of two guards gets a namespace.
func (s *supervisor) claimNetwork(inode uint64) error {
	lock, err := disk.Lock(s.Paths.Live(), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	if slices.ContainsFunc(All(s.Paths), func(r Record) bool { return r.Network == inode }) {
		return errors.New("it would share the network of a container that is guarded already; give it one of its own")
	}
	s.Record.Network = inode
	return s.Record.Save(s.Paths)
}
