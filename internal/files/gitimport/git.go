package gitimport

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/lazy"
)

// settings keep git from running other programs, from writing beside our temporary index, and from refusing a file.
var settings = []string{
	"core.hooksPath=/dev/null", "core.fsmonitor=", "gc.auto=0", "maintenance.auto=false", "log.showSignature=false",
	"core.splitIndex=false", "core.sparseCheckout=false", "index.sparse=false", "core.untrackedCache=false",
	"core.ignoreStat=false", "core.safecrlf=false", "i18n.commitEncoding=UTF-8",
}

// userVariable matches git's variables that describe the user. The others could lead it to another repository.
var userVariable = lazy.Regexp(`^GIT_(CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|EXEC_PATH|(AUTHOR|COMMITTER)_(NAME|EMAIL))=`)

// git runs the user's git, as the user.
type git struct {
	ctx        context.Context
	program    string
	credential *syscall.Credential
	dir        string
	env        []string
	settings   []string
}

func newGit(ctx context.Context, who caller.Caller) (git, error) {
	program, err := exec.LookPath("git")
	if err != nil {
		return git{}, errors.New("a branch is made by your own git, and there is none in your PATH; install git")
	}
	g := git{ctx: ctx, program: program, credential: who.Credential(), settings: settings}
	g.env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		isRoots := g.credential != nil && strings.HasPrefix(variable, "XDG_")
		return isRoots || strings.HasPrefix(variable, "GIT_") && !userVariable().MatchString(variable)
	})
	if g.credential != nil {
		g = g.with("HOME=" + who.Home)
	}
	// Without the last two, a partial clone would ask its server for any object that the workload names.
	return g.with("LC_ALL=C", "GIT_NO_REPLACE_OBJECTS=1", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none"), nil
}

// with returns a git that has more variables.
func (g git) with(variables ...string) git {
	g.env = slices.Concat(g.env, variables)
	return g
}

// in returns a git that starts in dir.
func (g git) in(dir string) git {
	g.dir = dir
	return g
}

// pipe runs git with its input and output connected to streams.
func (g git) pipe(in io.Reader, out io.Writer, args ...string) error {
	var options []string
	for _, setting := range g.settings {
		options = append(options, "-c", setting)
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(g.ctx, g.program, slices.Concat(options, args)...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = g.dir, g.env, in, out, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: g.credential}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that git removes its lock files
	// Under sudo this thread has the user's effective ids, and so lacks the right to give a child the real ones.
	done := make(chan error)
	go func() { done <- cmd.Run() }()
	if err := <-done; err != nil {
		// The message may quote what the workload wrote.
		return fmt.Errorf("git %s: %.600q", args[0], cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	return nil
}

// feed runs git with an input, and returns its output without the last newline.
func (g git) feed(input string, args ...string) (string, error) {
	var out strings.Builder
	err := g.pipe(strings.NewReader(input), &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

func (g git) run(args ...string) (string, error) { return g.feed("", args...) }

// terminated joins items, with end after each.
func terminated(items []string, end string) string {
	if len(items) == 0 {
		return ""
	}
	return strings.Join(items, end) + end
}

// records splits a list in which each item ends with NUL.
func records(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == 0 })
}
