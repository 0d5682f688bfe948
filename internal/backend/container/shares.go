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

	"sbxd/internal/files/gitfiles"
	"sbxd/internal/files/rootfs"
	"sbxd/internal/files/snapshot"
	"sbxd/internal/files/volume"
	"sbxd/internal/files/workspace"
	"sbxd/internal/policy"
	"sbxd/internal/sys/cgroup"
	"sbxd/runtime"
)

func (in *instance) writesToHost() bool {
	return in.plan.Workspace != nil && in.plan.Spec.WritesToHost()
}

// addShares mounts what policies and the caller put into the sandbox. It returns what that needs written into the root.
func (in *instance) addShares(ctx context.Context) (rootfs.Layout, error) {
	layout, volumes := rootfs.Layout{WorkDir: in.dir}, map[string]runtime.Tree{}
	provision, isSetup := in.plan.Spec.Provision, in.plan.Workspace == nil
	if !isSetup {
		for _, v := range provision.Volumes {
			target := in.plan.User.Expand(v.Target)
			tree, err := in.addVolume(v.Name, target)
			if err != nil {
				return layout, err
			}
			volumes[target], layout.MountPoints = tree, append(layout.MountPoints, target)
		}
		in.approveClaudeKey(ctx, volumes)
		if err := in.addMounts(ctx, &layout); err != nil {
			return layout, err
		}
	}
	if err := in.addTools(ctx, volumes, &layout); err != nil {
		return layout, err
	}
	for _, file := range provision.Files {
		if file.ReadOnly && isSetup {
			continue
		}
		if err := in.addFile(ctx, file, volumes, &layout); err != nil {
			return layout, fmt.Errorf("put %s into the sandbox: %w", file.Target, err)
		}
	}
	if !isSetup {
		in.trustInCodex(&layout)
	}
	return layout, nil
}

func (in *instance) addVolume(name, target string) (runtime.Tree, error) {
	tree, inUse, err := volume.OpenStore(in.Paths, in.plan.Spec.Caller.UID).Bind(in.root, name, in.plan.User.Owner)
	if err != nil {
		return tree, err
	}
	in.volumes = append(in.volumes, inUse)
	return tree, in.root.Share(tree, target, true)
}

func (in *instance) host() workspace.Host {
	who := in.plan.Spec.Caller
	secret, trusted := in.plan.Guard.KeyFiles()
	return workspace.Host{
		Root: in.root, Reader: in.reader, Caller: who, User: in.plan.User.Owner, Notice: in.Notice,
		Scratch: filepath.Join(in.plan.Scratch, "shares"), Baselines: filepath.Join(in.Paths.Cache(who.UID), "projects"),
		Own: in.Paths.Hidden(), Secret: secret, Trusted: trusted, DiskLimit: in.plan.DiskLimit,
	}
}

// openHostView comes before the root is made, so that the reader cannot reach the root's mounts.
func (in *instance) openHostView() (err error) {
	if in.plan.Workspace != nil || in.tools() != nil {
		in.hostView, err = snapshot.OpenHost()
	}
	return err
}

// closeReader is safe to call twice.
func (in *instance) closeReader() error {
	defer in.hostView.Close()
	if in.reader == nil {
		return nil
	}
	return in.reader.Close()
}

// addProject needs nothing of the root's layers.
func (in *instance) addProject(ctx context.Context) (err error) {
	if in.plan.Workspace == nil {
		return nil
	}
	s := in.plan.Spec
	in.reader, err = snapshot.Start(in.hostView, s.Caller, in.plan.User.Owner, cgroup.Of(s.ID))
	if err != nil {
		return err
	}
	host := in.host()
	project := workspace.Project{Policies: s.Project.Policies, Hidden: s.Project.Outputs, Git: s.Git}
	for _, v := range s.Provision.Volumes {
		project.Covered = append(project.Covered, in.plan.User.Expand(v.Target))
	}
	for _, m := range s.Mounts {
		project.Covered = append(project.Covered, m.Target)
	}
	if err := os.Mkdir(host.Scratch, 0o700); err != nil {
		return err
	}
	in.git, err = in.plan.Workspace.Mount(ctx, host, project)
	return err
}

func (in *instance) addMounts(ctx context.Context, layout *rootfs.Layout) error {
	project := in.plan.Spec.Project
	if project.Dir != "" {
		in.dir, layout.MountPoints = project.Dir, append(layout.MountPoints, project.Dir)
	}
	for _, m := range in.plan.Spec.Mounts {
		share := workspace.Share{
			Source: m.Source, Target: m.Target, Mode: m.Mode, Hide: project.Hide, Omit: project.Outputs, ReadOnly: project.Policies,
		}
		if err := in.plan.Workspace.MountShare(ctx, in.host(), share); err != nil {
			return err
		}
		layout.MountPoints = append(layout.MountPoints, m.Target)
	}
	in.addGit(layout)
	return nil
}

func (in *instance) addGit(layout *rootfs.Layout) {
	layout.MountPoints = append(layout.MountPoints, in.git.MountPoints...)
	for path, text := range in.git.Files {
		if path == snapshot.GitConfigFile {
			text += gitfiles.Includes(in.plan.Spec.Provision.GitIncludes())
		}
		layout.Files = append(layout.Files, rootfs.File{Path: path, Data: []byte(text), Mode: 0o644})
	}
	for _, filter := range in.git.Filters {
		layout.Programs = append(layout.Programs, filter.Program)
	}
	for _, variable := range slices.Concat(in.plan.System.Env, in.plan.Env) {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			layout.ProgramPath = path
		}
	}
}

func (in *instance) explainMissingFilters() {
	for _, filter := range in.git.Filters {
		if slices.Contains(in.survey.Missing, filter.Program) {
			in.Notice(fmt.Sprintf("git's filter %q needs %q, which is not inside, so git cannot convert its files; "+
				"install it there, or add it with --mount", filter.Name, filter.Program))
		}
	}
}

func (in *instance) addFile(ctx context.Context, file policy.Content, volumes map[string]runtime.Tree, layout *rootfs.Layout) error {
	target, mode := in.plan.User.Expand(file.Target), fs.FileMode(0o644)
	if file.Executable {
		mode = 0o755
	}
	for dir, tree := range volumes {
		if inside, ok := strings.CutPrefix(target, dir+"/"); ok {
			return errors.Join(in.makeMountPoint(ctx, tree, inside), in.root.ShareData(target, file.Data, mode))
		}
	}
	if project := in.plan.Spec.Project.Dir; project != "" && strings.HasPrefix(target, project+"/") {
		return errors.New("it would be inside the project; choose a place outside it")
	}
	if file.ReadOnly {
		layout.MountPoints = append(layout.MountPoints, target)
		return in.root.ShareData(target, file.Data, mode)
	}
	layout.Files = append(layout.Files, rootfs.File{Path: target, Data: file.Data, Mode: mode})
	return nil
}

// makeMountPoint leaves a file in a volume that is harmless in a later run, when nothing covers it.
func (in *instance) makeMountPoint(ctx context.Context, volume runtime.Tree, file string) error {
	if filepath.Ext(file) != ".json" || filepath.Dir(file) != "." {
		return nil // libcontainer makes an empty one
	}
	return in.files.Seed(ctx, volume, file, []byte("{}\n"), in.plan.User.Owner)
}
