package supervisor

import (
	"os"
	"slices"

	"sbxd/internal/api"
	"sbxd/internal/backend"
	"sbxd/internal/files/cache"
	"sbxd/internal/files/image"
	"sbxd/internal/policy"
	"sbxd/internal/sys/cgroup"
)

// openSystem finds what the root is made from. A sandbox that starts again gets what it had, whatever has become of the
// image's tag, the kits or the host's packages.
func (s *sandbox) openSystem() (err error) {
	switch {
	case s.hasPinnedSystem():
		s.system = *s.workspace.System
	case s.spec.Image == nil:
		err = s.openHostSystem()
	default:
		err = s.openImage()
	}
	if err != nil {
		return err
	}
	s.followUpgrades()
	for _, setup := range s.spec.Provision.Setups {
		if digest := setupDigest(setup); !slices.Contains(s.system.Installed, digest) {
			s.system.Installed = append(slices.Clip(s.system.Installed), digest)
		}
	}
	return nil
}

// hasPinnedSystem reports whether the workspace names a system, and all of that is still there.
func (s *sandbox) hasPinnedSystem() bool {
	if s.workspace == nil || s.workspace.System == nil {
		return false
	}
	for _, entry := range s.workspace.System.Entries() {
		if _, err := os.Stat(entry); err != nil {
			s.client.notice("the system that this sandbox was made on has gone from sbxd's cache, so it gets a new one; " +
				"if what you installed in it no longer works, install that again")
			s.workspace.System = nil
			return false
		}
	}
	return true
}

// missingSetups returns the setups that the system lacks. For a sandbox that starts again, those are the new and the
// changed ones, whose layers go on top of those that it has.
func (s *sandbox) missingSetups() []policy.Setup {
	return slices.DeleteFunc(slices.Clone(s.spec.Provision.Setups), func(setup policy.Setup) bool {
		return s.workspace != nil && s.workspace.System != nil && slices.Contains(s.workspace.System.Installed, setupDigest(setup))
	})
}

func setupDigest(setup policy.Setup) string { return cache.Key(setup.Run...) }

// openImage keeps the image in the cache for as long as the supervisor runs.
func (s *sandbox) openImage() error {
	store := image.Store{
		Dir: s.paths.Cache(s.spec.Caller.UID), Caller: s.spec.Caller, Hidden: s.paths.Hidden(),
		Cgroup: cgroup.Of(s.spec.ID), FetchMemory: s.admin.Limits.Memory,
		Progress: s.client.progress, Notice: s.client.notice,
	}
	wanted := *s.spec.Image
	wanted.Env = api.Convert[api.Bytes](s.session.ImageEnv)
	var opened *image.Image
	err := s.steps.Do("image", func() (err error) { opened, err = store.Open(s.stopping, wanted); return err },
		func() error { return opened.Close() })
	if err != nil {
		return err
	}
	s.system = backend.System{ID: opened.ID, Layers: opened.Layers, Env: opened.Env, Entrypoint: opened.Command, Dir: opened.Dir}
	return nil
}
