package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Provision is what policies put into a sandbox before its command starts. A Target is absolute, or starts with ~/.
type Provision struct {
	Env       map[string]string `json:"policy_env,omitempty"` // a value's leading ~/ stands for the home inside
	Files     []Content         `json:"files,omitempty"`
	Volumes   []Volume          `json:"volumes,omitempty"`
	Setups    []Setup           `json:"setups,omitempty"`
	AllowFrom []string          `json:"allow_from,omitempty"`
	Caches    []Cache           `json:"caches,omitempty" since:"3"`
	KitParts  []KitParts        `json:"kit_parts,omitempty" since:"3"`
	Quiet     []string          `json:"quiet,omitempty" since:"4"`    // see QuietTargets
	OnStart   []string          `json:"on_start,omitempty" since:"4"` // shell commands that run before the command
}

// CheckTarget refuses a path at which nothing can be put into a sandbox.
func CheckTarget(target string) error {
	top, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(target), "/"), "/")
	switch {
	case !path.IsAbs(target) && !strings.HasPrefix(target+"/", "~/") || strings.Contains(target+"/", "/../"):
		return fmt.Errorf("%q is no place in the sandbox; write a path that starts with / or ~/, and has no .. in it", shorten(target))
	case top == "" || top == "proc" || top == "sys" || top == "dev":
		return fmt.Errorf("nothing can be put at %q, which the sandbox needs as it is; choose another place", shorten(target))
	}
	return nil
}

// Content is a file to put into a sandbox.
type Content struct {
	Target     string `json:"target"`
	Data       []byte `json:"data"`
	Executable bool   `json:"executable,omitempty"`
	ReadOnly   bool   `json:"read_only,omitempty"`
}

// Volume is a directory that lasts between runs.
type Volume struct {
	Name   string `json:"name"`
	Target string `json:"target"`
}

// Setup is commands that run once, behind their own rules. What they change is cached.
type Setup struct {
	Name      string   `json:"name"` // of the file, for people
	Allow     []string `json:"allow,omitempty"`
	AllowFrom []string `json:"allow_from,omitempty"`
	Run       []string `json:"run"`
	Kit       string   `json:"kit,omitempty" since:"3"` // the id of its kit, if it may be built apart from others
}

// addProvision adds up the lists. Of two things for one place, the later counts.
func (p *Provision) addProvision(later Provision) {
	p.Env = merged(p.Env, later.Env)
	p.Setups, p.AllowFrom = append(p.Setups, later.Setups...), append(p.AllowFrom, later.AllowFrom...)
	p.Quiet, p.OnStart = append(p.Quiet, later.Quiet...), append(p.OnStart, later.OnStart...)
	for _, c := range later.Files {
		p.AddFile(c)
	}
	for _, v := range later.Volumes {
		p.AddVolume(v)
	}
	for _, c := range later.Caches {
		p.addCache(c)
	}
}

// AddFile adds a file, in place of any at its target.
func (p *Provision) AddFile(c Content) {
	p.Files = append(slices.DeleteFunc(p.Files, func(old Content) bool { return path.Clean(old.Target) == path.Clean(c.Target) }), c)
}

// AddVolume adds a volume, in place of any at its target.
func (p *Provision) AddVolume(v Volume) {
	p.Volumes = append(slices.DeleteFunc(p.Volumes, func(old Volume) bool { return path.Clean(old.Target) == path.Clean(v.Target) }), v)
}
