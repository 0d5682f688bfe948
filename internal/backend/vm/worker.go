package vm

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/worker"
)

// Role is the worker that reads everything that a guest, QEMU or virtiofsd says.
var Role = &worker.Role{
	Name: "vm", Memory: 2 << 30, Serve: serve,
	Syscalls: append(worker.Allow(unix.SYS_SHUTDOWN), // it can make a Unix socket, but not connect one
		worker.AllowIf(unix.SYS_SOCKET, 0, unix.AF_UNIX), worker.AllowIf(unix.SYS_IOCTL, 1, unix.TIOCGWINSZ),
		worker.AllowIf(unix.SYS_IOCTL, 1, unix.TCGETS), worker.AllowIf(unix.SYS_IOCTL, 1, unix.TCSETS)),
}

// What the supervisor asks of the worker.
var (
	listenCall    rpc.Method[program, rpc.None]       = "listen"     // with what the program prints
	lastWordsCall rpc.Method[program, string]         = "last words" // once it has ended
	bootCall      rpc.Method[channel.Setup, rpc.None] = "boot"       // with the port
	runCall       rpc.Method[channel.Run, rpc.None]   = "run"        // with the files of runtime.Delegate
	dialCall      rpc.Method[uint16, rpc.None]        = "dial"       // with a socket, on which a first byte means success
	oomKillsCall  rpc.Method[rpc.None, uint64]        = "oom kills"
)

// What the worker asks of the supervisor.
var (
	lostCall    rpc.Method[string, rpc.None]   = "lost"    // the guest has gone, or makes no sense
	connectCall rpc.Method[rpc.None, rpc.None] = "connect" // with a socket, to channel.Setup.Socket
)

// server is the worker's side.
type server struct {
	supervisor *rpc.Conn
	guest      atomic.Pointer[ssh.Client]
	logs       [programs]log
	oomKills   atomic.Uint64
	dialing    chan struct{} // has an element for each connection to a port
	losing     sync.Mutex
}

func serve(supervisor *rpc.Conn) rpc.Handlers {
	const mostConnections = 768 // a guest can make each hold 2 MiB
	s, h := &server{supervisor: supervisor, dialing: make(chan struct{}, mostConnections)}, rpc.Handlers{}
	handleWithFiles(h, listenCall, func(p program, files []*os.File) error { s.logs[p].follow(files[0]); return nil })
	lastWordsCall.Handle(h, func(_ context.Context, p program) (string, error) { return s.logs[p].lastWords(), nil })
	handleWithFiles(h, bootCall, func(setup channel.Setup, files []*os.File) error { return s.boot(setup, files[0]) })
	handleWithFiles(h, runCall, func(run channel.Run, files []*os.File) error { go s.run(run, files); return nil })
	handleWithFiles(h, dialCall, func(port uint16, files []*os.File) error { go s.dial(port, files[0]); return nil })
	oomKillsCall.Handle(h, func(context.Context, rpc.None) (uint64, error) { return s.oomKills.Load(), nil })
	return h
}

// handleWithFiles gives a handler copies of the call's files, which it may keep, and whose Close ends a read.
func handleWithFiles[In any](h rpc.Handlers, m rpc.Method[In, rpc.None], serve func(In, []*os.File) error) {
	m.Handle(h, func(ctx context.Context, in In) (rpc.None, error) {
		var files []*os.File
		for _, f := range rpc.Files(ctx) {
			err := descriptor.Use(f, func(fd int) error {
				kept, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
				if err == nil {
					err = unix.SetNonblock(kept, true)
					files = append(files, os.NewFile(uintptr(kept), f.Name()))
				}
				return err
			})
			if err != nil {
				closeAll(files...)
				return rpc.None{}, err
			}
		}
		return rpc.None{}, serve(in, files)
	})
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		f.Close() // harmless on nil, and twice
	}
}

func (s *server) boot(setup channel.Setup, port *os.File) error {
	if _, err := io.ReadFull(port, make([]byte, 1)); err != nil { // the guest speaks first
		return err
	}
	config := &ssh.ClientConfig{Config: channel.Config(), HostKeyCallback: ssh.InsecureIgnoreHostKey()}
	conn, channels, requests, err := ssh.NewClientConn(channel.Conn{File: port}, "", config)
	if err != nil {
		return err
	}
	guest := ssh.NewClient(conn, channels, requests)
	go s.serveSocket(guest.HandleChannelOpen(channel.Socket))
	setup.Now = time.Now()
	payload, err := rpc.Marshal(setup)
	if err != nil {
		return err
	}
	ready, why, err := guest.SendRequest(channel.SetupRequest, true, payload)
	if err != nil {
		return err
	} else if !ready {
		return fmt.Errorf("%.500s", why)
	}
	s.guest.Store(guest)
	go func() { s.lose(guest.Wait()) }()
	go func() {
		for range time.Tick(30 * time.Second) {
			now, _ := rpc.Marshal(time.Now())                             // a time always can be
			_, _, _ = guest.SendRequest(channel.ClockRequest, false, now) // Wait notices a guest that is gone
		}
	}()
	return nil
}

// lose has the supervisor end the VM. It finds out why, and then ends this process too.
func (s *server) lose(err error) {
	s.losing.Lock() // one call is enough, and the others must wait as long
	defer s.losing.Unlock()
	_, _ = lostCall.Call(context.Background(), s.supervisor, fmt.Sprintf("%.200v", err)) // without the supervisor, we end
}

func (s *server) dial(port uint16, socket *os.File) {
	defer socket.Close()
	s.dialing <- struct{}{}
	defer func() { <-s.dialing }()
	if ch, requests, err := s.guest.Load().OpenChannel(channel.Port, binary.BigEndian.AppendUint16(nil, port)); err == nil {
		_, _ = socket.Write([]byte{0}) // Join notices a failure
		channel.Join(channel.Conn{File: socket}, ch, requests)
	}
}

// serveSocket has the supervisor connect a socket for each client in the guest.
func (s *server) serveSocket(offers <-chan ssh.NewChannel) {
	const most = 64
	slots := make(chan struct{}, most)
	for offered := range offers {
		if len(slots) == most {
			_ = offered.Reject(ssh.ResourceShortage, "") // Wait notices a guest that is gone
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			if s.joinSocket(offered) != nil {
				_ = offered.Reject(ssh.ConnectionFailed, "") // likewise
			}
		}()
	}
}

func (s *server) joinSocket(offered ssh.NewChannel) error {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(fd), "socket")
	defer socket.Close()
	if _, err := connectCall.Call(context.Background(), s.supervisor, rpc.None{}, socket); err != nil {
		return err
	}
	ch, requests, err := offered.Accept()
	if err == nil {
		channel.Join(channel.Conn{File: socket}, ch, requests)
	}
	return err
}
