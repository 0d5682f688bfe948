package supervisor

import (
	"fmt"
	"path/filepath"

	"sbxd/internal/backend"
	"sbxd/internal/egress/sshagent"
	"sbxd/internal/sandbox/notes"
	"sbxd/internal/sys/cgroup"
)

// openSSHAgent checks the caller's agent before anything slow, and adds the variable that leads to it inside.
func (s *sandbox) openSSHAgent(plan *backend.Plan) (*sshagent.Proxy, error) {
	if !s.spec.SSHAgent {
		return nil, nil
	}
	agent := sshagent.New(sshagent.Config{
		Sandbox: s.spec.Name, Caller: s.spec.Caller, Cgroup: cgroup.Of(s.spec.ID), Notice: s.client.notice, Record: s.guard.Record,
	}, s.session.SSHAuthSock)
	switch err := agent.SetAgent(s.session.SSHAuthSock); {
	case err != nil && s.resumed: // which must not keep the user from the work in it
		s.client.notice(sshagent.Advice(s.spec.Name, err))
	case err != nil:
		return nil, fmt.Errorf("--ssh-agent: %w; start one with `eval $(ssh-agent); ssh-add`, "+
			"and under sudo add --preserve-env=SSH_AUTH_SOCK", err)
	}
	plan.Env = append(plan.Env, "SSH_AUTH_SOCK="+filepath.Join(notes.Inside, notes.SSHAgentSocket))
	return agent, nil
}

// serveSSHAgent is for the sandbox itself. A setup gets no agent.
func (w *workload) serveSSHAgent(agent *sshagent.Proxy) error {
	if agent == nil {
		return nil
	}
	if err := agent.Listen(filepath.Join(w.notes.Dir(), notes.SSHAgentSocket)); err != nil {
		return err
	}
	w.sshAgent, w.held = agent, append(w.held, agent)
	return nil
}

// renewSSHAgent switches to the agent of a new login.
func (s *sandbox) renewSSHAgent(socket string) error {
	var agent *sshagent.Proxy
	err := s.life.whileRunning(func(w *workload) error { agent = w.sshAgent; return nil })
	if agent == nil {
		return err
	}
	return agent.SetAgent(socket)
}
