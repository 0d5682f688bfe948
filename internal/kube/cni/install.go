package cni

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
)

// ownFile is a copy of the node's network with the plugin at its end. containerd uses the first file, so this one stays
// in force if the network's own agent writes the original anew while ours is down.
const ownFile = "00-0-sbxd.conflist"

// Multus delegates to the first file whose name does not start like its own, so a copy of its file must start so too.
const (
	multus        = "00-multus"
	ownMultusFile = multus + "-0-sbxd.conflist"
)

// Install makes the copy, or brings it up to date. Call it again and again.
func Install(dir string, settings Settings) error {
	entries, _ := os.ReadDir(dir) // without it, there is no network
	i := slices.IndexFunc(entries, func(e fs.DirEntry) bool {
		return slices.Contains([]string{".conflist", ".conf", ".json"}, filepath.Ext(e.Name())) && !e.IsDir() && !isOwn(e)
	})
	if i < 0 && slices.ContainsFunc(entries, isOwn) {
		return fmt.Errorf("the network's own file in %s is gone, and sbxd's copy of it stays in force until there is another", dir)
	} else if i < 0 {
		return fmt.Errorf("%s has no network yet; if the node's is elsewhere, set the chart's node.cniConfig", dir)
	}
	original, own, stale := filepath.Join(dir, entries[i].Name()), filepath.Join(dir, ownFile), filepath.Join(dir, ownMultusFile)
	if strings.HasPrefix(entries[i].Name(), multus) {
		own, stale = stale, own
	}
	if original < own {
		return fmt.Errorf("%s would come before our %s; give it a later name", original, filepath.Base(own))
	}
	info, err1 := os.Stat(original)
	text, err2 := os.ReadFile(original)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	text, err := chain(text, settings)
	if err != nil {
		return fmt.Errorf("%s: %w", original, err)
	}
	if old, _ := os.ReadFile(own); !bytes.Equal(old, text) { // or there is none
		// containerd does not notice a file that is moved in from another directory.
		if err := renameio.WriteFile(own, text, info.Mode().Perm(), renameio.WithTempDir(dir)); err != nil {
			return err
		}
	}
	return remove(stale)
}

func isOwn(e fs.DirEntry) bool { return e.Name() == ownFile || e.Name() == ownMultusFile }

// Uninstall removes the copy.
func Uninstall(dir string) error {
	return errors.Join(remove(filepath.Join(dir, ownFile)), remove(filepath.Join(dir, ownMultusFile)))
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// chain returns a list with the plugins of a list, or with a single plugin, and then ours.
func chain(text []byte, settings Settings) ([]byte, error) {
	var fields map[string]json.RawMessage
	var network struct{ Plugins []json.RawMessage }
	if err := cmp.Or(json.Unmarshal(text, &fields), json.Unmarshal(text, &network)); err != nil {
		return nil, err
	}
	if fields["type"] != nil && network.Plugins == nil {
		fields, network.Plugins = map[string]json.RawMessage{"cniVersion": fields["cniVersion"], "name": fields["name"]}, []json.RawMessage{text}
	}
	if len(network.Plugins) == 0 {
		return nil, errors.New("it lists no plugins")
	}
	settings.Type = Name
	entry, _ := json.Marshal(settings) // strings, and what was JSON, always can be
	fields["plugins"], _ = json.Marshal(append(network.Plugins, entry))
	return json.MarshalIndent(fields, "", "  ")
}
