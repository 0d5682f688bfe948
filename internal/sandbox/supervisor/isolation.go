package supervisor

import (
	"sbxd/internal/api"
	"sbxd/internal/backend/container"
	"sbxd/internal/backend/vm"
	"sbxd/internal/policy"
)

// chooseBackend comes before anything slow. A sandbox that cannot have its VM does not start.
func (s *sandbox) chooseBackend() error {
	b := container.Backend{Paths: s.paths, Notice: s.client.notice, PinDir: s.pinDir, Preloaded: s.preloaded}
	if s.spec.Isolation == policy.VM {
		host, err := vm.FindHost(s.admin.VM)
		if err != nil {
			return err
		}
		if err := host.CheckMemory(s.spec.Limits.Memory); err != nil {
			return err
		}
		if b.Boot = host.Boot; host.Emulate {
			s.client.notice(api.EmulationWarning)
		}
	} else if s.spec.Docker {
		s.client.notice("--docker without a VM implies --nested, which exposes more of the host's kernel; --isolation vm is stronger")
	}
	s.backend = b
	return nil
}
