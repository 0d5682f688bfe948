package supervisor

import "sbxd/runtime"

// system is what a sandbox's root is made from: an image, or without layers, the host's installed system.
type system struct {
	id         string   // changes when its files do
	layers     []string // directories for an overlay, the top one first
	env        []string
	entrypoint []string // with its arguments; for an image without a shell
	dir        string   // for a sandbox without a project
	close      func() error
}

func (s *sandbox) openSystem() (err error) {
	if s.Run.Image == nil {
		s.system = &system{id: runtime.HostSystemID(), close: func() error { return nil }}
		return nil
	}
	s.system, err = s.openImage(s.stopping)
	return err
}

func (b *box) addSystem() error {
	if b.s.system.layers != nil {
		return b.root.AddImage(b.s.system.layers)
	}
	return b.root.AddHostSystem(b.s.Paths.HostRootCache(), b.s.Paths.Hidden())
}
