package fetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/cgroup"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/selfexe"
)

// Watcher hears how the fetcher is doing. The layer's number is unchecked.
type Watcher struct {
	Count          func(layer int, read int64)
	Status, Notice func(line string)
}

func (w Watcher) handlers() rpc.Handlers {
	handlers := rpc.Handlers{}
	text := func(show func(string)) func(context.Context, string) (rpc.None, error) {
		return func(_ context.Context, line string) (rpc.None, error) {
			show(printable(line))
			return rpc.None{}, nil
		}
	}
	statusCall.HandleInOrder(handlers, text(w.Status))
	noticeCall.HandleInOrder(handlers, text(w.Notice))
	countCall.HandleInOrder(handlers, func(_ context.Context, c layerCount) (rpc.None, error) {
		w.Count(c.Layer, c.Read)
		return rpc.None{}, nil
	})
	return handlers
}

// Process is the supervisor's handle on a fetcher.
type Process struct {
	conn   *rpc.Conn
	stop   context.CancelFunc
	ended  chan struct{}
	stderr tail

	leaf         *cgroup.Leaf
	earlierKills uint64
}

// Start starts a fetcher as who, with the environment env. It ends with ctx, or at Close.
func Start(ctx context.Context, who caller.Caller, env []api.Bytes, leaf *cgroup.Leaf, watch Watcher) (*Process, error) {
	ours, theirs, err := rpc.Pair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	conn, err := rpc.Open(ours, maxMessage)
	if err != nil {
		return nil, err
	}
	p := &Process{conn: conn, ended: make(chan struct{}), leaf: leaf, earlierKills: leaf.OOMKills()}
	ctx, p.stop = context.WithCancel(ctx)
	// It does not run in the project, where a credential helper might find configuration that a workload wrote.
	cmd := exec.CommandContext(ctx, selfexe.Path, Command)
	cmd.Args[0], cmd.Dir, cmd.Env = "sbxd", "/", environment(who, env)
	cmd.Stderr, cmd.ExtraFiles = &p.stderr, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: who.Credential(), Setsid: true}
	cmd.Cancel = func() error { conn.Close(); return nil } // the fetcher then stops its builder, and exits
	cmd.WaitDelay = builderGrace + 2*time.Second
	if err := selfexe.Start(cmd, func() error { return leaf.Start(cmd, nil) }); err != nil {
		p.stop()
		conn.Close()
		return nil, fmt.Errorf("start a process as user %d: %w", who.UID, err)
	}
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = conn.Serve(watch.handlers()) // the calls get this error
	}()
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // the calls fail too
		conn.Close()
		<-served
	}()
	return p, nil
}

// environment is the caller's, less what sudo did to it.
func environment(who caller.Caller, given []api.Bytes) []string {
	env := api.Convert[string](given)
	if who.UID == 0 || !slices.Contains(env, fmt.Sprint("SUDO_UID=", who.UID)) {
		return env
	}
	env = append(env, "HOME="+who.Home, "USER="+who.Name, "LOGNAME="+who.Name)
	session := fmt.Sprint("/run/user/", who.UID)
	if _, err := os.Stat(session); !errors.Is(err, fs.ErrNotExist) {
		env = append([]string{"XDG_RUNTIME_DIR=" + session}, env...)
	}
	return env
}

// Close ends the fetcher, and waits for that.
func (p *Process) Close() {
	p.stop()
	<-p.ended
}

// Identify returns text that changes whenever the image does.
func (p *Process) Identify(ctx context.Context, job Job) (string, error) {
	job.Image.Env = nil
	identity, err := identifyCall.Call(ctx, p.conn, job)
	return identity, p.explain(err)
}

// Describe follows Identify, and has the fetcher write the image's Description to the pipe, as JSON.
func (p *Process) Describe(ctx context.Context, pipe *os.File) error {
	_, err := describeCall.Call(ctx, p.conn, rpc.None{}, pipe)
	return p.explain(err)
}

// Layer follows Describe, and has the fetcher write the tar stream of layer n to the pipe. The lowest layer is 0.
func (p *Process) Layer(ctx context.Context, n int, pipe *os.File) error {
	result, err := layerCall.Call(ctx, p.conn, n, pipe)
	if err == nil && result.Broken != "" {
		return fmt.Errorf("%w: %s", ErrBroken, printable(result.Broken))
	}
	return p.explain(err)
}

// explain adds to a call's error what is known of its cause.
func (p *Process) explain(err error) error {
	if errors.Is(err, rpc.ErrClosed) {
		p.Close()
		err = errors.New("the process that reads the image has ended")
		if last := strings.TrimPrefix(p.stderr.String(), "sbxd: "); last != "" {
			err = fmt.Errorf("%w: %s", err, printable(last))
		}
	}
	if err != nil && p.leaf.OOMKills() > p.earlierKills {
		return fmt.Errorf("%w\nit ran out of memory; ask the administrator to raise limits.memory, "+
			"or build the image yourself and pass it as docker-archive:FILE", err)
	}
	return err
}

// tail keeps the end of a program's output.
type tail struct{ data []byte }

func (t *tail) Write(p []byte) (int, error) {
	const maxSize = 2 << 10
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-maxSize):]
	return len(p), nil
}

func (t *tail) String() string { return strings.TrimSpace(string(t.data)) }
