package firewall

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"sbxd/bpf"
	"sbxd/dnsguard"
	"sbxd/internal/policy"
	"sbxd/nft"
)

const (
	// leaseTime outlasts every TTL that we hand out, because clients keep answers longer than they are told to.
	leaseTime = dnsguard.MaxTTL + time.Minute
	// maxOpenings keeps the grants within the kernel's maps. Past it, the least recently used make room.
	maxOpenings = 60_000
)

// lease says that a name resolved to an address, and what that opens.
type lease struct {
	name     policy.Name
	addr     netip.Addr
	aliases  []policy.Name
	openings []policy.Opening
	used     time.Time
}

// place is an address with leases.
type place struct {
	leases map[policy.Name]*lease
	latest *lease
}

// usage counts the openings at one endpoint, by what they need.
type usage struct {
	all, opaque, secure, plainHTTP, relayed int
}

// datapath and table are the two places where a grant is written.
type (
	datapath interface {
		SetLane(bpf.Endpoint, bpf.Lane) error
		AddName(bpf.Endpoint, string) error
		RemoveName(bpf.Endpoint, string) error
	}
	table interface {
		Update(map[nft.Grant]bool) error
	}
)

// grants derives what the kernel must hold from the leases. Changes reach the kernel in commit.
type grants struct {
	datapath datapath
	table    table
	forwards func(netip.Addr) bool // whether the kernel lane can reach it

	places   map[netip.Addr]*place
	usage    map[bpf.Endpoint]usage
	openings int
	// inTable holds the endpoints that nftables lets through. One that has moved to the relay stays, as true,
	// until the connections that began in the kernel lane have drained.
	inTable map[bpf.Endpoint]bool

	changedNames map[site]bool // true to add
	changedLanes map[bpf.Endpoint]bool
}

type site struct {
	endpoint bpf.Endpoint
	name     policy.Name
}

func newGrants(d datapath, t table, forwards func(netip.Addr) bool) *grants {
	return &grants{
		datapath: d, table: t, forwards: forwards, inTable: map[bpf.Endpoint]bool{},
		places: map[netip.Addr]*place{}, usage: map[bpf.Endpoint]usage{},
		changedNames: map[site]bool{}, changedLanes: map[bpf.Endpoint]bool{},
	}
}

func endpointOf(addr netip.Addr, s policy.Service) bpf.Endpoint {
	e := bpf.Endpoint{AddrPort: netip.AddrPortFrom(addr, s.Port), Protocol: bpf.TCP}
	if s.Scheme == policy.UDP {
		e.Protocol = bpf.UDP
	}
	return e
}

// opaqueService is what a connection to e speaks, for all that its address tells.
func opaqueService(e bpf.Endpoint) policy.Service {
	if e.Protocol == bpf.UDP {
		return policy.Service{Scheme: policy.UDP, Port: e.Port()}
	}
	return policy.Service{Scheme: policy.TCP, Port: e.Port()}
}

func (g *grants) find(name policy.Name, addr netip.Addr) *lease {
	if p := g.places[addr]; p != nil {
		return p.leases[name]
	}
	return nil
}

// findAt returns a lease on addr that is accepted, the latest if possible.
func (g *grants) findAt(addr netip.Addr, accept func(*lease) bool) *lease {
	p := g.places[addr]
	if p == nil {
		return nil
	}
	if p.latest != nil && accept(p.latest) {
		return p.latest
	}
	for _, l := range p.leases {
		if accept(l) {
			return l
		}
	}
	return nil
}

// latestAt returns the latest lease on addr, or another if that has ended, or nil.
func (g *grants) latestAt(addr netip.Addr) *lease {
	return g.findAt(addr, func(*lease) bool { return true })
}

// renew makes or prolongs a lease.
func (g *grants) renew(name policy.Name, addr netip.Addr, aliases []policy.Name, openings []policy.Opening, now time.Time) {
	p := g.places[addr]
	if p == nil {
		p = &place{leases: map[policy.Name]*lease{}}
		g.places[addr] = p
	}
	l := p.leases[name]
	if l == nil {
		l = &lease{name: name, addr: addr}
		p.leases[name] = l
	}
	l.aliases, l.used, p.latest = aliases, now, l
	g.reopen(l, openings)
}

func (g *grants) reopen(l *lease, openings []policy.Opening) {
	if slices.Equal(l.openings, openings) {
		return
	}
	g.count(l, -1)
	l.openings = openings
	g.count(l, +1)
}

func (g *grants) count(l *lease, by int) {
	for _, o := range l.openings {
		e := endpointOf(l.addr, o.Service)
		u := g.usage[e]
		u.all += by
		if o.Scheme == policy.TCP {
			u.opaque += by
		}
		if o.Scheme == policy.HTTPS {
			u.secure += by
		}
		if o.Scheme == policy.HTTP {
			u.plainHTTP += by
		}
		if o.Scheme == policy.HTTP || o.Inspect {
			u.relayed += by
		}
		if g.usage[e] = u; u.all == 0 {
			delete(g.usage, e)
		}
		// The gate must not know a name that is to be inspected: a connection opened earlier could still send its hello.
		if (o.Scheme == policy.HTTPS || o.Scheme == policy.TCP) && !o.Inspect {
			g.changedNames[site{e, l.name}] = by > 0
		}
		g.changedLanes[e] = true
		g.openings += by
	}
}

func (g *grants) leases() (all []*lease) {
	for _, p := range g.places {
		all = slices.AppendSeq(all, maps.Values(p.leases))
	}
	return all
}

// reevaluate gives every lease the openings that it has under a new policy.
func (g *grants) reevaluate(openings func(*lease) []policy.Opening) {
	for _, l := range g.leases() {
		g.reopen(l, openings(l))
	}
	g.repickLanes() // an address rule may have come or gone
}

// repickLanes has every endpoint's lane picked again.
func (g *grants) repickLanes() {
	for e := range g.usage {
		g.changedLanes[e] = true
	}
}

// drain closes, in nftables, the endpoints that have moved to the relay, unless one of the flows still needs them.
func (g *grants) drain(flows []bpf.Flow) {
	live := map[bpf.Endpoint]bool{}
	for _, flow := range flows {
		live[flow.Remote] = true
	}
	for e, draining := range g.inTable {
		if draining && !live[e] {
			delete(g.inTable, e)
			g.changedLanes[e] = true
		}
	}
}

// touch prolongs the lease that a connection uses: that of its name, or with no name, all on its address.
func (g *grants) touch(name string, addr netip.Addr, now time.Time) {
	if l := g.find(policy.Name(name), addr); l != nil {
		l.used = now
	} else if p := g.places[addr]; p != nil && name == "" {
		for _, l := range p.leases {
			l.used = now
		}
	}
}

func (g *grants) crowded() bool { return g.openings > maxOpenings }

// expire drops the leases that have run out, and then the oldest while there are too many.
// Those of live connections must just have been touched with now, which keeps them.
func (g *grants) expire(now time.Time) {
	all := g.leases()
	room := g.openings
	if g.crowded() {
		room = maxOpenings * 9 / 10
		slices.SortFunc(all, func(a, b *lease) int { return a.used.Compare(b.used) })
	}
	for _, l := range all {
		if age := now.Sub(l.used); age <= leaseTime && (g.openings <= room || age <= 0) {
			continue
		}
		g.reopen(l, nil)
		p := g.places[l.addr]
		if delete(p.leases, l.name); len(p.leases) == 0 {
			delete(g.places, l.addr)
		} else if p.latest == l {
			p.latest = nil
		}
	}
}

// lane picks the one lane that can serve every opening at e.
func (g *grants) lane(p *policy.Policy, e bpf.Endpoint) bpf.Lane {
	u := g.usage[e]
	forwarded := g.forwards(e.Addr())
	switch {
	case u.all == 0 || e.Protocol == bpf.UDP && !forwarded:
		return bpf.Closed
	case u.relayed > 0 || !forwarded:
		return bpf.Relay
	case e.Protocol == bpf.UDP || p.Address(e.Addr(), opaqueService(e), false).Allow:
		return bpf.Any
	case u.opaque > 0:
		return bpf.Opaque
	}
	return bpf.TLS
}

// commit writes the changes to both filters. What fails stays pending, for the next commit.
func (g *grants) commit(p *policy.Policy) error {
	if len(g.changedLanes) == 0 {
		return nil
	}
	var err error
	for s, add := range g.changedNames {
		if !add {
			err = errors.Join(err, g.datapath.RemoveName(s.endpoint, string(s.name)))
		}
	}
	changes := map[nft.Grant]bool{}
	for e := range g.changedLanes {
		lane := g.lane(p, e)
		_, inTable := g.inTable[e]
		if inTable = lane.InKernel() || inTable && lane == bpf.Relay; inTable {
			g.inTable[e] = lane == bpf.Relay
		} else {
			delete(g.inTable, e)
		}
		changes[nft.Grant{To: e.AddrPort, Protocol: uint8(e.Protocol)}] = inTable
		if lane == bpf.Closed {
			err = errors.Join(err, g.datapath.SetLane(e, lane))
		}
	}
	// The hooks open last, so that no connection starts while nftables would still drop it.
	err = errors.Join(err, g.table.Update(changes))
	for s, add := range g.changedNames {
		if add {
			err = errors.Join(err, g.datapath.AddName(s.endpoint, string(s.name)))
		}
	}
	for e := range g.changedLanes {
		if lane := g.lane(p, e); lane != bpf.Closed {
			err = errors.Join(err, g.datapath.SetLane(e, lane))
		}
	}
	if err == nil {
		g.changedNames, g.changedLanes = map[site]bool{}, map[bpf.Endpoint]bool{}
	}
	return err
}
