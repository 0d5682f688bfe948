// Package backend is the seam between a sandbox and what runs it.
//
// A Backend builds an Instance from a Plan, and attaches the plan's Guard to the instance's network. It decides nothing
// about rules, keys or what becomes of the work. Package container is the one that runs commands on the host's kernel,
// and package vm gives them a kernel of their own.
package backend

import (
	"context"
	"net"
	"os"
	"syscall"

	"sbxd/internal/egress/guard"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sandbox/notes"
	"sbxd/internal/sandbox/spec"
	"sbxd/runtime"
)

// Backend creates instances, one at a time.
type Backend interface {
	// Create returns an instance in which nothing of the workload's runs yet. After an error, nothing of it is left.
	Create(context.Context, Plan) (Instance, error)
}

// Plan describes one instance: the sandbox itself, or one that runs a kit's setup for it.
type Plan struct {
	Spec    *spec.Spec
	User    spec.User
	Env     []string // from policies and the caller
	System  System
	Scratch string // a directory for what need not outlive the instance
	Notes   *notes.Notes
	Guard   *guard.Guard
	Access  guard.Access

	DiskLimit int64 // the administrator's, for all of the caller's state, or zero

	// Workspace is nil for a setup, which gets none of the caller's files: no project, no mounts and no volumes.
	Workspace *workspace.Workspace
	// WithTools gives the caller's tools to an instance that has no workspace.
	WithTools bool
}

// System is what an instance's root is made from.
type System = workspace.System

// Command is what to run. With no arguments, it is the default command.
type Command struct {
	Args     []string
	Env      []string // beyond the plan's
	Dir      string   // in place of the directory in which commands start
	NotFound string   // advice, should there be no such program
	OnStart  []string // shell commands that must succeed first
}

// Process is a command that has been started.
type Process interface {
	Signal(signal syscall.Signal, group bool)
	// Wait returns the exit status.
	Wait() int
	// Stops yields the signal whenever a command with a terminal stops during Wait, and is closed at the end of that.
	Stops() <-chan syscall.Signal
}

// Stream is a connection whose two directions end separately.
type Stream interface {
	net.Conn
	CloseWrite() error
}

// Executor runs commands as one user.
type Executor interface {
	// NewStreams makes the streams for Start or Exec. The terminal is nil for pipes.
	NewStreams(*runtime.Terminal) (*runtime.Streams, error)
	// Exec runs a further command.
	Exec(Command, *runtime.Streams) (Process, error)
}

// Instance is a place where commands run.
type Instance interface {
	Executor
	// HasShell reports whether the root has /bin/sh or /bin/bash.
	HasShell() bool
	// Start runs the first command. When that ends, every process of the instance has ended.
	Start(Command, *runtime.Streams) (Process, error)
	// AsRoot runs further commands as the sandbox's root. The workload cannot reach them or their streams.
	AsRoot() Executor
	// Dial connects to a TCP port inside.
	Dial(ctx context.Context, port uint16) (Stream, error)
	// View returns a detached mount of the files that commands see, for a worker.
	View(writable bool) (*os.File, error)
	// Kill ends every process.
	Kill()
	// OOMKills counts the processes that were killed for the memory limit.
	OOMKills() uint64
	// Failure follows the first command's end. It says why, if the instance broke down and took the command with it.
	Failure() error
	// Release follows the first command's end. It frees at once what another sandbox may want, such as volumes.
	Release()
	// Destroy removes the instance, and then its network. If that fails, it can be called again.
	Destroy() error
	// SaveTo follows Destroy, and moves what was written to the root into dir, for System.Setups.
	// It lists what the commands changed.
	SaveTo(dir string) ([]runtime.SavedFile, error)
}
