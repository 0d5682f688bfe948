// Package setup is `sbxd setup`: it registers sbxd-runc with Docker or Podman, and leaves their other settings as they are.
package setup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/tailscale/hujson"

	"sbxd/internal/backend/engine"
)

// Runtime is a runtime to register.
type Runtime struct {
	Name, Path string
	Policy     string // may be empty
}

// Docker adds the runtime to a daemon.json, or removes it. It returns a sentence about what it did.
func Docker(file string, r Runtime, undo bool) (string, error) {
	text, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	edited, err := editDaemonJSON(text, r, undo)
	if err != nil {
		return "", fmt.Errorf("%s is left as it is: %w", file, err)
	}
	earlier, registered := policyIn(text, r.Name)
	if undo && !registered {
		return fmt.Sprintf("%s has no runtime %s, so nothing was removed", file, r.Name), nil
	}
	did := fmt.Sprintf("registered the runtime %s in %s, with %s", r.Name, file, describePolicy(r.Policy))
	switch {
	case undo:
		did = fmt.Sprintf("removed the runtime %s, which had %s, from %s", r.Name, describePolicy(earlier), file)
	case bytes.Equal(text, edited):
		did = fmt.Sprintf("%s has the runtime %s already, with %s", file, r.Name, describePolicy(r.Policy))
	case earlier != "" && earlier != r.Policy:
		did += "; it no longer has " + describePolicy(earlier)
	}
	return did + "; to have Docker read it: sudo systemctl reload docker", write(file, edited)
}

// policyIn returns the policy that a daemon.json gives to a runtime.
func policyIn(text []byte, name string) (policy string, registered bool) {
	var settings struct {
		Runtimes map[string]struct{ RuntimeArgs []string }
	}
	_ = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &settings) // it may be empty
	entry, registered := settings.Runtimes[name]
	if i := slices.Index(entry.RuntimeArgs, engine.PolicyOption); i >= 0 && i+1 < len(entry.RuntimeArgs) {
		policy = entry.RuntimeArgs[i+1]
	}
	return policy, registered
}

func describePolicy(name string) string {
	if name == "" {
		return "no default policy"
	}
	return "the policy " + name
}

func editDaemonJSON(text []byte, r Runtime, undo bool) ([]byte, error) {
	if text = bytes.TrimPrefix(text, []byte("\ufeff")); len(bytes.TrimSpace(text)) == 0 {
		text = []byte("{\n}\n")
	}
	var settings struct {
		Runtimes map[string]struct{ Path string }
		Default  string `json:"default-runtime"`
	}
	if err := json.Unmarshal(text, &settings); err != nil {
		return nil, fmt.Errorf("%w; correct it, since Docker cannot read it either", err)
	}
	old, registered := settings.Runtimes[r.Name]
	entry, _ := json.Marshal(struct { // strings always can be
		Path string   `json:"path"`
		Args []string `json:"runtimeArgs,omitempty"`
	}{r.Path, r.args()})
	var patch string
	switch {
	case r.Name == "runc" && !undo:
		return nil, errors.New("the name runc is reserved, and Docker would not start; choose another --name")
	case registered && filepath.Base(old.Path) != engine.Name:
		return nil, fmt.Errorf("its runtime %s is %s; choose another --name", r.Name, old.Path)
	case undo && !registered:
		return text, nil
	case undo && settings.Default == r.Name:
		return nil, fmt.Errorf(`%s is its "default-runtime", without which Docker would not start; change that first`, r.Name)
	case undo && len(settings.Runtimes) == 1:
		patch = `{"op": "remove", "path": "/runtimes"}`
	case undo:
		patch = fmt.Sprintf(`{"op": "remove", "path": "/runtimes/%s"}`, r.Name)
	case settings.Runtimes == nil:
		patch = fmt.Sprintf(`{"op": "add", "path": "/runtimes", "value": {%q: %s}}`, r.Name, entry)
	default:
		patch = fmt.Sprintf(`{"op": "add", "path": "/runtimes/%s", "value": %s}`, r.Name, entry)
	}
	value, err := hujson.Parse(text)
	if err == nil {
		err = value.Patch([]byte("[" + patch + "]"))
	}
	return value.Pack(), err
}

func (r Runtime) args() []string {
	if r.Policy == "" {
		return nil
	}
	return []string{engine.PolicyOption, r.Policy}
}

// PodmanFile returns the file for the runtime, in a directory that has containers.conf.
func PodmanFile(dir string, r Runtime) string {
	return filepath.Join(dir, "containers.conf.d", "50-"+r.Name+".conf")
}

// Podman writes the file, which has nothing else, or removes it.
func Podman(file string, r Runtime, undo bool) error {
	const mark = "# Written by `sbxd setup podman`, which also removes it with --undo.\n"
	old, err := os.ReadFile(file)
	switch {
	case err == nil && !bytes.HasPrefix(old, []byte(mark)):
		return fmt.Errorf("%s is not sbxd's; move it, or choose another --name", file)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case undo && err == nil:
		return os.Remove(file)
	case undo:
		return nil
	}
	path, _ := json.Marshal(r.Path) // a JSON string is a TOML string
	return write(file, fmt.Appendf(nil, "%s[engine.runtimes]\n%q = [%s]\n", mark, r.Name, path))
}

// write keeps the file's mode, and writes through a symlink.
func write(file string, data []byte) error {
	if real, err := filepath.EvalSymlinks(file); err == nil {
		file = real
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	return renameio.WriteFile(file, data, 0o644, renameio.WithTempDir(filepath.Dir(file)))
}
