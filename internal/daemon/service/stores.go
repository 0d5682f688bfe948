package service

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"sbxd/internal/api"
	"sbxd/internal/egress/keys"
	"sbxd/internal/files/cache"
	"sbxd/internal/files/hostsystem"
	"sbxd/internal/files/volume"
	"sbxd/internal/sys/caller"
)

func (s *service) secret(conn *api.Conn, who caller.Caller, request *api.Secret) error {
	switch request.Action {
	case api.Set:
		return keys.OpenStore(s.paths, who.UID).Set(request.Name, request.Value, request.Hosts)
	case api.Remove:
		uid, name := ownerOf(who, request.Name)
		return keys.OpenStore(s.paths, uid).Remove(name)
	case api.List:
		list := []api.SecretInfo{}
		for _, uid := range visibleUsers(who.UID, filepath.Join(s.paths.Secrets(), "0")) {
			theirs, err := keys.OpenStore(s.paths, uid).List()
			if err != nil {
				return err
			}
			for _, info := range theirs {
				info.UID = uid
				list = append(list, info)
			}
		}
		return api.Send(conn, api.Event{Secrets: list})
	}
	return errors.New("a secret can be set, listed or removed, and never read")
}

// visibleUsers returns the user uid and, for root, all who have a directory beside root's own.
func visibleUsers(uid int, own string) []int {
	uids := []int{uid}
	if uid != 0 {
		return uids
	}
	dirs, _ := os.ReadDir(filepath.Dir(own)) // there may be none
	for _, dir := range dirs {
		if other, err := strconv.Atoi(dir.Name()); err == nil && other != 0 {
			uids = append(uids, other)
		}
	}
	return uids
}

func (s *service) volume(conn *api.Conn, who caller.Caller, request *api.Volume) error {
	switch request.Action {
	case api.Remove:
		uid, name := ownerOf(who, request.Name)
		return volume.OpenStore(s.paths, uid).Remove(name)
	case api.List:
		list := []api.VolumeInfo{}
		for _, uid := range visibleUsers(who.UID, s.paths.Volumes(who.UID)) {
			list = append(list, volume.OpenStore(s.paths, uid).List()...)
		}
		return api.Send(conn, api.Event{Volumes: list})
	}
	return errors.New("a volume can be listed or removed; a sandbox that uses one makes it")
}

// ownerOf lets root name what is another user's as UID/NAME.
func ownerOf(who caller.Caller, name string) (int, string) {
	owner, rest, _ := strings.Cut(name, "/")
	if who.UID != 0 || rest == "" {
		return who.UID, name
	}
	if uid, err := strconv.Atoi(owner); err == nil {
		return uid, rest
	}
	if named, found := caller.Find(owner); found {
		return named.UID, rest
	}
	return who.UID, name
}

func (s *service) prune(conn *api.Conn, who caller.Caller) error {
	freed, err := hostsystem.Store{Dir: s.paths.HostSnapshots()}.Prune()
	for _, uid := range visibleUsers(who.UID, s.paths.Cache(who.UID)) {
		kinds, _ := os.ReadDir(s.paths.Cache(uid)) // there may be none
		for _, kind := range kinds {
			n, failure := cache.Dir(filepath.Join(s.paths.Cache(uid), kind.Name())).Prune()
			freed, err = freed+n, errors.Join(err, failure)
		}
	}
	for _, uid := range visibleUsers(who.UID, s.paths.Volumes(who.UID)) {
		n, failure := volume.OpenStore(s.paths, uid).Prune()
		freed, err = freed+n, errors.Join(err, failure)
	}
	if err != nil {
		return err
	}
	return api.Send(conn, api.Event{Notice: "freed " + units.BytesSize(float64(freed))})
}
