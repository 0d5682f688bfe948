package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/api/ids"
	"sbxd/internal/audit"
	"sbxd/internal/files/changes"
	"sbxd/internal/files/hostsystem"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sandbox/guarded"
	"sbxd/internal/sandbox/output"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/disk"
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

func (s *service) remove(conn *api.Conn, e entry, force bool) error {
	if s.liveID(e) != "" && !force {
		return api.Errorf(api.StillRunning, "the sandbox %s is running; stop it with `sbxd stop %[1]s`, or add -f", e.name)
	}
	if err := s.stop(e); err != nil {
		return err
	}
	if !force {
		if err := s.checkTaken(conn, e); err != nil {
			return err
		}
	}
	// From there, a later service would finish the removal.
	doomed := filepath.Join(s.paths.Scratch(), ids.New())
	s.starting.Lock()
	var err error
	if s.liveID(e) == "" { // or else it is another sandbox by now
		err = os.Rename(s.paths.Workspace(e.uid, e.name), doomed)
	}
	s.starting.Unlock()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if w, err := workspace.Open(doomed); err == nil {
		_ = w.Recycle() // without it, the next start is only slower
	}
	return errors.Join(disk.RemoveAll(doomed), hostsystem.Store{Dir: s.paths.HostSnapshots()}.RemoveOutdated())
}

func (s *service) checkTaken(conn *api.Conn, e entry) error {
	w, err := s.workspace(e)
	var export *changes.Export
	if err == nil {
		export, err = s.findChanges(conn, w, changes.Options{Outputs: map[api.Stream]*os.File{}})
	}
	if err != nil {
		return fmt.Errorf("%w; to remove it all the same, add -f", err)
	}
	defer export.Close()
	var list strings.Builder
	for _, work := range export.Unsaved() {
		list.WriteString("\n  " + audit.DescribeWork(string(work.Path), work.Reason, work.Command))
	}
	if list.Len() > 0 && w.ProjectIsGone() {
		fmt.Fprintf(&list, "\nIts project %s has been moved or removed, so add --dir DIR to `sbxd apply` and `sbxd branch`.",
			audit.Printable(string(w.Project)))
	}
	if list.Len() > 0 {
		return api.Errorf(api.Unsaved, "the sandbox %s has changes that were not taken out; "+
			"take them out, or add -f to lose them:%s", e.name, list.String())
	}
	return nil
}

func (s *service) logs(conn *api.Conn, who caller.Caller, request *api.Logs) error {
	return s.onEntry(who, request.Target, func(e entry) error {
		id := s.liveID(e)
		growing := func() bool { return request.Follow && id != "" && s.liveID(e) == id }
		err := output.Read(whileConnected(conn), s.paths.Workspace(e.uid, e.name), growing, func(o api.Output) error {
			return api.Send(conn, api.Event{Output: &o})
		})
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the output of %s went to the command that started it; only a sandbox started with -d has a log", e.name)
		}
		return err
	})
}

// whileConnected returns a context that ends with the connection, on which nothing more is expected.
func whileConnected(conn *api.Conn) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, conn.UnixConn)
		cancel()
	}()
	return ctx
}
