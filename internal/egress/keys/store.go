package keys

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"sbxd/creds"
	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/sys/install"
)

const storeVersion = 1

// Store is one user's secrets from `sbxd secret set`. Only root can read its files, and it gives no value to a client.
type Store struct{ dir string }

// stored is the format of NAME.json.
type stored struct {
	V       int       `json:"v"`
	Value   string    `json:"value"`
	Hosts   []string  `json:"hosts,omitempty"`
	Updated time.Time `json:"updated"`
}

// OpenStore returns the store of the user uid.
func OpenStore(paths install.Paths, uid int) Store {
	return Store{filepath.Join(paths.Secrets(), strconv.Itoa(uid))}
}

func (s Store) path(name string) string { return filepath.Join(s.dir, name+".json") }

// Set stores a secret, in place of any of that name. With no hosts, it keeps those that the old one had,
// so that rotating a key never widens where it may go.
func (s Store) Set(name, value string, hosts []string) error {
	if err := policy.CheckSecretName(name); err != nil {
		return err
	}
	value, err := creds.Clean(value)
	if err != nil {
		return err
	}
	rules, err := parseHosts(hosts)
	if err != nil {
		return err
	}
	entry := stored{storeVersion, value, policy.Texts(rules), time.Now().UTC().Truncate(time.Second)}
	if len(hosts) == 0 {
		old, err := s.get(name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the hosts of the stored secret %s cannot be read; give --host, or first: sbxd secret rm %[1]s", name)
		}
		entry.Hosts = old.Hosts
	}
	data, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(s.path(name), data, 0o600, renameio.WithTempDir(s.dir))
}

func parseHosts(hosts []string) ([]policy.Rule, error) {
	var f policy.File
	if err := f.Add(policy.Allow, hosts...); err != nil {
		return nil, err
	}
	for _, rule := range f.Allow {
		if rule.ByAddress() || rule.Narrow() {
			return nil, fmt.Errorf("--host takes a host name or a wildcard, not %s", rule)
		}
	}
	return f.Allow, nil
}

func (s Store) get(name string) (entry stored, err error) {
	data, err := os.ReadFile(s.path(name))
	switch {
	case err != nil:
		return entry, err
	case json.Unmarshal(data, &entry) != nil:
		return entry, fmt.Errorf("the stored secret %s is damaged; remove it with `sbxd secret rm %[1]s`, and store it again", name)
	case entry.V != storeVersion:
		return entry, fmt.Errorf("the secret %s was stored by a newer sbxd; upgrade this one", name)
	}
	return entry, nil
}

// List describes the secrets, without their values.
func (s Store) List() ([]api.SecretInfo, error) {
	files, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	list := []api.SecretInfo{}
	for _, file := range files {
		if name, ok := strings.CutSuffix(file.Name(), ".json"); ok && policy.CheckSecretName(name) == nil {
			entry, err := s.get(name)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			info := api.SecretInfo{Name: name, Hosts: entry.Hosts, Updated: entry.Updated}
			if err != nil {
				info = api.SecretInfo{Name: name, Error: err.Error()}
			}
			list = append(list, info)
		}
	}
	return list, nil
}

// Remove deletes a secret. Running sandboxes lose it with their next request.
func (s Store) Remove(name string) error {
	if err := policy.CheckSecretName(name); err != nil {
		return err
	}
	if err := os.Remove(s.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return api.Errorf(api.NotFound, "you have no secret called %s; `sbxd secret ls` lists yours", name)
}
