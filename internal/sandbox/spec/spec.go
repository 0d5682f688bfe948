// Package spec describes a sandbox, whatever is to run it.
package spec

import (
	"cmp"
	"path/filepath"
	"time"

	"github.com/docker/go-units"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/files/gitfiles"
	"sbxd/internal/policy"
	"sbxd/internal/policy/config"
	"sbxd/internal/sys/caller"
	"sbxd/runtime"
)

// Spec is resolved from a request once, and never changes. It is plain data, and holds none of the caller's keys.
// The paths in Provision may start with ~/, since a setup runs as another user than the command.
type Spec struct {
	ID, Name string
	Caller   caller.Caller
	User     User
	Keep     bool // the workspace stays until it is removed
	Lasting  bool // it is the sandbox of `sbxd open`
	NoPatch  bool // the workspace stays at the end, and the client is offered no changes

	Args     []string // with none, the default command runs
	Env      []string // what the caller chose, which overrides Provision.Env
	Path     string   // the caller's PATH
	NotFound string   // advice, should the command not be found
	WorkDir  string   // where commands start, if the caller chose that
	// NeedsWorkDir makes a missing WorkDir an error, even in a sandbox that is started again.
	NeedsWorkDir bool
	Limits       runtime.Limits
	Timeout      time.Duration

	Isolation policy.Isolation
	Docker    bool
	Nested    bool // it is a container that can make user namespaces

	Image     *api.Image // nil for the host's installed system
	Project   Project
	Git       gitfiles.Environment // where the caller's git configuration is
	Mounts    []Mount
	Tools     *api.Tools `json:",omitempty"` // the caller's own, or nil
	Provision policy.Provision

	Allow, Deny []string
	OnDeny      api.OnDeny
	Inspect     bool
	Ports       []api.Port
	Credentials map[string]policy.Credential
	Secrets     map[string]*policy.Secret // where keys come from
	SSHAgent    bool                      // the sandbox may sign with the keys of the agent at Session.SSHAuthSock
}

// Project says how the caller's project is shared.
type Project struct {
	Dir      string // empty if there is none
	Mode     api.WorkspaceMode
	Hide     []string // patterns, as in .gitignore; they apply to mounts too, as do the next two
	Outputs  []string // real paths that the sandbox must not see
	Policies []string // real paths that it must not change
}

// Mount shares a file or directory beside the project.
type Mount struct {
	Source, Target string
	Mode           api.WorkspaceMode
}

// Session is the part of a request that belongs to one client, and not to the sandbox.
type Session struct {
	Terminal *api.Terminal
	Detach   bool
	Records  bool // the client wants every audit record

	// The caller's variables may hold keys. They are never stored, and never passed inside.
	KeyEnv, ImageEnv []string

	SSHAuthSock string // the socket of the caller's ssh agent
}

// Resolve checks a request, and applies the administrator's limits to it. If the caller chose no name, the Spec has none yet.
func Resolve(who caller.Caller, run *api.Run, admin config.Config) (Spec, Session, error) {
	if err := run.Check(); err != nil {
		return Spec{}, Session{}, err
	}
	text := api.Convert[string, api.Bytes]
	s := Spec{
		ID: ids.New(), Name: run.Name, Caller: who, User: UserFor(who, run.Root), Keep: run.Keep || run.Detach || run.NoPatch,
		Args: text(run.Args), Env: text(run.Env), Path: string(run.Path), NotFound: run.NotFound,
		NoPatch:   run.NoPatch,
		Timeout:   time.Duration(run.TimeoutMS) * time.Millisecond,
		Project:   Project{Mode: run.Workspace, Hide: run.Hide, Outputs: text(run.Outputs), Policies: text(run.Policies)},
		Provision: run.Provision, Allow: run.Allow, Deny: run.Deny, OnDeny: run.OnDeny, Inspect: run.Inspect, Ports: run.Ports,
		Credentials: run.Credentials, Secrets: run.Secrets,
	}
	s.Git = GitEnvironment(who, run.Git)
	s.Git.SSHAgent = run.SSHAgent
	session := Session{Terminal: run.Terminal, Detach: run.Detach, Records: run.Records, KeyEnv: text(run.HostEnv)}
	s.SSHAgent, session.SSHAuthSock = run.SSHAgent, string(run.SSHAuthSock)
	if run.Workspace != api.NoWorkspace {
		s.Project.Dir = filepath.Clean(string(run.Dir))
	}
	if run.WorkDir != "" {
		s.WorkDir, s.NeedsWorkDir = s.User.Expand(string(run.WorkDir)), run.Store.NeedsWorkDir
	}
	s.Tools = run.Tools
	for _, m := range run.Mounts {
		s.Mounts = append(s.Mounts, Mount{string(m.Source), s.User.Expand(string(m.Target)), m.Mode})
	}
	if run.Image != nil {
		if err := run.Image.Check(); err != nil {
			return Spec{}, Session{}, err
		}
		s.Image, session.ImageEnv = new(*run.Image), text(run.Image.Env)
		s.Image.Env = nil
	}
	err := s.resolveIsolation(run, admin)
	if err == nil {
		s.Limits, err = resolveLimits(run, admin.Limits)
	}
	return s, session, err
}

// resolveLimits gives a sandbox that asks for no limit the administrator's.
func resolveLimits(run *api.Run, admin config.Limits) (runtime.Limits, error) {
	limits := runtime.Limits{Memory: cmp.Or(run.Memory, admin.Memory), CPUs: run.CPUs, PIDs: run.PIDs}
	if admin.Memory > 0 && limits.Memory > admin.Memory {
		return limits, api.Errorf(api.OverLimit, "the administrator allows a sandbox %s of memory; lower --memory",
			units.BytesSize(float64(admin.Memory)))
	}
	if admin.PIDs > 0 {
		limits.PIDs = min(cmp.Or(run.PIDs, admin.PIDs), admin.PIDs)
	}
	return limits, nil
}

// GitEnvironment says where a caller's git configuration is.
func GitEnvironment(who caller.Caller, paths api.GitConfig) gitfiles.Environment {
	return gitfiles.Environment{
		Home: who.Home, ConfigHome: string(paths.ConfigHome), Global: string(paths.Global), System: string(paths.System),
	}
}
