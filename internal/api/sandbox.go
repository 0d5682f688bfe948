package api

import (
	"strings"
	"time"
)

// Target names one of the caller's sandboxes. Root may name another user's.
type Target struct {
	Sandbox string `json:"sandbox"`
}

// Exec runs another command in a sandbox. The connection is then used as that of a Run.
type Exec struct {
	Target
	Args     []Bytes   `json:"args,omitempty"`
	Env      []Bytes   `json:"env,omitempty"`
	Terminal *Terminal `json:"terminal,omitempty"`

	Root      bool  `json:"root,omitempty" since:"3"`
	WorkDir   Bytes `json:"work_dir,omitempty" since:"3"` // absolute, or starting with ~/
	TimeoutMS int64 `json:"timeout_ms,omitempty" since:"3"`

	Builtin Builtin `json:"builtin,omitempty" since:"3"`
	Linger  bool    `json:"linger,omitempty" since:"3"` // the command is not killed when the client goes
}

// Logs asks for the output of a detached sandbox.
type Logs struct {
	Target
	Follow bool `json:"follow,omitempty"`
}

// Output is some of what a detached sandbox wrote.
type Output struct {
	Stream Stream `json:"stream"`
	Data   Bytes  `json:"data"`
}

// Delete removes a sandbox.
type Delete struct {
	Target
	Force bool `json:"force,omitempty"` // even if it runs, or has changes that were not taken out
}

// Diff asks for a sandbox's Changes. The client may answer with an Input that says it has saved them.
type Diff struct {
	Target
	Archive bool `json:"archive,omitempty"`
}

// State says where a sandbox is in its life.
type State string

// The states.
const (
	Starting State = "starting"
	Running  State = "running"
	Exited   State = "exited"
)

// SandboxInfo describes a sandbox.
type SandboxInfo struct {
	Name    string    `json:"name"`
	ID      string    `json:"id"`
	UID     int       `json:"uid"`
	User    string    `json:"user,omitempty"`
	State   State     `json:"state"`
	Exit    *int      `json:"exit,omitempty"` // missing if its supervisor died
	Created time.Time `json:"created,omitzero"`
	Project Bytes     `json:"project,omitempty"`
	Command []Bytes   `json:"command,omitempty"`
	Ports   []Port    `json:"ports,omitempty"`
	Engine  string    `json:"engine,omitempty"` // that runs it, if sbxd only guards it
	Policy  string    `json:"policy,omitempty"` // the stored one of such a container
}

// OutputPrefix starts the names of the patches and bundles that a client writes into a project.
const OutputPrefix = "sandbox-diff-"

// StagingDir is the directory at the top of a project in which a client prepares the files that it applies.
const StagingDir = ".sbxd-apply"

// IsOutput reports whether a file has the name of a patch, a bundle or the staging directory.
// One run's must not turn up in the next.
func IsOutput(name string) bool {
	return name == StagingDir ||
		strings.HasPrefix(name, OutputPrefix) && (strings.HasSuffix(name, ".patch") || strings.HasSuffix(name, ".bundle"))
}

// Changes is what a sandbox did to its project. It comes with a descriptor for each of Streams.
type Changes struct {
	Name       string       `json:"name"`
	Project    Bytes        `json:"project"`
	Prefix     Bytes        `json:"prefix,omitempty"` // of the project, in its repository
	Changed    []FileChange `json:"changed,omitempty"`
	Ignored    int          `json:"ignored,omitempty"`
	Refs       []string     `json:"refs,omitempty"`        // in the bundle
	Problems   []string     `json:"problems,omitempty"`    // what is in neither, and why
	NeedsMerge string       `json:"needs_merge,omitempty"` // why git may refuse the patch, which `sbxd apply` would not
	Streams    []Stream     `json:"streams,omitempty"`
	Remaining  []Work       `json:"remaining,omitempty"` // what is still only in the workspace once the streams are saved
	Discarded  bool         `json:"discarded,omitempty"` // the workspace is then removed, and Remaining with it
}

// The streams of Changes.
const (
	Patch   Stream = "patch"
	Bundle  Stream = "bundle"
	Archive Stream = "archive" // a zip file with each changed file in before/ and after/, where it existed
)

// FileStatus says what became of a file.
type FileStatus string

// The statuses.
const (
	Added    FileStatus = "added"
	Modified FileStatus = "modified"
	Deleted  FileStatus = "deleted"
)

// FileChange describes one changed file.
type FileChange struct {
	Path       Bytes      `json:"path"`
	Status     FileStatus `json:"status"`
	Insertions int        `json:"insertions,omitempty"`
	Deletions  int        `json:"deletions,omitempty"`
	Binary     bool       `json:"binary,omitempty"`
	Warning    string     `json:"caution,omitempty"` // why it deserves a look before it is applied
}

// Volume works on the caller's volumes.
type Volume struct {
	Action Action `json:"action"`
	Name   string `json:"name,omitempty"`
}

// VolumeInfo describes a volume.
type VolumeInfo struct {
	Name    string    `json:"name"`
	UID     int       `json:"uid"`
	Created time.Time `json:"created"`
	Bytes   int64     `json:"bytes"`
	InUse   bool      `json:"in_use"`
}
