// Package volume keeps directories that last between a user's sandboxes.
package volume

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/disk"
	"sbxd/internal/sys/install"
	"sbxd/runtime"
)

// A volume's directory has recordFile and dataDir. Sandboxes that use it hold a shared lock on it.
const version, recordFile, dataDir = 1, "volume.json", "data"

type record struct {
	V       int       `json:"v"`
	Created time.Time `json:"created"`
	UID     int       `json:"uid"` // the sandbox's user who first had it
	GID     int       `json:"gid"`
	Cache   bool      `json:"cache,omitempty"` // Prune may remove it
}

// Store is one user's volumes.
type Store struct {
	dir string
	uid int
}

// OpenStore returns the volumes of the user uid.
func OpenStore(paths install.Paths, uid int) Store { return Store{paths.Volumes(uid), uid} }

// lock excludes others who make or remove a volume.
func (s Store) lock() (*os.File, error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	return disk.Lock(s.dir, unix.LOCK_EX)
}

func (s Store) read(name string) (r record, err error) {
	data, err := os.ReadFile(filepath.Join(s.dir, name, recordFile))
	switch {
	case err != nil:
		return r, err
	case json.Unmarshal(data, &r) != nil:
		return r, fmt.Errorf("the record of the volume %s is damaged; its files are in %s", name, filepath.Join(s.dir, name, dataDir))
	case r.V != version:
		return r, fmt.Errorf("the volume %s is from a newer sbxd; upgrade this one", name)
	}
	return r, nil
}

func (s Store) create(name string, user runtime.Owner, cache bool) (record, error) {
	r := record{version, time.Now().UTC().Truncate(time.Second), user.UID, user.GID, cache}
	text, err := json.Marshal(r)
	if err != nil {
		return r, err
	}
	data, owner := filepath.Join(s.dir, name, dataDir), user.OnHost()
	if err := errors.Join(os.MkdirAll(data, 0o755), os.Chown(data, owner.UID, owner.GID)); err != nil {
		return r, err
	}
	return r, renameio.WriteFile(filepath.Join(s.dir, name, recordFile), text, 0o600, renameio.WithTempDir(filepath.Dir(data)))
}

// Bind returns a volume, new if need be, as user owns it. It cannot be removed while the file is open.
func (s Store) Bind(root *runtime.Root, name string, user runtime.Owner) (runtime.Tree, *os.File, error) {
	all, err := s.lock()
	if err != nil {
		return runtime.Tree{}, nil, err
	}
	defer all.Close()
	return s.bindLocked(root, name, user, false)
}

func (s Store) bindLocked(root *runtime.Root, name string, user runtime.Owner, cache bool) (runtime.Tree, *os.File, error) {
	r, err := s.read(name)
	if errors.Is(err, fs.ErrNotExist) {
		r, err = s.create(name, user, cache)
	}
	if err != nil {
		return runtime.Tree{}, nil, err
	}
	tree, err := bind(root, filepath.Join(s.dir, name, dataDir), runtime.Owner{UID: r.UID, GID: r.GID}, user)
	if err != nil {
		return tree, nil, fmt.Errorf("the volume %s: %w", name, err)
	}
	inUse, err := disk.Lock(filepath.Join(s.dir, name), unix.LOCK_SH)
	return tree, inUse, err
}

func bind(root *runtime.Root, dir string, first, user runtime.Owner) (runtime.Tree, error) {
	if first == user {
		return root.Bind(dir)
	}
	data, err := os.Open(dir)
	if err != nil {
		return runtime.Tree{}, err
	}
	defer data.Close()
	return root.BindMapped(data, first.OnHost(), user)
}

// List describes the volumes.
func (s Store) List() (list []api.VolumeInfo) {
	entries, _ := os.ReadDir(s.dir) // there may never have been one
	for _, entry := range entries {
		r, err := s.read(entry.Name())
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		dir := filepath.Join(s.dir, entry.Name())
		list = append(list, api.VolumeInfo{Name: entry.Name(), UID: s.uid, Created: r.Created, Bytes: disk.Usage(dir), InUse: s.inUse(entry.Name())})
	}
	return list
}

// Remove deletes a volume that no sandbox uses.
func (s Store) Remove(name string) error {
	if err := api.CheckName("volume", name); err != nil {
		return err
	}
	all, err := s.lock()
	if err != nil {
		return err
	}
	defer all.Close()
	dir := filepath.Join(s.dir, name)
	lock, err := disk.Lock(dir, unix.LOCK_EX|unix.LOCK_NB)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return api.Errorf(api.NotFound, "you have no volume called %s; `sbxd volume ls` lists yours", name)
	case errors.Is(err, unix.EWOULDBLOCK):
		return api.Errorf(api.InUse, "a sandbox is using the volume %s; stop it first", name)
	case err != nil:
		return err
	}
	defer lock.Close()
	if err := os.Remove(filepath.Join(dir, recordFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.RemoveAll(dir)
}
