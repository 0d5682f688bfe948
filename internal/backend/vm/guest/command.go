package guest

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/rpc"
	"sbxd/runtime"
)

// command joins one command to its channel.
type command struct {
	ch      ssh.Channel
	streams [3]*os.File // by channel.Stream; a terminal is the first two, and may leave the last nil
	pty     *os.File
	exited  chan struct{}

	mu          sync.Mutex // held from a read until it is reported, so that reports keep their order
	buffer      [channel.MaxData]byte
	lineEditing bool
}

func (g *guest) runCommand(offered ssh.NewChannel) {
	const longest = 64 << 20
	ch, requests, err := offered.Accept()
	if err != nil {
		return
	}
	defer ch.Close()
	c := &command{ch: ch, exited: make(chan struct{}), lineEditing: true}
	run, err := channel.Receive[channel.Run](ch, longest)
	if err == nil && run.First {
		err = g.forwardSocket()
	}
	var process *runtime.Process
	if err == nil {
		process, err = c.start(g.machine, run)
	}
	if err != nil {
		go ssh.DiscardRequests(requests)
		c.report(channel.Report{Stream: channel.Errors, Data: []byte("sbxd: " + err.Error() + "\n")})
		c.report(channel.Report{Exit: &channel.Exit{Status: api.ExitFailure}})
		return
	}
	go c.obey(requests, process)
	go c.copyInput()
	var copying, stopping sync.WaitGroup
	for _, stream := range []channel.Stream{channel.Output, channel.Errors} {
		copying.Go(func() { c.copyOutput(stream) })
	}
	stops := process.Stops()
	stopping.Go(func() {
		for signal := range stops {
			c.reportAfterOutput(channel.Report{Stopped: signal})
		}
	})
	status := process.Wait()
	stopping.Wait()
	if run.First {
		endAll()
	}
	c.reportAfterOutput(channel.Report{Exit: &channel.Exit{Status: uint8(status), OOMKills: oomKills()}})
	close(c.exited)
	copying.Wait()
}

func (c *command) start(machine runtime.Machine, run channel.Run) (*runtime.Process, error) {
	streams, err := machine.NewStreams(run.Terminal, run.User)
	if err != nil {
		return nil, err
	}
	c.streams = [...]*os.File{streams.Stdin, streams.Stdout, streams.Stderr}
	if c.pty = streams.PTY; c.pty != nil {
		c.streams[channel.Input], c.streams[channel.Output] = c.pty, c.pty
		err = descriptor.Use(c.pty, func(fd int) error { return unix.SetNonblock(fd, true) })
	}
	var process *runtime.Process
	if err == nil {
		process, err = machine.Exec(run.Command, streams, run.User)
	}
	if err != nil {
		streams.Close()
	}
	return process, err
}

func (c *command) report(r channel.Report) {
	_ = channel.Send(c.ch, r) // obey notices a channel that is closed
}

// obey closes the streams once the channel is closed.
func (c *command) obey(requests <-chan *ssh.Request, process *runtime.Process) {
	for request := range requests {
		control, _ := rpc.Unmarshal[channel.Control](request.Payload) // the host wrote it
		process.Signal(control.Signal, control.Group)
		if size := control.Size; size != nil && c.pty != nil {
			_ = descriptor.Use(c.pty, api.WindowSize{Rows: size.Rows, Columns: size.Columns}.Set) // it may have hung up
		}
		if control.Closed != nil {
			go c.streams[*control.Closed].Close() // which waits for a report that is under way
		}
	}
	for _, stream := range c.streams {
		stream.Close()
	}
}

func (c *command) copyInput() {
	input := c.streams[channel.Input]
	_, err := io.Copy(struct{ io.Writer }{input}, c.ch)
	if c.pty != nil {
		return
	}
	input.Close()
	if err != nil {
		c.reportAfterOutput(channel.Report{Stream: channel.Input, Closed: true})
	}
}

// pass reports one read, and returns its error. The caller holds c.mu.
func (c *command) pass(stream channel.Stream, fd int) error {
	n, err := unix.Read(fd, c.buffer[:])
	if err != nil {
		return err
	} else if n == 0 {
		return io.EOF
	}
	r := channel.Report{Stream: stream, Data: c.buffer[:n]}
	if c.streams[stream] == c.pty {
		if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && c.lineEditing != (modes.Lflag&unix.ICANON != 0) {
			c.lineEditing = !c.lineEditing
			r.LineEditing = &c.lineEditing
		}
	}
	c.report(r)
	return nil
}

func (c *command) copyOutput(stream channel.Stream) {
	if c.streams[stream] == nil {
		return
	}
	raw, err := c.streams[stream].SyscallConn()
	for err == nil {
		closed := raw.Read(func(fd uintptr) bool {
			c.mu.Lock()
			defer c.mu.Unlock()
			err = c.pass(stream, int(fd))
			return !errors.Is(err, unix.EAGAIN)
		})
		if closed == nil && errors.Is(err, unix.EIO) { // Nothing has the terminal open, but the command may open it again.
			select {
			case <-c.exited:
			case <-time.After(200 * time.Millisecond):
				err = nil
			}
		}
		err = errors.Join(err, closed)
	}
	c.reportAfterOutput(channel.Report{Stream: stream, Closed: true})
}

// reportAfterOutput first passes on what is buffered. It gives up on children that go on writing.
func (c *command) reportAfterOutput(r channel.Report) {
	const mostReads = 256
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, stream := range []channel.Stream{channel.Output, channel.Errors} {
		for range mostReads {
			if c.streams[stream] == nil || descriptor.Use(c.streams[stream], func(fd int) error { return c.pass(stream, fd) }) != nil {
				break
			}
		}
	}
	c.report(r)
}
