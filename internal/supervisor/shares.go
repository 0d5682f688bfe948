package supervisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/caller"
	"sbxd/internal/policy"
	"sbxd/internal/volume"
	"sbxd/internal/workspace"
	"sbxd/runtime"
)

const gitConfig = "/etc/gitconfig"

func (b *box) writesToHost() bool {
	run := b.s.Run
	return b.main && (run.Workspace == api.ReadWrite || slices.ContainsFunc(run.Mounts, func(m api.Mount) bool { return m.Mode == api.ReadWrite }))
}

// addShares gives the box what policies and the caller put into it.
func (b *box) addShares() error {
	s := b.s
	volumes := map[string]runtime.Tree{}
	if b.main {
		for _, v := range s.Run.Volumes {
			if err := b.addVolume(v, volumes); err != nil {
				return err
			}
		}
		if err := b.addMounts(); err != nil {
			return err
		}
	}
	for _, file := range s.Run.Files {
		if file.ReadOnly && !b.main {
			continue
		}
		if err := b.addFile(file, volumes); err != nil {
			return fmt.Errorf("put %s into the sandbox: %w", file.Target, err)
		}
	}
	return nil
}

func (b *box) addVolume(v policy.Volume, volumes map[string]runtime.Tree) error {
	target := b.user.expand(v.Target)
	tree, inUse, err := volume.OpenStore(b.s.Paths, b.s.Caller.UID).Bind(b.root, v.Name, b.user.Owner)
	if err != nil {
		return err
	}
	volumes[target], b.held = tree, append(b.held, inUse)
	return errors.Join(b.makeParents(target), b.root.Share(volumes[target], target, true))
}

func (b *box) host() workspace.Host {
	s := b.s
	return workspace.Host{
		Root: b.root, Caller: s.Caller, User: b.user.Owner, Scratch: s.scratch("shares"), Baselines: string(s.cache("projects")),
		Own: s.Paths.Hidden(), Secret: s.keys.Files, Trusted: s.keys.Trusted, Notice: s.client.notice,
	}
}

// addProject needs nothing of the root's layers.
func (b *box) addProject() (err error) {
	run := b.s.Run
	if !b.main {
		return nil
	}
	project := workspace.Project{Policies: api.Convert[string](run.Policies), Hidden: api.Convert[string](run.Outputs)}
	for _, v := range run.Volumes {
		project.Covered = append(project.Covered, b.user.expand(v.Target))
	}
	for _, m := range run.Mounts {
		project.Covered = append(project.Covered, b.user.expand(string(m.Target)))
	}
	b.gitUser, err = b.s.workspace.Mount(b.host(), project)
	return err
}

func (b *box) addMounts() error {
	run := b.s.Run
	if dir := string(b.s.workspace.Project); dir != "" {
		if err := b.makeParents(dir); err != nil {
			return err
		}
		b.dir = dir
	}
	for _, m := range run.Mounts {
		share := workspace.Share{
			Source: string(m.Source), Target: b.user.expand(string(m.Target)), Mode: m.Mode,
			Hide: run.Hide, Omit: api.Convert[string](run.Outputs), ReadOnly: api.Convert[string](run.Policies),
		}
		if err := errors.Join(b.makeParents(share.Target), b.host().Mount(share)); err != nil {
			return err
		}
	}
	return b.root.WriteFile(gitConfig, []byte(b.gitUser.Config()), 0o644, runtime.Owner{})
}

func (b *box) addFile(file policy.Content, volumes map[string]runtime.Tree) error {
	target, mode := b.user.expand(file.Target), fs.FileMode(0o644)
	if file.Executable {
		mode = 0o755
	}
	for dir, tree := range volumes {
		if inside, ok := strings.CutPrefix(target, dir+"/"); ok {
			return errors.Join(makeMountPoint(tree, inside, b.user.Owner), b.root.ShareData(target, file.Data, mode))
		}
	}
	if project := string(b.s.Run.Dir); b.s.Run.Workspace != api.NoWorkspace && strings.HasPrefix(target, project+"/") {
		return errors.New("it would be inside the project; choose a place outside it")
	}
	if err := b.makeParents(target); err != nil {
		return err
	}
	if file.ReadOnly {
		return b.root.ShareData(target, file.Data, mode)
	}
	return b.root.WriteFile(target, file.Data, mode, b.user.ownerOf(target))
}

// makeMountPoint leaves a file in a volume that is harmless in a later run, when nothing covers it.
func makeMountPoint(volume runtime.Tree, file string, user runtime.Owner) error {
	root, err := os.OpenRoot(volume.Path())
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := root.Lstat(file); err == nil || filepath.Ext(file) != ".json" || filepath.Dir(file) != "." {
		return nil // libcontainer makes an empty one
	}
	// Under a mapping, only the ids that are mapped can make a file.
	owner := caller.Caller{UID: user.OnHost().UID, GID: user.OnHost().GID}
	return owner.Do(func() error {
		f, err := root.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		if err != nil {
			return err
		}
		_, err = f.WriteString("{}\n")
		return errors.Join(err, f.Close())
	})
}
