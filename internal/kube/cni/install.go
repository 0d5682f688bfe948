package cni

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/tailscale/hujson"
)

// networks lists the files of a directory that containerd considers, in its order. It uses the first.
func networks(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // without it, there are none
	for _, entry := range entries {
		if slices.Contains([]string{".conflist", ".conf", ".json"}, filepath.Ext(entry.Name())) && !entry.IsDir() {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}

// Install puts the plugin at the end of the node's network, unless it is there. Call it again and again: the network's
// own agent may write the file anew.
func Install(dir string, settings Settings) error {
	paths := networks(dir)
	switch {
	case paths == nil:
		return fmt.Errorf("%s has no network yet; if the node's is elsewhere, set the chart's node.cniConfig", dir)
	case filepath.Ext(paths[0]) != ".conflist":
		return fmt.Errorf("%s has a single plugin, to which none can be chained; make it a .conflist", paths[0])
	}
	settings.Type = Name
	return rewrite(paths[0], &settings)
}

// Uninstall takes the plugin out of every network.
func Uninstall(dir string) (err error) {
	for _, path := range networks(dir) {
		if text, _ := os.ReadFile(path); bytes.Contains(text, []byte(Name)) { // one that cannot be read was not changed
			err = errors.Join(err, rewrite(path, nil))
		}
	}
	return err
}

func rewrite(path string, settings *Settings) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	before, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	after, err := edit(before, settings)
	if err != nil {
		return fmt.Errorf("%s is left as it is: %w", path, err)
	}
	if bytes.Equal(before, after) {
		return nil
	}
	// containerd does not notice a file that is moved in from another directory.
	return renameio.WriteFile(path, after, 0o644, renameio.WithTempDir(filepath.Dir(path)), renameio.WithExistingPermissions())
}

// edit returns a list whose last plugin has the settings, or without them one that lacks the plugin. Every other byte stays.
func edit(text []byte, settings *Settings) ([]byte, error) {
	var list struct{ Plugins []struct{ Type string } }
	if err := json.Unmarshal(text, &list); err != nil {
		return nil, err
	}
	root, err := hujson.Parse(bytes.Clone(text))
	if err != nil {
		return nil, err
	}
	var plugins *hujson.Array
	if found := root.Find("/plugins"); found != nil {
		plugins, _ = found.Value.(*hujson.Array) // or it is null
	}
	if plugins == nil || len(plugins.Elements) != len(list.Plugins) || !slices.ContainsFunc(list.Plugins, func(p struct{ Type string }) bool { return p.Type != Name }) {
		return nil, errors.New("it lists no plugins")
	}
	for i, plugin := range slices.Backward(list.Plugins) {
		if plugin.Type == Name {
			plugins.Elements = slices.Delete(plugins.Elements, i, i+1)
		}
	}
	if settings != nil {
		entry, _ := json.Marshal(settings) // strings always can be
		value, _ := hujson.Parse(entry)
		plugins.Elements = append(plugins.Elements, value)
	}
	// With anything after the last element, a comma would be written there.
	last := &plugins.Elements[len(plugins.Elements)-1]
	plugins.AfterExtra, last.AfterExtra = slices.Concat(last.AfterExtra, plugins.AfterExtra), nil
	return root.Pack(), nil
}
