// Package awskeys finds the caller's AWS keys, in a process that runs as the caller.
//
// Root neither reads the caller's AWS files, nor runs their commands, nor talks to AWS. In that process, AWS's own
// library does.
package awskeys

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"sbxd/creds"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/selfexe"
)

// command is the hidden command of that process. Its one argument is a profile's name, or empty.
const command = "__aws-keys"

// Found is the result of a search.
type Found struct {
	Keys    creds.AWSKeys
	Expires time.Time // zero if that is not known
	Region  string
	Files   []string // that hold keys
	Config  []string // the files that say where keys come from, whether or not they exist
	Program []string // the words of the command that gave the keys, if one did
}

// answer is what the process prints.
type answer struct {
	Found
	Error string
	None  bool
}

// ErrNone says that the caller has set up no keys at all.
var ErrNone = errors.New("you have no AWS keys; run `aws configure` or `aws configure sso`, or set AWS_PROFILE, " +
	"or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (sudo passes variables only with --preserve-env)")

// Find starts the process with the caller's ids and variables. Its errors hold nothing secret.
func Find(ctx context.Context, as *syscall.Credential, env []string, profile string) (Found, error) {
	cmd := exec.CommandContext(ctx, selfexe.Path, command, profile)
	cmd.Args[0], cmd.Dir, cmd.Env = "sbxd", "/", append([]string{}, env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: as, Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	var output head
	cmd.Stdout, cmd.WaitDelay = &output, time.Second
	err := selfexe.Start(cmd, cmd.Run)
	var a answer
	switch {
	case ctx.Err() != nil:
		return Found{}, errors.New("your AWS profile gave no keys in time; try `aws sts get-caller-identity` on the host")
	case err != nil:
		return Found{}, fmt.Errorf("look for your AWS keys: %w", err)
	case json.Unmarshal(output, &a) != nil:
		return Found{}, errors.New("look for your AWS keys: the answer is not valid")
	case a.None:
		return Found{}, ErrNone
	case a.Error != "":
		return Found{}, errors.New(a.Error)
	}
	return a.Found, nil
}

// Main turns this process into the one that Find starts, and never returns. In any other process it does nothing.
func Main() {
	if len(os.Args) != 3 || os.Args[1] != command {
		return
	}
	if descriptor.KeepFromChildren() != nil {
		os.Exit(1)
	}
	// It does not run in the project, where a tool might find configuration that the workload wrote.
	_ = os.Chdir(os.Getenv("HOME")) // without a home, it stays in /
	found, err := resolve(context.Background(), os.Args[2], nil)
	a := answer{Found: found, None: errors.Is(err, ErrNone)}
	if err != nil {
		a.Error = err.Error()
	}
	if json.NewEncoder(os.Stdout).Encode(a) != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// head is an io.Writer that keeps the start of its input.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const most = 1 << 20
	*h = append(*h, p[:min(len(p), most-len(*h))]...)
	return len(p), nil
}
