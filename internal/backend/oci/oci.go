// Package oci is for programs that stand in for runc. It reads runc's command line, and edits the files that go with it.
package oci

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Call is a command line of runc's.
type Call struct {
	Global []string // the options before the verb
	Verb   string
	ID     string // of the container
	values map[string]string
}

// withValue are the options of runc and crun that take the next argument, among those before the verb and of the verbs
// create, run, restore, exec, start and delete.
var withValue = strings.Fields(`root log log-format log-level criu rootless cgroup-manager bundle b console-socket pidfd-socket pid-file
	preserve-fds process p cwd env e user u additional-gids g process-label apparmor cap c cgroup image-path work-path config
	manage-cgroups-mode empty-ns lsm-profile lsm-mount-context`)

// Parse reads the arguments after the program's name.
func Parse(args []string) Call {
	c := Call{values: map[string]string{}}
	for i := 0; i < len(args) && c.ID == ""; i++ {
		name, value, joined := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		switch {
		case !strings.HasPrefix(args[i], "-") && c.Verb == "":
			c.Global, c.Verb = slices.Clone(args[:i]), args[i]
		case !strings.HasPrefix(args[i], "-"):
			c.ID = args[i]
		case !joined && slices.Contains(withValue, name) && i+1 < len(args):
			i++
			c.values[name] = args[i]
		default:
			c.values[name] = value
		}
	}
	return c
}

// Option returns the value of the first of the options that was given.
func (c Call) Option(names ...string) string {
	for _, name := range names {
		if value := c.values[name]; value != "" {
			return value
		}
	}
	return ""
}

// Bundle returns the directory of the container that is being made.
func (c Call) Bundle() (string, error) { return filepath.Abs(c.Option("bundle", "b")) }

// object keeps the fields that a later version of the specification may add.
type object map[string]json.RawMessage

func set[T []string | []json.RawMessage | *specs.LinuxCapabilities | object](o object, key string, value T) {
	o[key], _ = json.Marshal(value) // these types always can be
}

// Process is a container's first process, or the file of `runc exec --process`. Only changes to Env and Capabilities are kept.
type Process struct{ specs.Process }

// SetEnv sets variables, each given as KEY=VALUE.
func (p *Process) SetEnv(variables ...string) {
	for _, variable := range variables {
		name, _, _ := strings.Cut(variable, "=")
		p.Env = append(slices.DeleteFunc(p.Env, func(old string) bool { return strings.HasPrefix(old, name+"=") }), variable)
	}
}

// Getenv returns a variable's value.
func (p *Process) Getenv(name string) string {
	for _, variable := range slices.Backward(p.Env) {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

func editProcess(data []byte, edit func(*Process) error) (object, error) {
	var raw object
	var p Process
	if err := errors.Join(json.Unmarshal(data, &raw), json.Unmarshal(data, &p)); err != nil || raw == nil {
		return nil, errors.Join(errors.New("the container's process is not described"), err)
	}
	if err := edit(&p); err != nil {
		return nil, err
	}
	set(raw, "env", p.Env)
	if p.Capabilities != nil {
		set(raw, "capabilities", p.Capabilities)
	}
	return raw, nil
}

// EditProcess changes the file of `runc exec --process`.
func EditProcess(path string, edit func(*Process) error) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	raw, err := editProcess(data, edit)
	if err != nil {
		return err
	}
	return write(path, raw)
}

// Config is a bundle's config.json. Changes to its Spec are not kept.
type Config struct {
	specs.Spec
	Bundle string
	raw    object
}

const configFile = "config.json"

// ReadConfig reads a bundle's.
func ReadConfig(bundle string) (*Config, error) {
	data, err := os.ReadFile(filepath.Join(bundle, configFile))
	if err != nil {
		return nil, err
	}
	c := &Config{Bundle: bundle}
	if err := errors.Join(json.Unmarshal(data, &c.raw), json.Unmarshal(data, &c.Spec)); err != nil {
		return nil, fmt.Errorf("read the container's %s: %w", configFile, err)
	}
	if c.Root == nil || c.Process == nil || c.Linux == nil {
		return nil, fmt.Errorf("the container's %s lacks a root, a process or its Linux settings", configFile)
	}
	return c, nil
}

// RootDir returns the container's root filesystem.
func (c *Config) RootDir() string {
	if filepath.IsAbs(c.Root.Path) {
		return c.Root.Path
	}
	return filepath.Join(c.Bundle, c.Root.Path)
}

// SourceOf returns what is mounted at a path of the container, or "".
func (c *Config) SourceOf(target string) string {
	for _, m := range slices.Backward(c.Mounts) {
		if filepath.Clean(m.Destination) == target {
			return m.Source
		}
	}
	return ""
}

// Share shows a file or directory in the container, read-only, in place of any earlier mount there.
func (c *Config) Share(source, target string) {
	var mounts []json.RawMessage
	_ = json.Unmarshal(c.raw["mounts"], &mounts) // there may be none
	mounts = slices.DeleteFunc(mounts, func(raw json.RawMessage) bool {
		var m specs.Mount
		return json.Unmarshal(raw, &m) == nil && m.Destination == target
	})
	added, _ := json.Marshal(specs.Mount{Source: source, Destination: target, Type: "bind", Options: []string{"bind", "ro", "nosuid", "nodev"}})
	set(c.raw, "mounts", append(mounts, added))
}

// Save writes the file, after edit has changed the process.
func (c *Config) Save(edit func(*Process) error) error {
	process, err := editProcess(c.raw["process"], edit)
	if err != nil {
		return err
	}
	set(c.raw, "process", process)
	return write(filepath.Join(c.Bundle, configFile), c.raw)
}

func write(path string, o object) error {
	data, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
