package supervisor

import (
	"context"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/backend"
	"sbxd/internal/sandbox/output"
	"sbxd/internal/sandbox/spec"
	"sbxd/runtime"
)

// maxBacklog bounds the events that wait for a client that is slow or stopped. Refusals may take half of it.
const maxBacklog = 1 << 16

// client is whoever started a command. Events are queued for it, so that the firewall never waits.
type client struct {
	conn    *api.Conn
	sandbox *spec.Spec
	records bool            // it wants every audit record
	present context.Context // ends when it is gone without having detached
	saved   chan bool
	wake    chan struct{}
	sending sync.Mutex

	signalled atomic.Bool // it has passed on a signal to end

	jobControl chan struct{} // closed once it has said that it continues a command that stops

	starting sync.Mutex
	process  backend.Process
	resize   func(api.WindowSize) // nil unless it has attached to a held terminal

	mu       sync.Mutex
	backlog  []api.Event
	lost     uint64
	log      *output.Log   // takes the notices once it has detached
	terminal *heldTerminal // nil unless it detaches from a command with a terminal
}

func newClient(conn *api.Conn, sandbox *spec.Spec, records bool) *client {
	c := &client{conn: conn, sandbox: sandbox, records: records, saved: make(chan bool, 1), wake: make(chan struct{}, 1)}
	present, gone := context.WithCancel(context.Background())
	c.present, c.jobControl = present, make(chan struct{})
	go func() {
		if c.follow(); !c.detached() {
			gone()
		}
	}()
	go func() {
		for {
			select {
			case <-c.wake:
				_ = c.send(nil) // follow notices a client that is gone
			case <-present.Done():
				return
			}
		}
	}()
	return c
}

// follow passes on what the client sends, until it is gone.
func (c *client) follow() {
	noteJobControl := sync.OnceFunc(func() { close(c.jobControl) })
	for {
		input, err := api.Receive[api.Input](c.conn)
		if err != nil {
			return
		}
		if input.JobControl {
			noteJobControl()
		}
		if input.Saved != nil && len(c.saved) == 0 {
			c.saved <- *input.Saved
		}
		if signal := syscall.Signal(input.Signal); signal == syscall.SIGTERM || signal == syscall.SIGHUP {
			c.signalled.Store(true)
		}
		c.starting.Lock()
		if c.process != nil {
			c.process.Signal(syscall.Signal(input.Signal), input.Group)
		}
		if c.resize != nil && input.Size != nil {
			c.resize(*input.Size)
		}
		c.starting.Unlock()
	}
}

// attach gives the client the streams, and then starts the command, which gets its signals.
func (c *client) attach(streams *runtime.Streams, start func() (backend.Process, error)) error {
	err := c.join(streams, start)
	if err == nil && streams.PTY != nil {
		go c.followStops(c.process.Stops())
	}
	return err
}

// followStops has the client suspend itself when the command stops. If it cannot, Ctrl-Z must not leave the command
// stopped with no shell to continue it.
func (c *client) followStops(stops <-chan syscall.Signal) {
	for signal := range stops {
		if c.hasJobControl() {
			c.queue(api.Event{Stopped: true})
		} else if signal != syscall.SIGSTOP {
			c.process.Signal(syscall.SIGCONT, true)
		}
	}
}

// hasJobControl waits a moment, since a command may stop before its client has had time to say so.
func (c *client) hasJobControl() bool {
	select {
	case <-c.jobControl:
		return true
	case <-time.After(time.Second):
		return false
	}
}

// join is attach, except that the caller follows the command's stops.
func (c *client) join(streams *runtime.Streams, start func() (backend.Process, error)) error {
	started := &api.Started{Name: c.sandbox.Name, ID: c.sandbox.ID}
	var files []*os.File
	for name, f := range map[api.Stream]*os.File{api.PTY: streams.PTY, api.Stdin: streams.Stdin, api.Stdout: streams.Stdout, api.Stderr: streams.Stderr} {
		if f != nil {
			started.Streams, files = append(started.Streams, name), append(files, f)
		}
	}
	c.starting.Lock() // a signal may come before the command is there
	defer c.starting.Unlock()
	err := c.send(&api.Event{Started: started}, files...)
	if err == nil {
		c.process, err = start()
	}
	return err
}

// detach lets the client go.
func (c *client) detach(log *output.Log) {
	c.mu.Lock()
	c.log = log
	c.mu.Unlock()
	_ = c.send(&api.Event{Started: &api.Started{Name: c.sandbox.Name, ID: c.sandbox.ID}}) // the sandbox goes on without it
	api.Finish(c.conn, nil)
}

// hold has the notices and the last event go to a terminal too, once the client has detached.
func (c *client) hold(t *heldTerminal) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.terminal = t
}

func (c *client) held() *heldTerminal {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.terminal
}

func (c *client) detached() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log != nil
}

func (c *client) notice(line string) { c.queue(api.Event{Notice: line}) }

// progress shows a line in place of the last. An empty one ends that.
func (c *client) progress(line string) { c.queue(api.Event{Progress: &line}) }

// record passes a record on, if the client has asked for them.
func (c *client) record(r audit.Record) {
	if c.records {
		c.queue(api.Event{Record: &r})
	}
}

func (c *client) queue(event api.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch r, n := event.Record, len(c.backlog); {
	case c.log != nil:
		if event.Notice != "" {
			c.log.Add(api.Stderr, []byte("sbxd: "+event.Notice+"\n"))
		}
		if event.Notice != "" && c.terminal != nil {
			c.terminal.notice(event.Notice)
		}
	case r != nil && (n >= maxBacklog || n >= maxBacklog/2 && r.Verdict == audit.Deny):
		c.lost += max(r.Count, 1)
	case event.Stopped && slices.ContainsFunc(c.backlog, func(queued api.Event) bool { return queued.Stopped }):
	case event.Progress != nil && n > 0 && c.backlog[n-1].Progress != nil:
		c.backlog[n-1] = event
	default:
		c.backlog = append(c.backlog, event)
	}
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// send sends what is queued, and then the event, if there is one.
func (c *client) send(event *api.Event, files ...*os.File) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.mu.Lock()
	events := c.backlog
	if c.lost > 0 {
		lost := audit.Record{Kind: audit.Lost, Count: c.lost}.From(c.sandbox.Name, c.sandbox.ID)
		events = append(events, api.Event{Record: &lost})
	}
	c.backlog, c.lost = nil, 0
	c.mu.Unlock()
	for _, queued := range events {
		if err := api.Send(c.conn, queued); err != nil {
			return err
		}
	}
	if event == nil {
		return nil
	}
	return api.Send(c.conn, *event, files...)
}

// finish sends the last event.
func (c *client) finish(last api.Event) {
	if !c.detached() {
		_ = c.send(&last) // there may be nobody to tell
	} else if t := c.held(); t != nil {
		t.finish(last)
	}
	if c.detached() && last.Error != "" {
		c.notice(last.Error)
	}
}
