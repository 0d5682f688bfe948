// Package engine is sbxd-runc, an OCI runtime for Docker and Podman that wraps runc.
//
// At `create` it refuses what cannot be guarded (refuse.go), has the service start a guard, gives the container the CA and
// the placeholders, and has the guard adopt the container before runc lets that run. At `start` it asks again. It has
// only the rights of the engine that runs it.
package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/backend/oci"
	"sbxd/internal/sys/install"
)

// Name is the name under which the binary is this runtime.
const Name = "sbxd-runc"

// PolicyOption chooses the policy, as the annotation does. It comes before runc's verb.
const PolicyOption = "--sbxd-policy"

const runtimeOption = "--sbxd-runtime"

// wrapper is one call.
type wrapper struct {
	oci.Call
	args         []string // for runc
	runc, policy string
	paths        install.Paths
}

// Main turns this process into the runtime, and never returns. In any other process it does nothing.
func Main() {
	if len(os.Args) == 2 && os.Args[1] == surveyCommand {
		surveyMain()
	}
	if filepath.Base(os.Args[0]) != Name {
		return
	}
	w, err := newWrapper(os.Args[1:])
	if err == nil {
		err = w.run()
	}
	if failed, ok := errors.AsType[*exec.ExitError](err); ok { // runc has said why
		os.Exit(max(failed.ExitCode(), 1))
	}
	if err != nil {
		w.complain("sbxd: " + strings.ReplaceAll(err.Error(), "\n", "; "))
		os.Exit(1)
	}
	os.Exit(0)
}

func newWrapper(args []string) (w *wrapper, err error) {
	w = &wrapper{}
	own := map[string]*string{PolicyOption: &w.policy, runtimeOption: &w.runc}
	for i := 0; i < len(args); i++ {
		name, value, joined := strings.Cut(args[i], "=")
		if own[name] == nil || oci.Parse(w.args).Verb != "" {
			w.args = append(w.args, args[i])
			continue
		}
		if !joined && i+1 < len(args) {
			i++
			value = args[i]
		}
		*own[name] = value
	}
	w.Call = oci.Parse(w.args)
	if w.paths, err = install.FromEnv(); err != nil {
		return w, err
	}
	for _, program := range []string{"runc", "/usr/sbin/runc", "/usr/bin/runc", "/usr/local/sbin/runc", "/usr/local/bin/runc", "crun", "/usr/bin/crun"} {
		if w.runc == "" {
			w.runc, _ = exec.LookPath(program) // the next may be there
		}
	}
	if w.runc == "" {
		return w, errors.New("there is no runc to wrap; install it, or name it with " + runtimeOption)
	}
	return w, nil
}

// complain writes where engines look for runc's errors.
func (w *wrapper) complain(message string) {
	fmt.Fprintln(os.Stderr, message)
	if log, err := os.OpenFile(w.Option("log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644); err == nil {
		defer log.Close()
		_ = json.NewEncoder(log).Encode(map[string]string{"level": "error", "msg": message, "time": time.Now().Format(time.RFC3339)}) // it is printed too
	}
}

func (w *wrapper) run() (err error) {
	switch {
	case w.ID == "": // such as --version, features, or help
	case w.Verb == "create":
		return w.create()
	case w.Verb == "run" || w.Verb == "restore":
		err = fmt.Errorf("`%s` would run the container before it is guarded; use create and start", w.Verb)
	case w.Verb == "start":
		err = w.confirm()
	case w.Verb == "exec":
		err = w.editExec()
	}
	if err != nil {
		return err
	}
	return unix.Exec(w.runc, append([]string{w.runc}, w.args...), os.Environ())
}

func (w *wrapper) command(args ...string) *exec.Cmd {
	return exec.Command(w.runc, slices.Concat(w.Global, args)...)
}

func (w *wrapper) state() (state specs.State, err error) {
	text, err := w.command("state", w.ID).Output()
	if err == nil {
		err = json.Unmarshal(text, &state)
	}
	if err != nil {
		return state, fmt.Errorf("%s knows no container %s: %s", w.runc, w.ID, err.Error()) // wrapped, Main would not print it
	}
	return state, nil
}

// dial never starts a service, which would then be a child of the engine's.
func (w *wrapper) dial() (*api.Conn, error) {
	socket, err := api.Connect(context.Background(), w.paths.Socket)
	if err != nil {
		return nil, err
	}
	conn := api.NewConn(socket)
	return conn, conn.SetDeadline(time.Now().Add(2 * time.Minute))
}

// confirm kills a container that must not start, since an engine may try again without us.
func (w *wrapper) confirm() error {
	conn, err := w.dial()
	if err == nil {
		defer conn.Close()
		_, err = conn.Ask(api.Request{Confirm: &api.Container{ID: w.ID}})
	}
	if err != nil {
		_ = w.command("kill", w.ID, "KILL").Run() // it may have ended
		return fmt.Errorf("the container is not started: %w", err)
	}
	return nil
}

// editExec gives a further process what the first has. The engine makes it from its own record of the container.
func (w *wrapper) editExec() error {
	if w.Option("cap", "c") != "" {
		return errors.New("a guarded container gets no further capability; leave --cap out")
	}
	file := w.Option("process", "p")
	if file == "" { // runc copies the first
		return nil
	}
	state, err := w.state()
	if err != nil {
		return err
	}
	changes, err := loadChanges(state.Bundle)
	if err != nil {
		return fmt.Errorf("the container was not made by %s: %w", Name, err)
	}
	return oci.EditProcess(file, func(p *oci.Process) error {
		if err := cmp.Or(checkCapabilities(p.Capabilities), changes.apply(p)); err != nil {
			return err
		}
		return w.checkEnv(p, changes)
	})
}

// checkEnv keeps real keys out of a further process. Only the guard knows them, and without its answer the process
// starts all the same, so that a container can still be looked into.
func (w *wrapper) checkEnv(p *oci.Process, first changes) error {
	conn, err := w.dial()
	if err != nil {
		return nil
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second)) // a longer one is set already
	event, err := conn.Ask(api.Request{Confirm: &api.Container{ID: w.ID, Env: api.Convert[api.Bytes](p.Env)}})
	if event.Err() != nil && api.CodeOf(err) == "" { // with a code, the request did not reach the guard
		return err
	}
	if event.Guarding != nil { // the policy may have gained a key since the container started
		p.Env = slices.DeleteFunc(p.Env, func(variable string) bool {
			name, _, _ := strings.Cut(variable, "=")
			return slices.Contains(event.Guarding.Unset, name) && !slices.Contains(first.Set, api.Bytes(variable))
		})
	}
	return nil
}
