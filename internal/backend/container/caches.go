package container

import (
	"slices"

	"sbxd/internal/files/rootfs"
	"sbxd/internal/files/volume"
	"sbxd/internal/sys/subpath"
)

// addCaches mounts the project's caches. It comes after the other shares, and leaves out a cache that would cover one
// of them or a policy's file, or lie within one.
func (in *instance) addCaches(layout *rootfs.Layout) error {
	s := in.plan.Spec
	if in.plan.Workspace == nil || s.Project.Dir == "" {
		return nil
	}
	taken := in.root.Shares()
	for _, file := range layout.Files {
		taken = append(taken, file.Path)
	}
	for _, c := range s.Provision.Caches {
		target := in.plan.User.Expand(c.Target)
		if slices.ContainsFunc(taken, func(path string) bool { return subpath.Overlap(path, target) }) {
			continue
		}
		store, pin := volume.OpenStore(in.Paths, s.Caller.UID), in.plan.Workspace.CachePin(c.Name)
		tree, inUse, err := store.BindCache(in.root, s.Project.Dir, c, in.plan.User.Owner, pin)
		if err != nil {
			return err
		}
		in.volumes = append(in.volumes, inUse)
		if err := in.root.Share(tree, target, true); err != nil {
			return err
		}
		taken, layout.MountPoints = append(taken, target), append(layout.MountPoints, target)
	}
	return nil
}
