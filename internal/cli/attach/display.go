package attach

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"sbxd/client"
	"sbxd/internal/sandbox/screen"
)

// foregroundInterval is how often a job in the background looks whether it has the terminal again. No signal says so.
const foregroundInterval = 50 * time.Millisecond

// terminal describes the caller's terminal, or returns nil if the command should get pipes.
func terminal() *client.Terminal {
	size, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ)
	// A job in the background would be stopped for changing the terminal's modes.
	if err != nil || !term.IsTerminal(unix.Stdin) || inBackground() {
		return nil
	}
	return &client.Terminal{Size: windowSize(size), SeparateStderr: !term.IsTerminal(unix.Stderr)}
}

func inBackground() bool {
	foreground, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && int(foreground) != unix.Getpgrp()
}

func windowSize(size *unix.Winsize) client.WindowSize {
	return client.WindowSize{Rows: size.Row, Columns: size.Col, XPixels: size.Xpixel, YPixels: size.Ypixel}
}

// display is the caller's terminal, to which a command's pty is joined from open until close. A nil display stands for plain streams.
type display struct {
	mu      sync.Mutex
	process *client.Process // nil unless it is open
	before  *term.State     // nil unless the terminal is in raw mode
	screen  *screen.Screen
	held    []string
}

func (d *display) open(process *client.Process) error {
	if d == nil {
		return nil
	}
	before, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		return fmt.Errorf("take over the terminal (--no-tty does without): %w", err)
	}
	d.process, d.before = process, before
	resized := make(chan os.Signal, 1)
	resized <- syscall.SIGWINCH // it may have happened during the set-up
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for range resized {
			resize(process)
		}
	}()
	go func() {
		awaitHangup()
		_ = process.HangUp() // the command may have ended
	}()
	return nil
}

func resize(process *client.Process) {
	if size, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ); err == nil {
		_ = process.Resize(windowSize(size)) // the command may have ended
	}
}

// awaitHangup returns when the terminal is closed. SIGHUP would not do, since not every shell passes it on.
func awaitHangup() {
	for {
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin)}}, -1); !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// Write shows the command's output.
func (d *display) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.screen.Follow(p)
	n, err := os.Stdout.Write(p)
	if len(d.held) > 0 && bytes.HasSuffix(p, []byte("\n")) && !d.inUse() {
		d.release("\r\n")
	}
	return n, err
}

// inUse reports whether a program is drawing on the terminal, and a line of ours would spoil its picture.
func (d *display) inUse() bool {
	return d.screen.Alternate() || d.process.RawMode()
}

func (d *display) notice(line string) {
	if d == nil || d.process == nil || !term.IsTerminal(unix.Stderr) {
		fmt.Fprintln(os.Stderr, line)
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held = append(d.held, line)
	if !d.inUse() {
		d.release("\r\n")
	}
}

func (d *display) release(newline string) {
	for _, line := range d.held {
		fmt.Fprint(os.Stderr, line, newline)
	}
	d.held = nil
}

// suspend stops this job as the command has stopped, so that the user gets their shell. It returns at `fg` or `bg`, and at
// once if there is no such shell. It must be called on the main thread, which then stops before the signal's call returns.
func (d *display) suspend() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.giveBack()
	_ = unix.Kill(0, unix.SIGTSTP) // it cannot fail for our own group
	if !d.takeBack() {
		go func() {
			for taken := false; !taken; {
				time.Sleep(foregroundInterval)
				d.mu.Lock()
				taken = d.takeBack()
				d.mu.Unlock()
			}
		}()
	}
}

// takeBack returns false while the shell has the terminal.
func (d *display) takeBack() bool {
	if d.process == nil || d.before != nil {
		return true
	}
	if inBackground() {
		return false
	}
	d.before, _ = term.MakeRaw(unix.Stdin) // the terminal may have hung up
	os.Stdout.Write(d.screen.Enter())
	resize(d.process)
	if d.screen.Alternate() { // The program was stopped before it could leave it, so it does not know that it is blank.
		go d.process.Redraw()
	}
	return true
}

// giveBack puts the terminal back as it was, since a program that is killed or stopped cannot.
func (d *display) giveBack() {
	if d.before != nil {
		os.Stdout.Write(d.screen.Leave())
		_ = term.Restore(unix.Stdin, d.before) // the terminal may have hung up
		d.before = nil
	}
	d.release("\n")
}

func (d *display) close() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.giveBack()
	d.process = nil
}
