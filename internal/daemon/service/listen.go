package service

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/activation"

	"sbxd/internal/api"
	"sbxd/internal/sys/caller"
)

// maxPending bounds each user's requests at one time, and with that the memory that they can take.
const maxPending = 64

// listen takes systemd's socket, or makes one for root and the group.
func listen(path string) (listener *net.UnixListener, stop func(), err error) {
	if given, _ := activation.Listeners(); len(given) > 0 { // it never fails
		if listener, ok := given[0].(*net.UnixListener); ok {
			return listener, func() { listener.Close() }, nil
		}
		return nil, nil, errors.New("systemd's socket must be a Unix stream socket")
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		os.Remove(path) // its service is gone, for we hold the lock
	}
	if listener, err = api.Listen(path); err != nil {
		return nil, nil, fmt.Errorf("listen at %s: %w", path, err)
	}
	if gid, ok := caller.GroupID(api.Group); ok {
		err = errors.Join(os.Chown(path, 0, gid), os.Chmod(path, 0o660))
	}
	return listener, func() { listener.Close(); os.Remove(path) }, err
}

func (s *service) accept(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			slog.Error("accept a client", "err", err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		s.spawn(func() { s.handle(api.NewConn(conn)) })
	}
}

// count returns the number of a user's pending requests, after a change to it.
func (s *service) count(uid, by int) int {
	s.counting.Lock()
	defer s.counting.Unlock()
	s.pending[uid] += by
	return s.pending[uid]
}

// admit counts a request of the user's until done is called, which may be more than once.
func (s *service) admit(uid int) (done func(), err error) {
	done = sync.OnceFunc(func() { s.count(uid, -1) })
	if s.count(uid, +1) > maxPending && uid != 0 {
		done()
		return nil, api.Errorf(api.OverLimit, "you have %d requests open already; wait for some to end", maxPending)
	}
	return done, nil
}

func (s *service) handle(conn *api.Conn) {
	defer conn.Close()
	peer, err := conn.Peer()
	if err != nil {
		api.Finish(conn, err)
		return
	}
	done, err := s.admit(int(peer.Uid))
	if err != nil {
		api.Finish(conn, err)
		return
	}
	defer done()
	request, err := api.ReceiveRequest(conn)
	if err == nil {
		// The limit on sandboxes bounds these. One that has to wait for its turn is admitted again.
		if request.Run != nil || request.Start != nil || request.Guard != nil {
			done()
		}
		err = s.answer(conn, identify(peer, request.For), request)
	}
	if !errors.Is(err, errHandedOver) {
		api.Finish(conn, err)
	}
}

// identify believes the kernel. Only root may act for another; from anyone else, a name and a home are mere wishes,
// which are used with their own rights alone.
func identify(peer api.Peer, claimed *caller.Caller) caller.Caller {
	who := caller.Caller{UID: int(peer.Uid), GID: int(peer.Gid), Groups: peer.Groups}
	if claimed == nil {
		claimed = new(caller.LookUp(who.UID))
	} else if who.UID == 0 {
		return *claimed
	}
	who.Name, who.Home = claimed.Name, claimed.Home
	return who
}

// errHandedOver says that a supervisor has answered the client.
var errHandedOver = errors.New("handed over")

func (s *service) answer(conn *api.Conn, who caller.Caller, r api.Request) error {
	switch {
	case r.Run != nil:
		return s.run(conn, who, r.Run)
	case r.Find != nil:
		return s.sendRecord(conn, who, r.Find)
	case r.Start != nil:
		return s.start(conn, who, r.Start)
	case r.Exec != nil:
		return s.exec(conn, who, r)
	case r.Attach != nil:
		return s.onEntry(who, r.Attach.Target, func(e entry) error { return s.attach(conn, e, r.Attach) })
	case r.Change != nil:
		return s.change(conn, who, r)
	case r.SSHAgent != nil:
		return s.renewSSHAgent(who, r)
	case r.Wait != nil:
		return s.onEntry(who, *r.Wait, func(e entry) error { return s.wait(conn, e) })
	case r.Publish != nil:
		return s.publish(conn, who, r)
	case r.List != nil:
		return api.Send(conn, api.Event{Sandboxes: s.list(who.UID)})
	case r.Logs != nil:
		return s.logs(conn, who, r.Logs)
	case r.Stop != nil:
		return s.onEntry(who, *r.Stop, s.stop)
	case r.Delete != nil:
		return s.onHeldEntry(conn, who, r.Delete.Target, func(e entry) error { return s.remove(conn, e, r.Delete.Force) })
	case r.Diff != nil:
		return s.onEntry(who, r.Diff.Target, func(e entry) error { return s.diff(conn, e, r.Diff.Archive) })
	case r.Export != nil:
		return s.onEntry(who, r.Export.Target, func(e entry) error { return s.export(conn, e, r.Export) })
	case r.Copy != nil:
		return s.onHeldEntry(conn, who, r.Copy.Target, func(e entry) error { return s.copy(conn, e, r.Copy) })
	case r.Sync != nil:
		return s.onHeldEntry(conn, who, r.Sync.Target, func(e entry) error { return s.sync(conn, e, r.Sync) })
	case r.Audit != nil:
		return s.audit(conn, who, r.Audit)
	case r.Watch != nil:
		return s.watch(conn, who, r)
	case r.Secret != nil:
		return s.secret(conn, who, r.Secret)
	case r.Policies != nil:
		return s.policies(conn, who, r.Policies)
	case r.Guard != nil:
		return s.guard(conn, who, r.Guard)
	case r.Confirm != nil || r.Release != nil:
		return s.askGuard(conn, cmp.Or(r.Confirm, r.Release).ID, r)
	case r.Volume != nil:
		return s.volume(conn, who, r.Volume)
	case r.Prune != nil:
		return s.prune(conn, who)
	}
	return api.Errorf(api.OldService, "the service does not know this request; restart it after an upgrade")
}
