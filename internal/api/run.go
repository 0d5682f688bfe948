package api

import (
	"net/netip"

	"sbxd/internal/policy"
)

// WorkspaceMode says how the project, or a mount, is shared.
type WorkspaceMode string

// The modes.
const (
	CopyOnWrite WorkspaceMode = "cow"
	ReadWrite   WorkspaceMode = "rw"
	ReadOnly    WorkspaceMode = "ro"
	NoWorkspace WorkspaceMode = "none"
)

// OnDeny says what a client sees of a refusal.
type OnDeny string

// The choices.
const (
	Explain OnDeny = "explain"
	Refuse  OnDeny = "refuse"
	Ask     OnDeny = "ask"
)

// EmulationWarning is the notice of every run whose VM is emulated.
const EmulationWarning = `the VM is emulated in software ("vm.emulate"), which is slow and is no security boundary`

// Run starts a sandbox. Unless it is detached, it ends if the connection does.
type Run struct {
	Name     string    `json:"name,omitempty"`
	Args     []Bytes   `json:"args,omitempty"`
	Env      []Bytes   `json:"env,omitempty"`  // KEY=VALUE
	Path     Bytes     `json:"path,omitempty"` // the caller's PATH, of which the system's directories are used
	Root     bool      `json:"root,omitempty"`
	Terminal *Terminal `json:"terminal,omitempty"`
	Detach   bool      `json:"detach,omitempty"`
	Keep     bool      `json:"keep,omitempty"`
	NoPatch  bool      `json:"no_patch,omitempty" since:"2"` // keep the workspace and offer no changes: the client exports them
	NotFound string    `json:"not_found,omitempty"`          // advice, should the command not be found
	WorkDir  Bytes     `json:"work_dir,omitempty" since:"2"` // where commands start: absolute, or starting with ~/

	Dir       Bytes         `json:"dir,omitempty"`
	Workspace WorkspaceMode `json:"workspace"`
	Hide      []string      `json:"hide,omitempty"`     // patterns, as in .gitignore
	Outputs   []Bytes       `json:"outputs,omitempty"`  // real paths of what the client writes, which the sandbox must not see
	Policies  []Bytes       `json:"policies,omitempty"` // real paths of what the sandbox must not change
	Mounts    []Mount       `json:"mounts,omitempty"`
	Tools     *Tools        `json:"tools,omitempty" since:"3"`
	Image     *Image        `json:"image,omitempty"`
	Git       GitConfig     `json:"git,omitzero" since:"2"`
	policy.Provision

	Allow   []string `json:"allow,omitempty"`
	Deny    []string `json:"deny,omitempty"`
	OnDeny  OnDeny   `json:"on_deny"`
	Records bool     `json:"records,omitempty"` // send every audit record
	Inspect bool     `json:"inspect,omitempty"`
	Ports   []Port   `json:"ports,omitempty"`
	// OptionalPorts are those of Ports that the sandbox starts without if they are busy.
	OptionalPorts []Port `json:"optional_ports,omitempty" since:"3"`

	Credentials map[string]policy.Credential `json:"credentials,omitempty"`
	Secrets     map[string]*policy.Secret    `json:"secrets,omitempty"`
	HostEnv     []Bytes                      `json:"host_env,omitempty"` // the caller's variables, for the sources of keys; never passed inside

	SSHAgent    bool  `json:"ssh_agent,omitempty" since:"3"`
	SSHAuthSock Bytes `json:"ssh_auth_sock,omitempty" since:"3"` // the socket of this login's agent

	Isolation policy.Isolation `json:"isolation,omitempty" since:"4"` // empty for the least that the administrator allows
	Docker    bool             `json:"docker,omitempty" since:"4"`
	Nested    bool             `json:"nested,omitempty" since:"4"`

	Memory    int64   `json:"memory,omitempty"`
	CPUs      float64 `json:"cpus,omitempty"`
	PIDs      int64   `json:"pids,omitempty"`
	TimeoutMS int64   `json:"timeout_ms,omitempty"`

	Store Store `json:"store,omitzero" since:"3"`
}

// GitConfig says where the caller's git configuration is. Each path is absolute, or empty for the usual one.
type GitConfig struct {
	ConfigHome Bytes `json:"config_home,omitempty" since:"2"`
	Global     Bytes `json:"global,omitempty" since:"2"`
	System     Bytes `json:"system,omitempty" since:"2"`
}

// Terminal asks for a pty.
type Terminal struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
	Stderr  bool   `json:"stderr,omitempty"` // errors go to it too
}

// Mount shares a file or directory beside the project.
type Mount struct {
	Source Bytes         `json:"source"`
	Target Bytes         `json:"target"` // absolute, or starting with ~/
	Mode   WorkspaceMode `json:"mode"`
}

// Port publishes a TCP port of the sandbox.
type Port struct {
	Host netip.AddrPort `json:"host"`
	Port uint16         `json:"port"`
}
