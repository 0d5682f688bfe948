package firewall

import (
	"net/netip"
	"sync"
	"time"

	"sbxd/internal/policy"
)

// A stand-in is an address at the relay, for a name whose real one we do not give: because it is refused, or because
// only the upstream proxy can resolve it. The relay judges the name anew when a client comes.

// ownStandIns are handed out one for each name, where a connection that carries no name may be let through.
var ownStandIns = netip.MustParsePrefix("198.19.128.0/18")

func isStandIn(addr netip.Addr) bool { return addr == standIn || ownStandIns.Contains(addr) }

// unresolvedFor is how long the host's resolver is spared a name that it could not resolve.
const unresolvedFor = 30 * time.Second

// standIns remembers which name each stand-in is for. When all are taken, the oldest is used again.
type standIns struct {
	mu        sync.Mutex
	last      netip.Addr
	names     map[netip.Addr]policy.Name
	own       map[policy.Name]ownStandIn
	byProcess map[int]policy.Name // the name for which each process last got the common stand-in
}

type ownStandIn struct {
	addr       netip.Addr
	unresolved time.Time
}

func newStandIns() *standIns {
	return &standIns{names: map[netip.Addr]policy.Name{}, own: map[policy.Name]ownStandIn{}, byProcess: map[int]policy.Name{}}
}

func (s *standIns) common(pid int, name policy.Name) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	const most = 1024
	if len(s.byProcess) >= most {
		clear(s.byProcess)
	}
	s.byProcess[pid] = name
	return standIn
}

// assign returns the name's own stand-in. unresolved notes that the host's resolver has just failed on it.
func (s *standIns) assign(name policy.Name, unresolved bool) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	own, known := s.own[name]
	if !known {
		if s.last = s.last.Next(); !ownStandIns.Contains(s.last) {
			s.last = ownStandIns.Addr().Next()
		}
		delete(s.own, s.names[s.last])
		own.addr, s.names[s.last] = s.last, name
	}
	if unresolved {
		own.unresolved = time.Now()
	}
	s.own[name] = own
	return own.addr
}

func (s *standIns) isUnresolved(name policy.Name) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.own[name].unresolved) < unresolvedFor
}

// name returns what addr stands in for, or "". For the common stand-in it is a guess, good for the record alone.
func (s *standIns) name(addr netip.Addr, pid int) policy.Name {
	s.mu.Lock()
	defer s.mu.Unlock()
	if addr == standIn && pid != 0 {
		return s.byProcess[pid]
	}
	return s.names[addr]
}
