// Package sshagent lets a sandbox list the keys of the caller's ssh agent and sign with them, and nothing else.
//
// This file is the supervisor's side. It accepts the workload's connections and hands them unread to a worker
// (worker.go), which parses the messages (message.go). The worker never holds the agent's socket. It can only ask for one
// of three operations, so even a worker that was taken over can neither change the agent's keys nor sign off the record.
package sshagent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

const (
	// maxConnections are served at once. Further ones wait.
	maxConnections = 32
	// answerTimeout leaves time to confirm a use, or to touch a security key.
	answerTimeout = 2 * time.Minute
)

// Config describes the sandbox that a Proxy serves.
type Config struct {
	Sandbox string
	Caller  caller.Caller
	Cgroup  runtime.Cgroup

	// Neither may block.
	Notice func(line string)
	Record func(audit.Record)
}

// Proxy stands between one sandbox and the caller's agent.
type Proxy struct {
	config   Config
	listener *net.UnixListener
	serving  sync.WaitGroup

	mu          sync.Mutex
	socket      string          // of the agent
	warned      bool            // that it does not answer
	misses      int             // how many connections found no agent
	lastMiss    error           // why the last of them did not
	worker      *worker.Process // nil until the first connection
	connections map[uint64]*connection
	closed      bool
}

// connection is one of the workload's. Each has its own to the agent, which remembers what session it is bound to.
type connection struct {
	process audit.Process
	agent   *net.UnixConn
	noAgent error      // why agent is nil
	mu      sync.Mutex // held during an exchange
}

// New returns a proxy for the agent at socket, without connecting to it.
func New(config Config, socket string) *Proxy {
	return &Proxy{config: config, socket: socket, connections: map[uint64]*connection{}}
}

// SetAgent has new connections use the agent at socket. If none listens there, the earlier one stays.
func (p *Proxy) SetAgent(socket string) error {
	conn, err := dial(p.config.Caller, socket)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.socket, p.warned = socket, false
	return conn.Close()
}

// dial connects with the caller's rights.
func dial(who caller.Caller, socket string) (conn *net.UnixConn, err error) {
	if socket == "" {
		return nil, errors.New("you have no ssh agent, since SSH_AUTH_SOCK is not set")
	}
	file, err := who.Open(socket, unix.O_PATH)
	if err == nil {
		defer file.Close()
		err = who.Do(func() (err error) {
			conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: fmt.Sprint("/proc/self/fd/", file.Fd())})
			return err
		})
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	if err != nil {
		return nil, fmt.Errorf("your ssh agent does not answer at %s (%w)", audit.Printable(socket), err)
	}
	return conn, nil
}

// Listen serves the workload at path, until Close. The directories above path must keep the host's users out.
func (p *Proxy) Listen(path string) (err error) {
	p.listener, err = api.Listen(path)
	if err != nil {
		return fmt.Errorf("make the socket of the ssh agent: %w", err)
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return errors.Join(err, p.listener.Close())
	}
	p.serving.Go(p.accept)
	return nil
}

// Close returns when no further signature can reach the workload, and every one that did is on record.
func (p *Proxy) Close() error {
	err := p.listener.Close()
	p.mu.Lock()
	p.closed = true
	if p.worker != nil {
		p.worker.Kill()
	}
	for _, c := range p.connections {
		c.hangUp()
	}
	p.mu.Unlock()
	p.serving.Wait()
	return err
}

func (p *Proxy) accept() {
	slots := make(chan struct{}, maxConnections)
	for id := uint64(1); ; id++ {
		inside, err := p.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, for now
			continue
		}
		slots <- struct{}{}
		p.serving.Go(func() {
			defer func() { inside.Close(); <-slots }()
			_ = p.serve(id, inside) // the workload sees a closed connection, and the next one gets a new worker
		})
	}
}

func (p *Proxy) serve(id uint64, inside *net.UnixConn) error {
	c := &connection{process: processOf(inside)}
	w, err := p.register(id, c)
	if err != nil {
		return err
	}
	defer func() {
		c.hangUp()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.connections, id)
	}()
	file, err := inside.File()
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = serveCall.Call(context.Background(), w.Conn, id, file)
	return err
}

// register connects to the agent, and returns a worker that is running.
func (p *Proxy) register(id uint64, c *connection) (_ *worker.Process, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, net.ErrClosed
	}
	if p.worker == nil || hasEnded(p.worker) {
		handlers := rpc.Handlers{}
		askCall.Handle(handlers, p.ask)
		p.worker, err = Role.Start(worker.Config{
			Identity: worker.AsCaller(p.config.Caller), Cgroup: p.config.Cgroup, Handlers: handlers, MaxMessage: 2 * maxMessage,
		})
		if err != nil {
			return nil, err
		}
	}
	c.agent, c.noAgent = dial(p.config.Caller, p.socket)
	if c.noAgent != nil {
		p.misses, p.lastMiss = p.misses+1, c.noAgent
	}
	if c.noAgent != nil && !p.warned {
		p.warned = true
		p.config.Notice(Advice(p.config.Sandbox, c.noAgent))
	}
	p.connections[id] = c
	return p.worker, nil
}

// Misses counts the workload's connections that found no agent, and says why the last did not. A nil Proxy has none.
func (p *Proxy) Misses() (count int, cause error) {
	if p == nil {
		return 0, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.misses, p.lastMiss
}

// Advice tells the user of a running sandbox what to do about an agent that does not answer.
func Advice(sandbox string, cause error) string {
	return fmt.Sprintf("%v, so the sandbox cannot sign; from a login that has an agent, run: sbxd start %s", cause, sandbox)
}

func hasEnded(w *worker.Process) bool {
	select {
	case <-w.Done():
		return true
	default:
		return false
	}
}

func processOf(inside *net.UnixConn) audit.Process {
	peer, err := api.NewConn(inside).Peer()
	if err != nil || int(peer.Pid) == os.Getpid() { // we connect on behalf of a VM, whose processes are unknown
		return audit.Process{}
	}
	comm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", peer.Pid)) // it may have ended
	return audit.Process{PID: int(peer.Pid), Comm: strings.TrimSuffix(string(comm), "\n")}
}

// ask returns the message that answers a request, once that is on record.
func (p *Proxy) ask(_ context.Context, r request) ([]byte, error) {
	p.mu.Lock()
	c := p.connections[r.Connection]
	p.mu.Unlock()
	if c == nil {
		return nil, net.ErrClosed
	}
	answer, record := c.answer(r)
	if r.Operation == bind {
		return answer, nil // it uses no key
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, net.ErrClosed
	}
	p.config.Record(record)
	return answer, nil
}

func (c *connection) answer(r request) ([]byte, audit.Record) {
	record := audit.Record{Kind: audit.SSH, Verdict: audit.Allow, Process: c.process, SSH: new(r.Use.Bounded())}
	header, allowed := r.Operation.header()
	if !allowed {
		record.Verdict, record.Reason = audit.Deny, "the sandbox may only list keys and sign"
		return []byte{agentFailure}, record
	}
	answer, err := c.exchange(append(header, r.Body...))
	if err != nil {
		answer, record.Error = []byte{agentFailure}, err.Error()
	} else if answer[0] == agentFailure {
		record.Error = "the agent refused"
	}
	return answer, record
}

func (c *connection) exchange(message []byte) ([]byte, error) {
	if c.agent == nil {
		return nil, c.noAgent
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	err := errors.Join(c.agent.SetDeadline(time.Now().Add(answerTimeout)), writeMessage(c.agent, message))
	if err == nil {
		message, err = readMessage(c.agent)
	}
	if err != nil {
		c.hangUp() // a late answer must not pass for that to the next request
		return nil, errors.New("the agent did not answer")
	}
	return message, nil
}

func (c *connection) hangUp() {
	if c.agent != nil {
		c.agent.Close()
	}
}
