package networkworker

import (
	"errors"
	"runtime/debug"
	"time"

	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/worker"
)

// IdleTime is how long a worker stays without work. It takes a third of an idle sandbox's memory, and the next packet starts another.
const IdleTime = 30 * time.Second

// stopIfIdle loses no connection and no question.
func (s *server) stopIfIdle() (bool, error) {
	if !s.relay.StopIfIdle() {
		return false, nil
	}
	return true, errors.Join(s.dns.Drain(), s.stop())
}

func (m *Manager) noteUse() { m.lastUse.Store(new(time.Now())) }

// endWhenIdle returns when the worker has ended.
func (m *Manager) endWhenIdle(p *worker.Process, ended <-chan struct{}) {
	for m.noteUse(); ; {
		select {
		case <-ended:
			return
		case <-time.After(IdleTime - time.Since(*m.lastUse.Load())):
		}
		m.mu.Lock()
		if time.Since(*m.lastUse.Load()) < IdleTime {
			m.mu.Unlock()
			continue
		}
		if m.current.Load() == p && !m.isStopping() {
			if idle, _ := callOrKill(p, stopIfIdleCall, rpc.None{}); idle { // the ledger reports a worker that failed
				m.current.Store(nil)
				m.replaced.Store(true)
				p.Kill()
				go debug.FreeOSMemory()
			}
		}
		m.mu.Unlock()
		m.noteUse()
	}
}
