package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/policy/project"
)

// AllowOptions say what [Client.Allow] adds.
type AllowOptions struct {
	_ extensible
	// Rules are written as in [PolicyOptions].
	Rules []string
	// Kits add their rules. They install nothing in the sandbox, and give it no key.
	Kits []string
	// Save also adds it all to the sbxd.json of the sandbox's project, and writes one if there is none. The sandbox may
	// then be a stopped one.
	Save bool
	// Notice, if set, gets lines for the user, such as that a deny rule still wins over a new rule.
	Notice func(line string)
}

// AllowResult says what [Client.Allow] did.
type AllowResult struct {
	_ extensible
	// Rules are those that were allowed, in their normal form.
	Rules []string
	// File is the path of the file in which they were saved, if any.
	File string
	// Stopped reports that the sandbox is not running, so that only the file got them.
	Stopped bool
}

// Allow lets a running sandbox reach more, from its next connection. Saving keeps the project's file trusted, with its
// comments and layout. If it is not trusted as it is, Allow fails with [ErrUntrusted], and changes nothing.
func (c *Client) Allow(ctx context.Context, sandbox string, options AllowOptions) (result AllowResult, err error) {
	var own policy.File
	if err := own.Add(policy.Allow, options.Rules...); err != nil {
		return result, err
	}
	if len(own.Allow)+len(options.Kits) == 0 {
		return result, errors.New("there is nothing to allow; give a rule, or --kit")
	}
	rules := Rules{Allow: policy.Texts(own.Allow)}
	addition := project.Addition{Allow: policy.Texts(own.Allow)}
	hooks := Hooks{Notice: options.Notice}
	for _, name := range options.Kits {
		kit, plain, err := c.kitRules(ctx, sandbox, name, hooks)
		if err != nil {
			return result, err
		}
		rules = Rules{Allow: append(rules.Allow, kit.Allow...), Deny: append(rules.Deny, kit.Deny...)}
		if plain {
			addition.Kits = append(addition.Kits, name)
		} else {
			addition.Allow, addition.Deny = append(addition.Allow, kit.Allow...), append(addition.Deny, kit.Deny...)
		}
	}
	result.Rules = rules.Allow
	if !options.Save {
		return result, c.addRules(ctx, sandbox, rules, false, hooks)
	}
	info, err := c.findOwnProject(ctx, sandbox)
	if err != nil {
		return result, err
	}
	result.Stopped = info.State == StateExited
	result.File, err = c.save(info.Project, addition, func() error {
		if result.Stopped {
			return nil
		}
		stored := c.storedRun(ctx, sandbox)
		return c.addRules(ctx, sandbox, rules, stored != nil && stored.Store.Project != "", hooks)
	})
	return result, err
}

// save writes with the user's rights, but calls first with this process's, which may be needed to reach the service.
func (c *Client) save(dir string, addition project.Addition, first func() error) (path string, err error) {
	err = c.who.Do(func() (err error) {
		path, err = c.user().Save(dir, addition, func() error {
			done := make(chan error)
			go func() { done <- first() }()
			return <-done
		})
		return err
	})
	if _, untrusted := errors.AsType[*project.UntrustedError](err); untrusted {
		return "", withKind(ErrUntrusted, err)
	} else if err != nil {
		return "", withTrustKind(err)
	}
	return path, nil
}

// findOwnProject returns the user's sandbox of that name, which has a project.
func (c *Client) findOwnProject(ctx context.Context, name string) (Sandbox, error) {
	all, err := c.List(ctx)
	if err != nil {
		return Sandbox{}, err
	}
	i := slices.IndexFunc(all, func(s Sandbox) bool {
		return s.UID == c.who.UID && (name == s.Name || name == fmt.Sprintf("%d/%s", s.UID, s.Name))
	})
	switch {
	case i < 0:
		return Sandbox{}, withKind(ErrNoSandbox, fmt.Errorf("you have no sandbox called %q; `sbxd ls` lists them", name))
	case all[i].Project == "":
		return Sandbox{}, fmt.Errorf("%s has no project, so there is no file to save in; leave out --save", name)
	}
	return all[i], nil
}

// kitRules returns the rules of a kit. A plain kit is built in, and has no key, volume or command, so that naming it in
// a project's file grants no more than its hosts.
func (c *Client) kitRules(ctx context.Context, sandbox, name string, hooks Hooks) (rules Rules, plain bool, err error) {
	kit := &policy.Loader{Home: c.who.Home}
	err = c.who.Do(func() error {
		_, err := kit.LoadKit(name)
		return err
	})
	if err != nil {
		return rules, false, withKind(ErrPolicy, err)
	}
	p, err := kit.Policy(false, policy.Bounds{})
	if err != nil {
		return rules, false, withKind(ErrPolicy, err)
	}
	registries, err := c.registryHosts(ctx, sandbox, kit.Provision, hooks)
	if err != nil {
		return rules, false, fmt.Errorf("find the hosts of the kit %s: %w", name, err)
	}
	for _, rule := range append(policy.Texts(p.Rules().Allow), registries...) {
		if !slices.Contains(rules.Allow, rule) {
			rules.Allow = append(rules.Allow, rule)
		}
	}
	rules.Deny = policy.Texts(kit.Deny)
	plain = slices.Contains(policy.BuiltInKits(), name) && len(kit.Credentials)+len(kit.Volumes)+len(kit.Command) == 0
	return rules, plain, nil
}

// registryHosts runs a kit's "allowFrom" in a sandbox of its own, with no project. In the one that gets the rules, the
// workload could choose what the commands print.
func (c *Client) registryHosts(ctx context.Context, sandbox string, kit policy.Provision, hooks Hooks) ([]string, error) {
	if len(kit.AllowFrom) == 0 {
		return nil, nil
	}
	run := allowFromRequest(c.storedRun(ctx, sandbox), kit, hooks)
	run.Args = api.Convert[api.Bytes](append([]string{"/bin/sh", "-c", `for c; do /bin/sh -c "$c" || exit; echo; done`, "sh"}, kit.AllowFrom...))
	var printed, complaints bytes.Buffer
	s := &session{command: Command{Stdout: &printed, Stderr: &complaints, Hooks: hooks}}
	if err := s.follow(ctx, c, api.Request{Run: run}); err != nil {
		return nil, err
	}
	if s.result.ExitCode != 0 {
		return nil, fmt.Errorf(`"allowFrom" ended with status %d: %.300q`, s.result.ExitCode, strings.TrimSpace(complaints.String()))
	}
	return policy.RegistryHosts(printed.String()), nil
}

// allowFromRequest describes a sandbox with the system, variables, files and tools that a stored one was given, and with
// nothing that its workload wrote.
func allowFromRequest(stored *api.Run, kit policy.Provision, hooks Hooks) *api.Run {
	run := &api.Run{Path: api.Bytes(os.Getenv("PATH")), Workspace: api.NoWorkspace, OnDeny: api.Refuse, PIDs: DefaultPIDs}
	run.Setups, run.Files = kit.Setups, kit.Files
	if stored == nil {
		return run
	}
	run.Provision.Env, run.Files, run.Tools = stored.Provision.Env, slices.Clone(kit.Files), stored.Tools
	for _, file := range stored.Files {
		run.AddFile(file)
	}
	run.Path, run.Root, run.Deny = cmp.Or(stored.Path, run.Path), stored.Root, stored.Deny
	if image := stored.Image; image != nil {
		// Any other image is read or built from files, which the workload may have written.
		if transport, _ := image.Split(); image.Ref == "" || transport != api.FromRegistry {
			hooks.notice("the sandbox's image is not from a registry, so the kit gets the hosts that the host's system names; " +
				"`sbxd audit --denied` shows any others that it needs")
			return run
		}
		run.Image = &api.Image{Ref: image.Ref, Env: api.Convert[api.Bytes](os.Environ())}
	}
	missing := slices.DeleteFunc(slices.Clone(kit.Setups), func(setup policy.Setup) bool {
		return slices.ContainsFunc(stored.Setups, func(other policy.Setup) bool { return slices.Equal(setup.Run, other.Run) })
	})
	run.Setups, run.KitParts = slices.Concat(stored.Setups, missing), slices.Concat(stored.KitParts, kit.KitParts)
	return run
}

// storedRun returns the request that a sandbox was started with. Only its owner gets that, and not from an older service.
func (c *Client) storedRun(ctx context.Context, sandbox string) *api.Run {
	found, err := c.find(ctx, api.Find{Target: api.Target{Sandbox: sandbox}})
	if err != nil || found.Record == nil {
		return nil
	}
	return &found.Record.Run
}
