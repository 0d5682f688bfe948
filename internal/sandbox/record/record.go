// Package record stores the request that starts a sandbox again, in a file of its workspace.
package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/sys/disk"
)

const (
	version = 1
	file    = "sandbox.json"
)

// New returns the record of a request. It leaves out whatever belongs to one client, or may hold a key.
func New(request *api.Run) api.Record {
	run := *request
	run.Terminal, run.Detach, run.Keep, run.NoPatch, run.Records = nil, false, false, false, false
	run.Name, run.HostEnv, run.SSHAuthSock = "", nil, ""
	if run.Image != nil {
		run.Image = new(*run.Image)
		run.Image.Env = nil
	}
	once := setOf(run.Store.Once)
	run.Allow = slices.DeleteFunc(slices.Clone(run.Allow), func(rule string) bool { return once[rule] })
	run.Store.Once = nil
	run.Env, run.Store.FixedEnv, run.Store.PassedEnv = splitEnv(request)
	return api.Record{V: version, Protocol: run.Protocol(), Run: run, Terminal: request.Terminal != nil}
}

// splitEnv returns the variables that are stored with their values, their names, and the names of the others.
func splitEnv(run *api.Run) (env []api.Bytes, fixed, passed []string) {
	passed = slices.Clone(run.Store.PassedEnv)
	seen, mayStore, keys := setOf(passed), setOf(run.Store.FixedEnv), KeyVariables(run)
	for _, variable := range slices.Backward(run.Env) { // of two with one name, the later counts
		name, _, _ := strings.Cut(string(variable), "=")
		switch {
		case seen[name]:
		case mayStore[name] && !keys[name]:
			env, fixed = append(env, variable), append(fixed, name)
		default:
			passed = append(passed, name)
		}
		seen[name] = true
	}
	slices.Reverse(env)
	slices.Sort(fixed)
	slices.Sort(passed)
	return env, fixed, passed
}

// KeyVariables returns the variables that the request's credentials take their keys from, or replace.
func KeyVariables(run *api.Run) map[string]bool {
	var names []string
	for _, credential := range run.Credentials {
		names = append(names, credential.Env...)
		if credential.Signs() {
			names = append(names, policy.AWSKeyVariables...)
		}
	}
	for _, secret := range run.Secrets {
		for _, part := range secret.Parts() {
			names = append(names, part.Env)
		}
	}
	return setOf(names)
}

func setOf(list []string) map[string]bool {
	set := make(map[string]bool, len(list))
	for _, text := range list {
		set[text] = true
	}
	return set
}

// Read returns the record in a workspace's directory. If there is none, the error is fs.ErrNotExist. The same goes for
// one that a crash left empty, which can happen only to a sandbox that was not meant to last.
//
// With the error for a record of a newer release comes as much of it as this one understands.
func Read(dir string) (api.Record, error) {
	var r api.Record
	path := filepath.Join(dir, file)
	data, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	if strings.Trim(string(data), "\x00") == "" {
		return r, fs.ErrNotExist
	}
	err = json.Unmarshal(data, &r)
	if r.V > version || r.Protocol > api.Version {
		return r, errors.New("the sandbox was last started by a newer sbxd; upgrade this one")
	} else if err != nil || r.V != version {
		return r, fmt.Errorf("the record %s is damaged; `sbxd apply` still takes the work out, "+
			"and once root has removed that file, the sandbox starts without its rules", path)
	}
	return r, nil
}

// Create writes the record of a new workspace, and does not wait for the disk.
func Create(dir string, r api.Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, file), data, 0o600))
}

// Replace returns once the record is on disk. After a crash, there is either this one or the one before.
func Replace(dir string, r api.Record) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return disk.Replace(filepath.Join(dir, file), data)
}
