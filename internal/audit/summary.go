package audit

import (
	"cmp"
	"maps"
	"slices"
)

// Summary adds up records by host. The zero value is ready for use.
type Summary struct {
	Lost       uint64
	Cause      string // of the latest loss without a count
	Incomplete bool   // an unknown number of the last records is lost too

	hosts map[string]*Host
	open  map[uint64]bool
}

// Host is what passed between a sandbox and one name or address. Its texts are the workload's: see Printable.
type Host struct {
	Name              string
	Ports             []uint16
	Programs          []string
	Connections       uint64
	BytesOut, BytesIn uint64
	Rule              string // the latest that allowed something
	Refusal           Record // the latest
	LookupError       string // of the latest lookup of its addresses, unless one has been found since

	resolved       bool
	refused        uint64
	refusedLookups map[string]uint64 // by type
}

// Refusals counts attempts. One attempt may be refused as two lookups, a request and a connection, and counts once.
func (h *Host) Refusals() uint64 {
	return slices.Max(append(slices.Collect(maps.Values(h.refusedLookups)), h.refused))
}

// Add counts a record.
func (s *Summary) Add(r Record) {
	if r.SSH != nil {
		s.addSSH(r)
		return
	}
	if r.Kind == Lost {
		s.Lost, s.Incomplete = s.Lost+r.Count, s.Incomplete || r.Count == 0
		if r.Count == 0 {
			s.Cause = r.Reason
		}
	}
	if r.Kind == Lost || r.Kind == Policy || r.Verdict == Deny && !r.Refusal() && !s.open[r.Conn] {
		return
	}
	h, wasOpen := s.host(r), s.open[r.Conn]
	if r.Kind == Open || r.Kind == Connect && r.Verdict == Allow && !wasOpen {
		h.Connections++
	}
	switch r.Kind {
	case DNS:
		h.noteLookup(r)
	case Open:
		s.open[r.Conn] = true
	case Connect:
		delete(s.open, r.Conn)
		if wasOpen || r.Verdict == Allow {
			h.addTraffic(r)
		}
	}
	switch {
	case !r.Refusal():
		h.Rule = cmp.Or(r.Rule, h.Rule)
		return
	case r.Kind == DNS:
		h.refusedLookups[r.Type]++
	case r.Kind == Connect || wasOpen:
		h.refused++
	}
	h.Refusal = r
}

// AddOpen counts what a connection has carried so far, unless its end has been counted.
func (s *Summary) AddOpen(conn Record) {
	if s.open[conn.Conn] {
		s.host(conn).addTraffic(conn)
	}
}

// noteLookup lets no failure of a lookup for IPv6 outweigh an IPv4 address, which clients ask for at the same time.
func (h *Host) noteLookup(r Record) {
	switch {
	case r.Verdict != Allow:
	case len(r.Addrs) > 0:
		h.LookupError, h.resolved = "", true
	case r.Error != "" && (r.Type == "A" || r.Type == "AAAA" && !h.resolved):
		h.LookupError = r.Error
	}
}

func (h *Host) addTraffic(r Record) {
	h.BytesOut += r.Carried().BytesOut
	h.BytesIn += r.Carried().BytesIn
}

func (s *Summary) host(r Record) *Host {
	if s.hosts == nil {
		s.hosts, s.open = map[string]*Host{}, map[uint64]bool{}
	}
	name := r.host()
	h := s.hosts[name]
	if h == nil {
		h = &Host{Name: name, refusedLookups: map[string]uint64{}}
		s.hosts[name] = h
	}
	h.Ports, h.Programs = note(h.Ports, r.Port), note(h.Programs, r.Comm)
	return h
}

// note adds an item to a sorted set, unless it is zero.
func note[T cmp.Ordered](set []T, item T) []T {
	var zero T
	if i, found := slices.BinarySearch(set, item); !found && item != zero {
		return slices.Insert(set, i, item)
	}
	return set
}

// Hosts lists the busiest first.
func (s *Summary) Hosts() []*Host {
	return slices.SortedFunc(maps.Values(s.hosts), func(a, b *Host) int {
		return cmp.Or(cmp.Compare(b.BytesOut+b.BytesIn, a.BytesOut+a.BytesIn), cmp.Compare(b.Refusals(), a.Refusals()), cmp.Compare(a.Name, b.Name))
	})
}
