package container

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/files/rootfs"
	"sbxd/internal/files/snapshot"
	"sbxd/internal/files/workspace"
	"sbxd/internal/policy/tools"
	"sbxd/internal/sys/cgroup"
	"sbxd/runtime"
)

// tools returns the caller's tools, if the instance gets any.
func (in *instance) tools() *api.Tools {
	if in.plan.Workspace == nil && !in.plan.WithTools {
		return nil
	}
	return in.plan.Spec.Tools
}

// addTools shares the caller's own tools. One that has gone since the sandbox was made does not stop it from starting.
func (in *instance) addTools(ctx context.Context, volumes map[string]runtime.Tree, layout *rootfs.Layout) error {
	t := in.tools()
	if t == nil {
		return nil
	}
	layers, err := in.prepareForTools()
	if err != nil {
		return err
	}
	var gone []string
	host, ids := in.host(), runtime.IDMaps{}
	defer ids.Close()
	for _, share := range t.Shares {
		path := string(share.Path)
		err := host.MountTool(ctx, path, append(tools.CredentialFiles(), api.Convert[string](share.Hide)...), layers, ids)
		switch {
		case err == nil:
			layout.MountPoints = append(layout.MountPoints, path)
			layout.Tools.Dirs = append(layout.Tools.Dirs, filepath.Dir(path))
		case !errors.Is(err, workspace.ErrToolUnavailable):
			return fmt.Errorf("--tools: %w", err)
		case errors.Is(err, fs.ErrNotExist):
			gone = append(gone, path)
		default:
			in.Notice(audit.Printable(err.Error()))
		}
	}
	if len(gone) > 0 {
		in.Notice(fmt.Sprintf("some of your tools are gone from the host, such as %s; "+
			"stop the sandbox and `sbxd open` it to get those that you have now", audit.Printable(gone[0])))
	}
	for _, link := range t.Links {
		layout.Tools.Links = append(layout.Tools.Links, rootfs.Link{Path: string(link.Path), Target: string(link.Target)})
	}
	for _, file := range t.Files {
		layout.Tools.Dirs = append(layout.Tools.Dirs, filepath.Dir(in.plan.User.Expand(file.Target)))
		if err := in.addFile(ctx, file, volumes, layout); err != nil {
			return fmt.Errorf("put %s into the sandbox: %w", file.Target, err)
		}
	}
	layout.Programs = slices.DeleteFunc(layout.Programs, in.isTool)
	return nil
}

// prepareForTools returns the directory for what the instance writes among the tools.
func (in *instance) prepareForTools() (layers string, err error) {
	if in.plan.Workspace != nil {
		return in.plan.Workspace.RootDir(), nil
	}
	s := in.plan.Spec
	in.reader, err = snapshot.Start(in.hostView, s.Caller, in.plan.User.Owner, cgroup.Of(s.ID))
	if err != nil {
		return "", err
	}
	return in.plan.Scratch, os.Mkdir(in.host().Scratch, 0o700)
}

// isTool reports whether the caller has the program on the PATH that the tools bring.
func (in *instance) isTool(program string) bool {
	return slices.ContainsFunc(in.tools().Path, func(dir api.Bytes) bool {
		return in.plan.Spec.Caller.Do(func() error {
			_, err := os.Stat(filepath.Join(string(dir), program))
			return err
		}) == nil
	})
}

// withTools adds the tools' variables to those of the root. An image's own keep their values.
func (in *instance) withTools(defaults, image []string) []string {
	t := in.tools()
	if t == nil {
		return slices.Concat(defaults, image)
	}
	var own, dirs []string
	for _, variable := range slices.Concat(defaults, image) {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			own = filepath.SplitList(path)
		}
	}
	all := slices.Concat(api.Convert[string](t.Path), own)
	if in.plan.System.Layers != nil { // an image was chosen for its programs
		all = slices.Concat(own, api.Convert[string](t.Path))
	}
	for _, dir := range all {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	path := strings.Join(dirs, ":") // a login shell restores it from SBXD_PATH
	return slices.Concat(defaults, api.Convert[string](t.Env), image, []string{"PATH=" + path, "SBXD_PATH=" + path})
}
