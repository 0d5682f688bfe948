package client

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"sbxd/internal/policy"
	"sbxd/internal/sys/caller"
)

// Setting names an option for which a policy's "run" may have a default, and whose zero value has a meaning of its own.
// Its value is the name of the flag. See [RunOptions.Explicit].
type Setting string

// The settings.
const (
	SettingImage         Setting = "image"
	SettingMemory        Setting = "memory"
	SettingCPUs          Setting = "cpus"
	SettingTimeout       Setting = "timeout"
	SettingInspect       Setting = "inspect"
	SettingTools         Setting = "tools"
	SettingSSHAgent      Setting = "ssh-agent"
	SettingAgentSettings Setting = "agent-settings"
	SettingDocker        Setting = "docker"
	SettingNested        Setting = "nested"
)

// withDefaults returns a copy of the options, in which the policy's "run" has filled in what they leave open.
func (o RunOptions) withDefaults(who caller.Caller, loaded *policy.Loader) (_ *RunOptions, err error) {
	d := loaded.Run
	needsCopy := o.PatchFile+o.Branch != "" && ShareMode(d.Workspace) == ReadWrite
	if loaded.Project != "" && !needsCopy {
		o.Workspace = cmp.Or(o.Workspace, ShareMode(d.Workspace))
	}
	o.OnDeny = cmp.Or(o.OnDeny, OnDeny(d.OnDeny))
	o.Isolation = cmp.Or(o.Isolation, Isolation(d.Isolation))
	o.PIDs = cmp.Or(o.PIDs, d.PIDs)
	useDefault(&o, SettingMemory, &o.Memory, d.Memory)
	useDefault(&o, SettingCPUs, &o.CPUs, d.CPUs)
	useDefault(&o, SettingTimeout, &o.Timeout, d.Timeout)
	useDefault(&o, SettingInspect, &o.Policy.Inspect, d.Inspect)
	useDefault(&o, SettingTools, &o.Tools, d.Tools)
	useDefault(&o, SettingDocker, &o.Docker, d.Docker)
	useDefault(&o, SettingNested, &o.Nested, d.Nested)
	if os.Getenv("SSH_AUTH_SOCK") != "" {
		useDefault(&o, SettingSSHAgent, &o.SSHAgent, d.SSHAgent)
	} else if d.SSHAgent != nil && *d.SSHAgent && !slices.Contains(o.Explicit, SettingSSHAgent) {
		o.Hooks.notice(`a policy has "sshAgent", but SSH_AUTH_SOCK is not set, so the sandbox gets no ssh agent`)
	}
	if len(loaded.AgentSettings) > 0 { // a default must not stop a run that has no agent
		useDefault(&o, SettingAgentSettings, &o.AgentSettings, d.AgentSettings)
	}
	o.Hide = slices.Concat(d.Hide, o.Hide)
	for _, m := range slices.Backward(d.Mounts) {
		mount := Mount{Source: m.Source, Target: m.Target, Mode: ShareMode(m.Mode)}
		samePlace := func(other Mount) bool { return other.place(who, loaded.Project) == mount.place(who, loaded.Project) }
		if !slices.ContainsFunc(o.Mounts, samePlace) {
			o.Mounts = append([]Mount{mount}, o.Mounts...)
		}
	}
	given := o.Ports
	for _, p := range slices.Backward(d.Publish) {
		replaced := slices.ContainsFunc(given, func(other Port) bool { return other.Port == p.Port })
		taken := slices.ContainsFunc(o.Ports, func(other Port) bool { return other.Host == p.Host && p.Host.Port() != 0 })
		if !replaced && !taken {
			o.Ports = append([]Port{{Host: p.Host, Port: p.Port}}, o.Ports...)
		}
	}
	if !slices.Contains(o.Explicit, SettingImage) {
		o.Image, err = o.Image.withDefault(d.Image)
	}
	return &o, err
}

// useDefault gives an option the policy's default, unless the caller has set it.
func useDefault[T comparable](o *RunOptions, name Setting, option, fallback *T) {
	if fallback != nil && !slices.Contains(o.Explicit, name) {
		*option = cmp.Or(*option, *fallback)
	}
}

// place returns where a mount goes, in a form that can be compared.
func (m Mount) place(who caller.Caller, project string) string {
	place, _ := filepath.Abs(who.Expand(cmp.Or(resolveTarget(m.Target, project), m.Source))) // wire reports a failure
	return place
}

// withDefault completes an image that is nil, or that says only how to pull or build.
func (i *Image) withDefault(fallback *policy.Image) (*Image, error) {
	onlyHow := i != nil && i.Ref+i.Dockerfile+i.Context == "" && (i.Pull != "" || i.Builder != "")
	switch {
	case onlyHow && fallback == nil:
		return nil, errors.New("--pull needs --image or --dockerfile, and --builder the latter")
	case fallback == nil || i != nil && !onlyHow:
		return i, nil
	}
	image := *cmp.Or(i, &Image{})
	image.Ref, image.Dockerfile, image.Context = fallback.Ref, fallback.Dockerfile, fallback.Context
	return &image, nil
}
