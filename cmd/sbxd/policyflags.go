package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"sbxd/internal/caller"
	"sbxd/internal/policy"
	"sbxd/internal/textfile"
)

// policyFlags are the flags that `run` and `policy check` share.
type policyFlags struct {
	allow, deny, allowFiles, policies []string
}

func (p *policyFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVar(&p.allow, "allow", nil, "allow a `RULE`, such as api.example.com, *.example.com or db.example.com:5432")
	flags.StringArrayVar(&p.deny, "deny", nil, "deny a `RULE`, whatever else allows it")
	flags.StringArrayVar(&p.allowFiles, "allow-file", nil, "allow each rule in a `FILE`, one a line")
	flags.StringArrayVar(&p.policies, "policy", nil, "add a policy `FILE`")
}

// load adds up the caller's own policy, the files and the flags. It reads with the caller's rights.
func (p *policyFlags) load(who caller.Caller) (*policy.File, error) {
	all := &policy.File{}
	add := func(path string, parse func(string, []byte) (*policy.File, error)) error {
		text, err := textfile.Read(path)
		if err != nil {
			return fmt.Errorf("cannot read the policy: %w", err)
		}
		file, err := parse(path, text)
		if err == nil {
			all.Merge(file)
		}
		return err
	}
	err := who.Do(func() error {
		if own := ownPolicy(who); own != "" {
			if err := add(own, policy.ParseFile); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		for _, path := range p.policies {
			if err := add(path, policy.ParseFile); err != nil {
				return err
			}
		}
		for _, path := range p.allowFiles {
			if err := add(path, policy.ParseList); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = errors.Join(all.Add(policy.Allow, p.allow...), all.Add(policy.Deny, p.deny...))
	}
	return all, err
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
