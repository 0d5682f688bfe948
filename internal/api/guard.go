package api

import (
	"net/netip"
	"time"

	"sbxd/internal/policy"
)

// Policy is a policy that is stored on the host, for other engines' containers.
type Policy struct {
	Allow       []string                     `json:"allow,omitempty" since:"4"`
	Deny        []string                     `json:"deny,omitempty" since:"4"`
	Quiet       []string                     `json:"quiet,omitempty" since:"4"`
	Inspect     bool                         `json:"inspect,omitempty" since:"4"`
	OnDeny      OnDeny                       `json:"on_deny,omitempty" since:"4"`
	Env         map[string]string            `json:"env,omitempty" since:"4"`
	Credentials map[string]policy.Credential `json:"credentials,omitempty" since:"4"`
	Secrets     map[string]*policy.Secret    `json:"secrets,omitempty" since:"4"`
	Path        Bytes                        `json:"path,omitempty" since:"4"` // the PATH for its key commands
}

// Policies works on the caller's stored policies.
type Policies struct {
	Action Action  `json:"action" since:"4"`
	Name   string  `json:"name,omitempty" since:"4"`
	Policy *Policy `json:"policy,omitempty" since:"4"`
}

// PolicyInfo describes a stored policy.
type PolicyInfo struct {
	Name       string    `json:"name"`
	UID        int       `json:"uid"`
	Allow      []string  `json:"allow,omitempty"`
	Deny       []string  `json:"deny,omitempty"`
	Keys       []string  `json:"keys,omitempty"`
	Containers []string  `json:"containers,omitempty"` // that it guards now
	Updated    time.Time `json:"updated"`
}

// Container is a container of another engine's.
type Container struct {
	ID   string  `json:"id" since:"4"`             // the engine's
	Env  []Bytes `json:"env,omitempty" since:"4"`  // as the engine has set them
	Home Bytes   `json:"home,omitempty" since:"4"` // of its user, if that is known
	// Member names one of a pod's containers, for the audit. A pidfd of its first process then comes with a confirm.
	Member string `json:"member,omitempty" since:"4"`
}

// Kubernetes is the engine of pods.
const Kubernetes = "kubernetes"

// Guard starts a guard for a container that is about to be made. The answer is Guarding. The client then sends Adopt.
type Guard struct {
	Container Container   `json:"container" since:"4"`
	Engine    string      `json:"engine" since:"4"`
	Name      string      `json:"name" since:"4"`             // the engine's
	Policy    string      `json:"policy,omitempty" since:"4"` // NAME, or from root USER/NAME; with none, nothing is allowed
	Command   []Bytes     `json:"command,omitempty" since:"4"`
	Mounts    []HostMount `json:"mounts,omitempty" since:"4"`
}

// HostMount is a file or directory of the host's that a container has.
type HostMount struct {
	Source   Bytes `json:"source" since:"4"` // without symlinks
	ReadOnly bool  `json:"read_only,omitempty" since:"4"`
}

// Adopt comes with three descriptors: a pidfd of the container's first process, which has run nothing yet, its
// resolv.conf and its hosts file. The guard lasts as long as that process.
type Adopt struct {
	Published []OpenPort `json:"published,omitempty" since:"4"`

	// Only root may set these.
	Pod     bool           `json:"pod,omitempty" since:"4"`     // it is a pod, to which its node may connect
	Parent  bool           `json:"parent,omitempty" since:"4"`  // the cgroup above the process's is the container's
	Relayed []netip.Prefix `json:"relayed,omitempty" since:"4"` // destinations that must take the relay
}

// OpenPort is a port that a container publishes. Zero stands for all.
type OpenPort struct {
	Port uint16 `json:"port" since:"4"`
	UDP  bool   `json:"udp,omitempty" since:"4"`
}

// Guarding says what a guarded container needs.
type Guarding struct {
	Name  string   `json:"name"` // sbxd's for it
	ID    string   `json:"id"`
	Set   []Bytes  `json:"set,omitempty"`   // KEY=VALUE
	Unset []string `json:"unset,omitempty"` // variables that would hold a key
	Roots string   `json:"roots"`           // the certificates to trust, as PEM
}
