package service

import (
	"path/filepath"

	"sbxd/internal/api"
	"sbxd/internal/policy/config"
	"sbxd/internal/sandbox/supervisor"
)

// register gives the job its name and its directory for pins, if its user may have another sandbox.
func (s *service) register(job *supervisor.Job, limits config.Limits) (err error) {
	s.starting.Lock()
	defer s.starting.Unlock()
	uid := job.Spec.Caller.UID
	if limits.Sandboxes > 0 {
		running, _ := filepath.Glob(s.paths.NameLink(uid, "*")) // the pattern is valid
		if int64(len(running)) >= limits.Sandboxes {
			return api.Errorf(api.OverLimit,
				"the administrator's limit on your running sandboxes is %d; end one with `sbxd stop`", limits.Sandboxes)
		}
	}
	if job.PinDir == "" { // a guard tries again if its name is taken
		job.PinDir, err = s.makePinDir(job.Spec.ID)
		if err != nil {
			return err
		}
	}
	job.Spec.Name, err = s.claim(job)
	return err
}
