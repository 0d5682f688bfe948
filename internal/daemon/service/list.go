package service

import (
	"errors"
	"io/fs"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sandbox/guarded"
)

// list describes the sandboxes that the user uid may see.
func (s *service) list(uid int) []api.SandboxInfo {
	list := []api.SandboxInfo{}
	for _, e := range s.entries(uid) {
		if info, exists := s.describe(e); exists {
			list = append(list, info)
		}
	}
	return list
}

func (s *service) describe(e entry) (_ api.SandboxInfo, exists bool) {
	info := api.SandboxInfo{Name: e.name, ID: s.liveID(e), UID: e.uid, State: api.Starting}
	if container, found := guarded.Find(s.paths, info.ID); found {
		return container.Info, true
	}
	w, err := workspace.Open(s.paths.Workspace(e.uid, e.name))
	switch {
	case info.ID == "" && errors.Is(err, fs.ErrNotExist):
		return info, false
	case info.ID == "":
		info.State = api.Exited
	case err == nil && w.ID != info.ID && ids.SameSandbox(w.ID, info.ID): // the workspace describes the start before
		w.ID, w.Exit, w.Ports = info.ID, nil, nil
	case err == nil:
		info.State = api.Running
	}
	if err == nil {
		info.ID, info.User, info.Exit, info.Created = w.ID, w.Caller.Name, w.Exit, w.Created
		info.Project, info.Command, info.Ports = w.Project, w.Command, w.Ports
	}
	return info, true
}

func (s *service) workspace(e entry) (*workspace.Workspace, error) {
	w, err := workspace.Open(s.paths.Workspace(e.uid, e.name))
	if errors.Is(err, fs.ErrNotExist) {
		err = api.Errorf(api.NotRunning, "the sandbox %s is starting or ending", e.name)
	}
	return w, err
}
