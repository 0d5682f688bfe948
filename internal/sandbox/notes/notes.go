// Package notes writes what whoever works inside a sandbox can read about it: what is allowed, and what was blocked.
package notes

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"sbxd/internal/policy"
)

// Inside is where a sandbox finds the notes, read-only.
const Inside = "/run/sbxd-info"

// SSHAgentSocket is the name of the way to the caller's ssh agent. The notes are the one directory of ours that a sandbox sees.
const SSHAgentSocket = "ssh-agent.sock"

// Sandbox is what the notes say that does not change.
type Sandbox struct {
	Name        string
	Credentials map[string]policy.Credential
	SSHAgent    bool
	Root        bool // its command runs as root
	Nested      bool // it can make user namespaces
	Docker      bool
}

// Notes is a directory of notes.
type Notes struct {
	dir     string
	sandbox Sandbox
	denied  *os.File
}

// Create makes the directory, for a sandbox that starts with the policy p.
func Create(dir string, sandbox Sandbox, p *policy.Policy) (*Notes, error) {
	n := &Notes{dir: dir, sandbox: sandbox}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	err := os.WriteFile(n.readmePath(), n.readme(p), 0o644)
	if err == nil {
		n.denied, err = os.OpenFile(filepath.Join(dir, "denied.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	}
	return n, err
}

// Dir returns the directory.
func (n *Notes) Dir() string { return n.dir }

// Close closes the log.
func (n *Notes) Close() error { return n.denied.Close() }

// LogBlocked adds a line to denied.log.
func (n *Notes) LogBlocked(line string) {
	if _, err := fmt.Fprintln(n.denied, time.Now().UTC().Format(time.RFC3339), line); err != nil {
		slog.Error("write denied.log", "err", err)
	}
}

// SetPolicy describes another policy.
func (n *Notes) SetPolicy(p *policy.Policy) error {
	return renameio.WriteFile(n.readmePath(), n.readme(p), 0o644, renameio.WithTempDir(n.dir))
}

func (n *Notes) readmePath() string { return filepath.Join(n.dir, "README.md") }

func (n *Notes) readme(p *policy.Policy) []byte {
	var text strings.Builder
	fmt.Fprintf(&text, "# You are in the sbxd sandbox %s\n\nOnly what the rules below allow can be reached. Proxy settings make no difference.\n", n.sandbox.Name)
	list := func(title string, items []string) {
		const most = 500
		if len(items) > most {
			items = append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
		}
		if len(items) > 0 {
			fmt.Fprintf(&text, "\n## %s\n\n- %s\n", title, strings.Join(items, "\n- "))
		}
	}
	allowed := policy.Texts(p.Rules().Allow)
	if len(allowed) == 0 {
		allowed = []string{"nothing"}
	}
	list("Allowed", allowed)
	list("Denied, even if allowed above", policy.Texts(p.Rules().Deny))
	var credentials []string
	for _, name := range slices.Sorted(maps.Keys(n.sandbox.Credentials)) {
		c := n.sandbox.Credentials[name]
		line := name + ": added to requests to " + strings.Join(c.Hosts(), ", ")
		if c.Signs() {
			line += ". Use AWS's tools as usual, with no profile; the keys in AWS's variables are placeholders. " +
				"Presigned URLs work only in here"
		} else if len(c.Env) > 0 {
			line += ". Use $" + c.Env[0] + " as if it were the key; it holds a placeholder"
		}
		credentials = append(credentials, line)
	}
	if n.sandbox.SSHAgent {
		credentials = append(credentials, "ssh: the user's agent is at $SSH_AUTH_SOCK, for git push and signed commits. "+
			"It only lists keys and signs, and each use is recorded. A host needs a rule for its port, such as HOST:22")
	}
	list("Keys, which are kept outside", credentials)
	fmt.Fprintf(&text, `
## If something is blocked

%s/denied.log says what was blocked, and why. Do not retry it, and do not look for a way around.
If the task needs it, ask the user to run this outside the sandbox. It takes effect at once.

    sbxd allow %s HOST

## If a system package is missing

`, Inside, n.sandbox.Name)
	advice := "There is no sudo, and you cannot become root.\n" + installAsUser
	if n.sandbox.Root {
		advice = installAsRoot
	} else if n.sandbox.Docker { // whoever can use the engine can become root
		advice = "There is no sudo. You can be root in a Docker container, and install it there. If you need it outside of one:\n" +
			installAsUser
	}
	fmt.Fprintf(&text, advice, n.sandbox.Name)
	if !n.sandbox.Nested {
		text.WriteString(withoutNesting)
	}
	if n.sandbox.Docker {
		return []byte(text.String() + withDocker)
	}
	return []byte(text.String() + withoutDocker)
}

const withoutNesting = `
## If bubblewrap, unshare or a browser's sandbox fails

This sandbox allows no new namespaces, so they fail with "Operation not permitted", "No permissions to create a new namespace"
or "No usable sandbox". Run the program without its own sandbox, as with Chromium's --no-sandbox,
or ask the user to start this one with --nested or --isolation vm.
`

const withoutDocker = `
## If you need Docker

There is no engine here, and the host's cannot be reached. Ask the user to start this sandbox with --docker.
`

const withDocker = `
## Docker

The engine here is this sandbox's own. The rules above hold for its pulls, builds and containers, and published ports are on localhost.
To use a key in a container, pass its placeholder with -e NAME. The engine's log is /var/log/dockerd.log.
`

const installAsRoot = `You are root here, so install it yourself. If the mirrors are blocked, ask the user to run this outside the sandbox,
or to allow their hosts if the system does not use apt.

    sbxd allow --kit apt %s
`

const installAsUser = `Ask the user to run this outside the sandbox, with the system's own package manager if that is not apt.
The first line allows the mirrors. The package is there at once, and you need not restart.

    sbxd allow --kit apt %[1]s
    sbxd exec --user root %[1]s -- sh -c 'apt-get update && apt-get install -y PACKAGE'
`
