package spec

import (
	"cmp"
	"errors"
	"slices"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/policy/config"
)

// resolveIsolation gives a sandbox that asks for no isolation the administrator's least.
func (s *Spec) resolveIsolation(run *api.Run, admin config.Config) error {
	s.Isolation, s.Docker = cmp.Or(run.Isolation, admin.Isolation, policy.Container), run.Docker
	if s.Isolation == policy.VM { // whose kernel is its own to expose
		return nil
	}
	s.Nested = run.Nested || run.Docker
	flag := "--nested"
	if run.Docker {
		flag = "--docker"
	}
	switch {
	case admin.Isolation == policy.VM:
		return api.Errorf(api.OverLimit, "the administrator allows only VMs, and --isolation or a policy's "+
			"run.isolation asks for a container; use --isolation vm, which overrides the policy")
	case s.Nested && admin.NoNesting:
		return api.Errorf(api.OverLimit, "the administrator forbids %s in a container; add --isolation vm", flag)
	case s.Nested && s.WritesToHost():
		return errors.New(flag + " in a container cannot have an rw workspace or mount, where it could leave a setuid program of yours; " +
			"use cow, or add --isolation vm")
	}
	return nil
}

// WritesToHost reports whether the sandbox changes a directory of the host's in place.
func (s *Spec) WritesToHost() bool {
	return s.Project.Mode == api.ReadWrite || slices.ContainsFunc(s.Mounts, func(m Mount) bool { return m.Mode == api.ReadWrite })
}
