package client

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/sandbox/record"
	"sbxd/internal/sys/caller"
)

// openFlags are the options that a project's own sandbox keeps. They are a stored format, within the version of the
// sandbox's record. Each is named after its flag, and its paths are absolute.
type openFlags struct {
	Allow      []string    `json:"allow,omitempty"`
	Deny       []string    `json:"deny,omitempty"`
	AllowFiles []api.Bytes `json:"allow-file,omitempty"`
	Files      []api.Bytes `json:"policy,omitempty"`
	Kits       []api.Bytes `json:"kit,omitempty"`
	Secrets    []string    `json:"secret,omitempty"`
	UseSecrets []string    `json:"use-secret,omitempty"`
	Inspect    bool        `json:"inspect,omitempty"`
	OnDeny     OnDeny      `json:"on-deny,omitempty"`
	Ports      []api.Port  `json:"publish,omitempty"`

	Env     []api.Bytes `json:"env,omitempty"`
	User    string      `json:"user,omitempty"`
	WorkDir api.Bytes   `json:"workdir,omitempty"`

	Workspace     ShareMode       `json:"workspace,omitempty"`
	Hide          []string        `json:"hide,omitempty"`
	Mounts        []api.Mount     `json:"mount,omitempty"`
	Volumes       []policy.Volume `json:"volume,omitempty"`
	AgentSettings bool            `json:"agent-settings,omitempty"`
	Tools         bool            `json:"tools,omitempty"`
	SSHAgent      bool            `json:"ssh-agent,omitempty"`
	NoCache       bool            `json:"no-cache,omitempty"`
	Image         *api.Image      `json:"image,omitempty"`

	Isolation Isolation `json:"isolation,omitempty"`
	Docker    bool      `json:"docker,omitempty"`
	Nested    bool      `json:"nested,omitempty"`

	Memory  int64         `json:"memory,omitempty"`
	CPUs    float64       `json:"cpus,omitempty"`
	PIDs    *int64        `json:"pids,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`

	// Explicit has the flags that were given as zero or false, so that they get no default from a policy.
	Explicit []Setting `json:"explicit,omitempty"`
}

// newOpenFlags takes the flags from options.
func newOpenFlags(who caller.Caller, project string, o *RunOptions) (f openFlags, err error) {
	absolute := func(path string) api.Bytes {
		path, failure := filepath.Abs(path)
		err = errors.Join(err, failure)
		return api.Bytes(path)
	}
	kit := func(name string) api.Bytes {
		if !strings.ContainsAny(name, "/.") { // it is built in
			return api.Bytes(name)
		}
		return absolute(name)
	}
	mount := func(m Mount) api.Mount {
		mount, failure := m.wire(who, project)
		err = errors.Join(err, failure)
		return mount
	}
	volume := func(v VolumeMount) policy.Volume {
		return policy.Volume{Name: v.Name, Target: resolveTarget(v.Target, project)}
	}
	p := o.Policy
	f = openFlags{
		Allow: p.Allow, Deny: p.Deny, AllowFiles: convertAll(p.AllowFiles, absolute), Files: convertAll(p.Files, absolute),
		Kits: convertAll(p.Kits, kit), Secrets: p.Secrets, UseSecrets: p.UseSecrets, Inspect: p.Inspect,
		OnDeny: o.OnDeny, Ports: convertAll(o.Ports, Port.wire), Env: api.Convert[api.Bytes](o.Env), User: o.User,
		Workspace: o.Workspace, Hide: o.Hide, Mounts: convertAll(o.Mounts, mount), Volumes: convertAll(o.Volumes, volume),
		AgentSettings: o.AgentSettings, Tools: o.Tools, SSHAgent: o.SSHAgent, NoCache: o.NoCache,
		Isolation: o.Isolation, Docker: o.Docker, Nested: o.Nested,
		Memory: o.Memory, CPUs: o.CPUs, PIDs: o.PIDs, Timeout: o.Timeout, Explicit: o.Explicit,
	}
	var imageErr, dirErr error
	if i := o.Image; i != nil && i.Ref+i.Dockerfile+i.Context != "" {
		f.Image, imageErr = i.wire(who)
	}
	if f.Image != nil {
		f.Image.Env, f.Image.Pull = nil, ""
	}
	f.WorkDir, dirErr = resolveWorkDir(o.WorkDir)
	return f, errors.Join(err, imageErr, dirErr)
}

// readOpenFlags refuses a flag that it does not know, since the sandbox would start without it.
func readOpenFlags(stored json.RawMessage) (f openFlags, err error) {
	if stored == nil {
		return f, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(stored))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&f) != nil {
		return f, errors.New("the sandbox has flags of a newer sbxd; upgrade this one, or forget them with --reset")
	}
	return f, nil
}

// fixed returns the flags that the sandbox's files lie on top of, and which therefore outlast a reset.
func (f openFlags) fixed() openFlags {
	kept := openFlags{User: f.User, Workspace: f.Workspace, Hide: f.Hide, Image: f.Image}
	if slices.Contains(f.Explicit, SettingImage) {
		kept.Explicit = []Setting{SettingImage}
	}
	return kept
}

// with adds later flags. Lists add up, but of two items for one thing, and of two values, the later counts.
// A later allow rule lifts a deny rule of the same text.
func (f openFlags) with(later openFlags) openFlags {
	merged := openFlags{
		Allow: addUp(f.Allow, later.Allow, itself), Deny: addUp(record.Unlifted(f.Deny, later.Allow), later.Deny, itself),
		AllowFiles: addUp(f.AllowFiles, later.AllowFiles, itself), Files: addUp(f.Files, later.Files, itself),
		Kits: addUp(f.Kits, later.Kits, itself), Secrets: addUp(f.Secrets, later.Secrets, itself),
		UseSecrets: addUp(f.UseSecrets, later.UseSecrets, itself), Hide: addUp(f.Hide, later.Hide, itself),

		Ports:   addUp(f.Ports, later.Ports, portKey),
		Env:     addUp(f.Env, later.Env, variableName),
		Mounts:  addUp(f.Mounts, later.Mounts, func(m api.Mount) api.Bytes { return m.Target }),
		Volumes: addUp(f.Volumes, later.Volumes, func(v policy.Volume) string { return v.Target }),

		Inspect: f.Inspect || later.Inspect, AgentSettings: f.AgentSettings || later.AgentSettings,
		Tools: f.Tools || later.Tools, SSHAgent: f.SSHAgent || later.SSHAgent, NoCache: f.NoCache || later.NoCache,
		Docker: f.Docker || later.Docker, Nested: f.Nested || later.Nested, Isolation: cmp.Or(later.Isolation, f.Isolation),

		OnDeny: cmp.Or(later.OnDeny, f.OnDeny), User: cmp.Or(later.User, f.User), WorkDir: cmp.Or(later.WorkDir, f.WorkDir),
		Workspace: cmp.Or(later.Workspace, f.Workspace), Image: cmp.Or(later.Image, f.Image),
		Memory: cmp.Or(later.Memory, f.Memory), CPUs: cmp.Or(later.CPUs, f.CPUs), PIDs: cmp.Or(later.PIDs, f.PIDs),
		Timeout: cmp.Or(later.Timeout, f.Timeout),
	}
	for field, value := range reflect.ValueOf(&merged).Elem().Fields() {
		setting := Setting(flagName(field))
		if slices.Contains(later.Explicit, setting) {
			value.Set(reflect.ValueOf(later).FieldByIndex(field.Index))
		}
		if value.IsZero() && slices.Contains(slices.Concat(f.Explicit, later.Explicit), setting) {
			merged.Explicit = append(merged.Explicit, setting)
		}
	}
	return merged
}

func flagName(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	return name
}

// addUp puts each later item in the place of the one with its key, or else at the end.
func addUp[T any, Key comparable](earlier, later []T, key func(T) Key) []T {
	all := slices.Clone(earlier)
	for _, item := range later {
		if i := slices.IndexFunc(all, func(old T) bool { return key(old) == key(item) }); i >= 0 {
			all[i] = item
		} else {
			all = append(all, item)
		}
	}
	return all
}

func itself[T comparable](item T) T { return item }

// portKey is the host's address, unless any free port will do.
func portKey(p api.Port) api.Port {
	if p.Host.Port() != 0 {
		p.Port = 0
	}
	return p
}

func variableName(variable api.Bytes) string {
	name, _, _ := strings.Cut(string(variable), "=")
	return name
}

// keepingValuesOf returns the flags with each variable by its name alone, unless keep accepts it.
func (f openFlags) keepingValuesOf(keep func(variable api.Bytes) bool) openFlags {
	f.Env = convertAll(f.Env, func(variable api.Bytes) api.Bytes {
		if keep(variable) {
			return variable
		}
		return api.Bytes(variableName(variable))
	})
	return f
}

// differences names the flags that have another value in other.
func (f openFlags) differences(other openFlags) (names []string) {
	theirs := reflect.ValueOf(other)
	for field, value := range reflect.ValueOf(f).Fields() {
		name := flagName(field)
		same := sameJSON(value.Interface(), theirs.FieldByIndex(field.Index).Interface()) &&
			slices.Contains(f.Explicit, Setting(name)) == slices.Contains(other.Explicit, Setting(name))
		if !same && name != "explicit" {
			names = append(names, "--"+name)
		}
	}
	return names
}

// setIn replaces the options that are flags.
func (f openFlags) setIn(o *RunOptions) {
	text := api.Convert[string, api.Bytes]
	p := &o.Policy
	p.Allow, p.Deny, p.AllowFiles, p.Files, p.Kits = f.Allow, f.Deny, text(f.AllowFiles), text(f.Files), text(f.Kits)
	p.Secrets, p.UseSecrets, p.Inspect = f.Secrets, f.UseSecrets, f.Inspect
	o.OnDeny, o.Env, o.User, o.WorkDir = f.OnDeny, text(f.Env), f.User, string(f.WorkDir)
	o.Workspace, o.Hide, o.AgentSettings, o.Tools, o.SSHAgent = f.Workspace, f.Hide, f.AgentSettings, f.Tools, f.SSHAgent
	o.Memory, o.CPUs, o.PIDs, o.Timeout, o.Explicit = f.Memory, f.CPUs, f.PIDs, f.Timeout, f.Explicit
	o.NoCache, o.Isolation, o.Docker, o.Nested = f.NoCache, f.Isolation, f.Docker, f.Nested
	o.Ports = convertAll(f.Ports, func(p api.Port) Port { return Port{Host: p.Host, Port: p.Port} })
	o.Volumes = convertAll(f.Volumes, func(v policy.Volume) VolumeMount { return VolumeMount{Name: v.Name, Target: v.Target} })
	o.Mounts = convertAll(f.Mounts, func(m api.Mount) Mount {
		return Mount{Source: string(m.Source), Target: string(m.Target), Mode: ShareMode(m.Mode)}
	})
	if i := f.Image; i != nil {
		o.Image = &Image{
			Ref: string(i.Ref), Dockerfile: string(i.Dockerfile), Context: string(i.Context), Builder: string(i.Builder),
			Pull: cmp.Or(o.Image, &Image{}).Pull,
		}
	}
}
