// Package stored keeps each user's named policies, for other engines' containers.
package stored

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/sys/install"
)

const version = 1

// Store is one user's policies. Only root can read its files.
type Store struct {
	dir string
	uid int
}

// file is the format of NAME.json.
type file struct {
	V        int        `json:"v"`
	Protocol int        `json:"protocol"` // the latest version of the protocol, whose fields Policy has, when it was stored
	Updated  time.Time  `json:"updated"`
	Policy   api.Policy `json:"policy"`
}

// Open returns the store of the user uid.
func Open(paths install.Paths, uid int) Store { return Store{paths.Policies(uid), uid} }

func (s Store) path(name string) string { return filepath.Join(s.dir, name+".json") }

// Check refuses a policy that no container could get.
func Check(p api.Policy) error {
	f := policy.File{Credentials: p.Credentials}
	_, err := policy.ParseQuiet(p.Quiet...)
	errs := []error{err, f.Add(policy.Allow, p.Allow...), f.Add(policy.Deny, p.Deny...)}
	if !slices.Contains([]api.OnDeny{"", api.Explain, api.Refuse, api.Ask}, p.OnDeny) {
		errs = append(errs, fmt.Errorf("--on-deny is explain, refuse or ask, not %q", p.OnDeny))
	}
	for name, c := range p.Credentials {
		errs = append(errs, policy.CheckSecretName(name), c.Check())
	}
	for name, secret := range p.Secrets {
		if secret == nil {
			return fmt.Errorf("the key %s has no source", name)
		}
		if slices.ContainsFunc(secret.Parts(), func(part *policy.Secret) bool { return part.Env != "" }) {
			errs = append(errs, fmt.Errorf("the key %s comes from a variable, which is gone when a container starts; store it with: sbxd secret set %[1]s", name))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	_, err = f.Policy(p.Inspect, policy.Bounds{})
	return err
}

// Set stores a policy, in place of any of that name.
func (s Store) Set(name string, p api.Policy) error {
	const most = 256
	if err := errors.Join(api.CheckName("policy", name), Check(p)); err != nil {
		return err
	}
	if names := s.names(); s.uid != 0 && len(names) >= most && !slices.Contains(names, name) {
		return api.Errorf(api.OverLimit, "you have %d stored policies already; remove one with `sbxd policy rm`", most)
	}
	data, err := json.Marshal(file{version, api.Version, time.Now().UTC().Truncate(time.Second), p})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(s.path(name), data, 0o600, renameio.WithTempDir(s.dir))
}

func (s Store) read(name string) (f file, err error) {
	if err := api.CheckName("policy", name); err != nil {
		return f, err
	}
	data, err := os.ReadFile(s.path(name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return f, s.missing(name)
	case err != nil:
		return f, err
	case json.Unmarshal(data, &f) != nil:
		return f, fmt.Errorf("the stored policy %s is damaged; store it again with `sbxd policy set %[1]s`", name)
	case f.V != version || f.Protocol > api.Version:
		return f, fmt.Errorf("the policy %s was stored by a newer sbxd; upgrade this one", name)
	}
	return f, nil
}

func (s Store) missing(name string) error {
	return api.Errorf(api.NotFound, "user %d has no stored policy called %s; `sbxd policy set %[2]s` stores one, and `sbxd policy ls` lists them", s.uid, name)
}

// Get returns a policy.
func (s Store) Get(name string) (api.Policy, error) {
	f, err := s.read(name)
	return f.Policy, err
}

func (s Store) names() (names []string) {
	files, _ := os.ReadDir(s.dir) // there may be none
	for _, f := range files {
		if name, ok := strings.CutSuffix(f.Name(), ".json"); ok && api.CheckName("policy", name) == nil {
			names = append(names, name)
		}
	}
	return names
}

// List describes the policies. One that cannot be read has only its name, and so can still be removed.
func (s Store) List() (list []api.PolicyInfo) {
	for _, name := range s.names() {
		f, _ := s.read(name)
		p := f.Policy
		list = append(list, api.PolicyInfo{
			Name: name, UID: s.uid, Allow: p.Allow, Deny: p.Deny, Keys: slices.Sorted(maps.Keys(p.Credentials)), Updated: f.Updated,
		})
	}
	return list
}

// Remove deletes a policy.
func (s Store) Remove(name string) error {
	if err := api.CheckName("policy", name); err != nil {
		return err
	}
	if err := os.Remove(s.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return api.Errorf(api.NotFound, "user %d has no stored policy called %s; `sbxd policy ls` lists them", s.uid, name)
}
