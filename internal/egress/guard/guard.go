// Package guard decides what leaves one sandbox, and keeps the record of it.
//
// A Guard has the sandbox's keys, its CA and its audit log from Open to Close. In between it is attached to one network
// namespace at a time (attach.go), with a policy, a firewall and a network worker. It knows nothing of what runs there,
// or of how that was started.
package guard

import (
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"sync"

	"sbxd/creds"
	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/egress/keys"
	"sbxd/internal/egress/tokenworker"
	"sbxd/internal/policy"
	"sbxd/internal/policy/config"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/install"
	"sbxd/internal/sys/undo"
	"sbxd/runtime"
)

// Config describes a sandbox to its Guard.
type Config struct {
	ID, Name string
	Caller   caller.Caller
	Paths    install.Paths
	Admin    config.Config
	Cgroup   runtime.Cgroup // below which its workers run

	Deny    []string // rules that hold in every attachment
	Quiet   []string // hosts whose refusal causes no notice
	Inspect bool
	OnDeny  api.OnDeny

	Credentials map[string]policy.Credential
	Secrets     map[string]*policy.Secret
	HostEnv     []string // the caller's variables, for the sources of keys
	NoVariables bool     // HostEnv is made up, so no key can come from it
	// CheckKeyFiles, if it is set, may refuse keys for what KeyFiles would return.
	CheckKeyFiles func(secret, trusted []string) error

	// Neither may block.
	Notice func(line string)
	Record func(audit.Record)
	// ContainerOf, if it is set, names the container of a pod that a process is in.
	ContainerOf func(audit.Process) string
}

// Guard is safe for concurrent use, except as Replace says.
type Guard struct {
	config  Config
	keys    *keys.Ring
	ca      *creds.CA
	journal *journal

	mu       sync.RWMutex // write-locked while the rules change
	attached *attachment  // nil while there is none
}

// Open fetches every key, so that one that is missing stops a run before anything slow, and starts the audit log.
func Open(ctx context.Context, config Config) (*Guard, error) {
	g := &Guard{config: config}
	var steps undo.Stack
	err := steps.DoAll(
		undo.Step{Name: "keys", Do: func() error { return g.openKeys(ctx) }},
		undo.Step{Name: "journal", Do: func() (err error) { g.journal, err = openJournal(config); return err }})
	if err != nil {
		return nil, err
	}
	return g, nil
}

func (c Config) keyHost() keys.Host {
	return keys.Host{
		Caller: c.Caller, Env: c.HostEnv, NoVariables: c.NoVariables, Store: keys.OpenStore(c.Paths, c.Caller.UID),
		Transport: tokenworker.Transport{Caller: c.Caller, Cgroup: c.Cgroup, Admin: c.Admin},
		Logins:    c.Paths.Logins(c.Caller.UID), Notice: c.Notice, CheckFiles: c.CheckKeyFiles,
	}
}

func (g *Guard) openKeys(ctx context.Context) (err error) {
	c := g.config
	g.keys, err = keys.Open(ctx, c.keyHost(), c.Credentials, c.Secrets)
	if err != nil {
		return err
	}
	for _, notice := range g.keys.Notices {
		c.Notice(notice)
	}
	if missing := g.keys.Missing; len(missing) > 0 && len(g.keys.Credentials) == 0 {
		c.Notice(fmt.Sprintf("no key for %s, so none is sent; to store one: sbxd secret set %s", strings.Join(missing, " or "), missing[0]))
	}
	g.ca, err = creds.NewCA("sbxd sandbox " + c.ID[:12])
	return err
}

// Certificate returns the CA's certificate, which the sandbox must trust.
func (g *Guard) Certificate() *x509.Certificate { return g.ca.Certificate() }

// FilterEnv returns env without the variables that placeholders replace. It fails if another of them holds a key.
func (g *Guard) FilterEnv(env []string) ([]string, error) { return g.keys.Guard(env) }

// KeyFiles returns the host's files that hold keys, which the sandbox must not see, and the paths on the way to those
// files and to key commands, which it must not change.
func (g *Guard) KeyFiles() (secret, trusted []string) { return g.keys.Files, g.keys.Trusted }

// Close returns when every record and every new refresh token is stored. The log of a sandbox whose command never ran
// is removed if it is empty.
func (g *Guard) Close(ran bool) {
	g.keys.Close()
	g.journal.close(ran)
}
