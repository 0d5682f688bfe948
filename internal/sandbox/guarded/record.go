package guarded

import (
	"encoding/json"
	"os"
	"path/filepath"

	"sbxd/internal/api"
	"sbxd/internal/sys/install"
)

const recordFile = "guarded.json"

// Record describes a guarded container to the service, which may be a later release than its supervisor.
type Record struct {
	V         int             `json:"v"`
	Info      api.SandboxInfo `json:"info"`
	Container string          `json:"container"`         // the engine's id
	Peer      int             `json:"peer"`              // the user whose engine it is
	Network   uint64          `json:"network,omitempty"` // the inode of its namespace, once the guard has claimed that
}

// Save puts the record in the directory of its sandbox.
func (r Record) Save(paths install.Paths) error {
	r.V = 1
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	// No sync, since the directory means nothing after a reboot.
	path := filepath.Join(paths.Live(), r.Info.ID, recordFile)
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// Find returns the record of the sandbox id, if that is a guarded container.
func Find(paths install.Paths, id string) (r Record, found bool) {
	data, err := os.ReadFile(filepath.Join(paths.Live(), id, recordFile))
	found = id != "" && err == nil && json.Unmarshal(data, &r) == nil
	return r, found
}

// All returns the records of the containers that are guarded now.
func All(paths install.Paths) (all []Record) {
	live, _ := os.ReadDir(paths.Live()) // without it, there are none
	for _, entry := range live {
		r, found := Find(paths, entry.Name())
		if id, _ := os.Readlink(paths.NameLink(r.Info.UID, r.Info.Name)); found && id == r.Info.ID {
			all = append(all, r)
		}
	}
	return all
}
