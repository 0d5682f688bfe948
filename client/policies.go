package client

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/policy"
)

// SetPolicyOptions describe a policy for other engines' containers.
type SetPolicyOptions struct {
	Policy PolicyOptions
	// Dir is the project whose trusted file is loaded too. The default is the current directory.
	Dir string
	// OnDeny says what a container sees of a refusal. It keeps the one that it started with.
	OnDeny OnDeny
	// OnNotice gets what the user should know, such as the parts of a kit that do not apply.
	OnNotice func(line string)
}

// SetPolicy stores a policy on the host, in place of any of that name. It returns once the containers that have that
// policy follow it. Files and kits are read now, and not again.
func (c *Client) SetPolicy(ctx context.Context, name string, o SetPolicyOptions) error {
	hooks := Hooks{Notice: o.OnNotice}
	loaded, err := c.load(o.Dir, o.Policy, hooks.notice)
	if err != nil {
		return err
	}
	if err := cmp.Or(api.CheckName("policy", name), checkConsent(loaded, o.Policy.UseSecrets)); err != nil {
		return err
	}
	if parts := leftOutOfContainers(loaded); parts != nil {
		hooks.notice("a container gets only the rules, keys and variables. These parts do not apply:\n  - " + strings.Join(parts, "\n  - "))
	}
	p := &api.Policy{
		Allow: policy.Texts(loaded.Allow), Deny: policy.Texts(loaded.Deny), Quiet: loaded.Quiet,
		Inspect: o.Policy.Inspect || *cmp.Or(loaded.Run.Inspect, new(false)), OnDeny: api.OnDeny(cmp.Or(string(o.OnDeny), loaded.Run.OnDeny)),
		Env: loaded.ContainerEnv(), Credentials: loaded.Credentials, Secrets: loaded.Secrets, Path: api.Bytes(os.Getenv("PATH")),
	}
	return c.exchange(ctx, api.Request{Policies: &api.Policies{Action: api.Set, Name: name, Policy: p}}, func(_ *api.Conn, event api.Event) error {
		if event.Notice != "" {
			hooks.notice(event.Notice)
		}
		return nil
	})
}

func leftOutOfContainers(loaded *policy.Loader) (parts []string) {
	run := loaded.Run
	run.Inspect, run.OnDeny = nil, ""
	for _, part := range []struct {
		has  bool
		text string
	}{
		{len(loaded.Setups) > 0, "programs that kits install (the image must have them)"},
		{len(loaded.AllowFrom) > 0, `package registries that "allowFrom" finds (add them with --allow)`},
		{len(loaded.Files)+len(loaded.OnStart) > 0, "files and start-up commands (an agent may ask its first-run questions)"},
		{len(loaded.Volumes)+len(loaded.Caches) > 0, "volumes and caches (mount your own to keep a login)"},
		{!reflect.DeepEqual(run, policy.Defaults{}), `defaults in "run"`},
	} {
		if part.has {
			parts = append(parts, part.text)
		}
	}
	return parts
}

// StoredPolicy describes a policy of [Client.SetPolicy].
type StoredPolicy struct {
	Name        string
	UID         int
	Allow, Deny []string
	// Keys are the names of its credentials.
	Keys []string
	// Containers are those that it guards now.
	Containers []string
	Updated    time.Time
}

// MarshalJSON implements [json.Marshaler].
func (p StoredPolicy) MarshalJSON() ([]byte, error) { return json.Marshal(api.PolicyInfo(p)) }

// Policies lists the caller's stored policies, or for root everyone's.
func (c *Client) Policies(ctx context.Context) ([]StoredPolicy, error) {
	return collect(ctx, c, api.Request{Policies: &api.Policies{Action: api.List}}, func(event api.Event) []StoredPolicy {
		return convertAll(event.Policies, func(p api.PolicyInfo) StoredPolicy { return StoredPolicy(p) })
	})
}

// RemovePolicy deletes a stored policy. The containers that have it then reach nothing.
func (c *Client) RemovePolicy(ctx context.Context, name string) error {
	return c.do(ctx, api.Request{Policies: &api.Policies{Action: api.Remove, Name: name}})
}
