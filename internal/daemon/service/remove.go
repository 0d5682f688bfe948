package service

import (
	"errors"
	"fmt"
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
	"sbxd/internal/sys/disk"
)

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
