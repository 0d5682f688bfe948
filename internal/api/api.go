// Package api is the protocol on sbxd's Unix sockets. docs/protocol.md describes it.
//
// A client sends one Request, and then reads Events until one has Exit or Error set. After Started, it may send Inputs.
// Every message is one line of JSON. Fields are only ever added: see Version.
package api

import (
	"encoding/json"
	"time"
	"unicode/utf8"

	"sbxd/internal/audit"
	"sbxd/internal/sys/caller"
)

// Group is the group whose members may use the service.
const Group = "sbxd"

// The exit statuses that are sbxd's own.
const (
	ExitTimeout = 124
	ExitFailure = 125
)

// Request asks for one thing: exactly one of its pointers after For is set.
type Request struct {
	V   int            `json:"v"`
	For *caller.Caller `json:"for,omitempty"` // root may act for another user

	Run     *Run      `json:"run,omitempty"`
	Exec    *Exec     `json:"exec,omitempty"`
	Change  *Change   `json:"change,omitempty"`
	List    *struct{} `json:"list,omitempty"`
	Logs    *Logs     `json:"logs,omitempty"`
	Stop    *Target   `json:"stop,omitempty"`
	Delete  *Delete   `json:"delete,omitempty"`
	Diff    *Diff     `json:"diff,omitempty"`
	Audit   *Audit    `json:"audit,omitempty"`
	Watch   *Watch    `json:"watch,omitempty"`
	Secret  *Secret   `json:"secret,omitempty"`
	Volume  *Volume   `json:"volume,omitempty"`
	Prune   *struct{} `json:"prune,omitempty"`
	Export  *Export   `json:"export,omitempty" since:"2"`
	Attach  *Attach   `json:"attach,omitempty" since:"3"`
	Copy    *Copy     `json:"copy,omitempty" since:"2"`
	Sync    *Sync     `json:"sync,omitempty" since:"3"`
	Find    *Find     `json:"find,omitempty" since:"3"`
	Start   *Start    `json:"start,omitempty" since:"3"`
	Wait    *Target   `json:"wait,omitempty" since:"3"`
	Publish *Publish  `json:"publish,omitempty" since:"3"`

	SSHAgent *SSHAgent `json:"ssh_agent,omitempty" since:"3"`

	Policies *Policies  `json:"policies,omitempty" since:"4"`
	Guard    *Guard     `json:"guard,omitempty" since:"4"`
	Adopt    *Adopt     `json:"adopt,omitempty" since:"4"`
	Release  *Container `json:"release,omitempty" since:"4"` // ends its guard, and leaves it closed
	Confirm  *Container `json:"confirm,omitempty" since:"4"` // that it is guarded; the answer is Guarding
}

// Change adds rules to a running sandbox.
type Change struct {
	Sandbox string   `json:"sandbox"`
	Allow   []string `json:"allow,omitempty"`
	Deny    []string `json:"deny,omitempty"`
	// Saved says that the rules are in a policy file which each start reads, so they are not stored as additions.
	Saved bool `json:"saved,omitempty" since:"3"`
}

// Action is what to do with something stored.
type Action string

// The actions.
const (
	Set    Action = "set"
	List   Action = "list"
	Remove Action = "remove"
)

// Secret works on the caller's stored keys.
type Secret struct {
	Action Action   `json:"action"`
	Name   string   `json:"name,omitempty"`
	Value  string   `json:"value,omitempty"`
	Hosts  []string `json:"hosts,omitempty"`
}

// SecretInfo is all that can be learnt of a stored key.
type SecretInfo struct {
	Name    string    `json:"name"`
	UID     int       `json:"uid"`
	Hosts   []string  `json:"hosts,omitempty"`
	Updated time.Time `json:"updated"`
	Error   string    `json:"error,omitempty"` // why it cannot be read
}

// Event is a message to the client. One field is set; a client ignores an event that it does not know.
type Event struct {
	Started   *Started      `json:"started,omitempty"`
	Notice    string        `json:"notice,omitempty"`
	Progress  *string       `json:"progress,omitempty"` // a line that the next replaces; an empty one ends it
	Record    *audit.Record `json:"record,omitempty"`
	Output    *Output       `json:"output,omitempty"`
	Changes   *Changes      `json:"changes,omitempty"`
	Exporting *Exporting    `json:"exporting,omitempty"`
	Copying   *Copying      `json:"copying,omitempty"`
	Copied    *Copied       `json:"copied,omitempty"`
	Syncing   *Syncing      `json:"syncing,omitempty"`
	Synced    *Synced       `json:"synced,omitempty"`
	Found     *Found        `json:"found,omitempty"`
	Activity  *Activity     `json:"activity,omitempty"`
	Sandboxes []SandboxInfo `json:"sandboxes,omitzero"`
	Volumes   []VolumeInfo  `json:"volumes,omitzero"`
	Secrets   []SecretInfo  `json:"secrets,omitzero"`
	Policies  []PolicyInfo  `json:"policies,omitzero"`
	Guarding  *Guarding     `json:"guarding,omitempty"`
	Stopped   bool          `json:"stopped,omitempty"` // the command has, as at Ctrl-Z; only after JobControl
	Published *Port         `json:"published,omitempty"`
	Ended     *int          `json:"ended,omitempty"` // the status that Wait waited for
	Exit      *int          `json:"exit,omitempty"`
	Detached  string        `json:"detached,omitempty"` // may come with Exit: why an attach ended while its session goes on
	Cause     Cause         `json:"cause,omitempty"`    // may come with Exit
	Error     string        `json:"error,omitempty"`
	Code      Code          `json:"code,omitempty"` // may come with Error
}

// Stream names a descriptor that comes with an event.
type Stream string

// The streams of Started.
const (
	PTY    Stream = "pty"
	Stdin  Stream = "stdin"
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// Started says that the command is about to run.
type Started struct {
	Name    string   `json:"name"`
	ID      string   `json:"id"`
	Streams []Stream `json:"streams"` // in the order of the descriptors
}

// Input is a message to a running sandbox.
type Input struct {
	Signal int   `json:"signal,omitempty"`
	Group  bool  `json:"group,omitempty"` // to the command's whole process group
	Saved  *bool `json:"saved,omitempty"` // answers Changes

	JobControl bool        `json:"job_control,omitempty"` // the client wants Stopped, and then sends SIGCONT when it is time
	Size       *WindowSize `json:"size,omitempty"`        // after an Attach
}

// Bytes is text that need not be UTF-8, as arguments and paths need not. If it is not, it is sent as {"base64": "…"}.
type Bytes string

type encodedBytes struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (b Bytes) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(b)) {
		return json.Marshal(string(b))
	}
	return json.Marshal(encodedBytes{[]byte(b)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (b *Bytes) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(b))
	}
	var encoded encodedBytes
	err := json.Unmarshal(data, &encoded)
	*b = Bytes(encoded.Base64)
	return err
}

// Convert turns strings into Bytes, or back.
func Convert[To, From ~string](from []From) []To {
	to := make([]To, len(from))
	for i, text := range from {
		to[i] = To(text)
	}
	return to
}
