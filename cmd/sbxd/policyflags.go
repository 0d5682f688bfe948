package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/pflag"

	"sbxd/internal/caller"
	"sbxd/internal/policy"
)

// policyFlags are the flags that `run` and `policy check` share.
type policyFlags struct {
	allow, deny, allowFiles, policies, kits, secrets, useSecrets []string
	dir                                                          string
	inspect                                                      bool
}

func (p *policyFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&p.allow, "allow", nil, "allow a `RULE`, such as api.example.com, *.example.com or db.example.com:5432")
	flags.StringArrayVar(&p.deny, "deny", nil, "deny a `RULE`, whatever else allows it")
	flags.StringArrayVar(&p.allowFiles, "allow-file", nil, "allow each rule in a `FILE`, one a line")
	flags.StringArrayVar(&p.policies, "policy", nil, "add a policy `FILE`")
	flags.StringArrayVar(&p.kits, "kit", nil, "add a `KIT`: one that is built in (see sbxd kit ls), or a file or folder")
	flags.StringArrayVar(&p.secrets, "secret", nil, "with `ENV@HOST[,HOST]`, allow the hosts and set ENV to a placeholder that becomes your key on the way to them")
	flags.StringArrayVar(&p.useSecrets, "use-secret", nil, "let a file in the project, or a kit that is not built in, use your key `NAME`")
	flags.BoolVar(&p.inspect, "inspect", false, "open all TLS in the relay, and check every request")
	flags.StringVar(&p.dir, "dir", "", "the project's `DIR` (default: the current one)")
}

// load adds up the caller's own policy, the files and the flags. It reads with the caller's rights.
func (p *policyFlags) load(who caller.Caller) (*policy.Loader, error) {
	project, err := p.project(who)
	if err != nil {
		return nil, err
	}
	l := &policy.Loader{Home: who.Home}
	err = who.Do(func() error {
		if own := ownPolicy(who); own != "" {
			if err := l.LoadPolicy(own); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		l.Project = project
		return errors.Join(forEach(p.kits, func(kit string) error { _, err := l.LoadKit(kit); return err }),
			forEach(p.policies, l.LoadPolicy), forEach(p.allowFiles, l.LoadList))
	})
	if err != nil {
		return nil, err
	}
	return l, errors.Join(l.Add(policy.Allow, p.allow...), l.Add(policy.Deny, p.deny...), forEach(p.secrets, l.AddSecretFlag))
}

func forEach(values []string, use func(string) error) error {
	for _, value := range values {
		if err := use(value); err != nil {
			return err
		}
	}
	return nil
}

// project returns the project's real path, or "" in / or a home directory, which hold more than a project.
func (p *policyFlags) project(who caller.Caller) (string, error) {
	dir, err := filepath.Abs(p.dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return "", fmt.Errorf("cannot find the project; choose one with --dir: %w", err)
	}
	if p.dir == "" && (slices.Contains([]string{"/", "/root", "/home"}, dir) || filepath.Dir(dir) == "/home" || isHome(dir, who)) {
		return "", nil
	}
	return dir, nil
}

// isHome reports whether dir is the home of the caller, or of its owner.
func isHome(dir string, who caller.Caller) bool {
	homes := []string{who.Home}
	var st syscall.Stat_t
	if syscall.Stat(dir, &st) == nil && int(st.Uid) != who.UID {
		homes = append(homes, caller.LookUp(int(st.Uid)).Home)
	}
	return slices.ContainsFunc(homes, func(home string) bool {
		resolved, _ := filepath.EvalSymlinks(home) // a home that does not exist is not the project
		return resolved == dir
	})
}

// ownPolicy returns where the caller's own policy would be, or "".
func ownPolicy(who caller.Caller) string {
	if dir := os.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "sbxd", "policy.json")
	}
	if filepath.IsAbs(who.Home) {
		return filepath.Join(who.Home, ".config", "sbxd", "policy.json")
	}
	return ""
}
