package firewall

import (
	"errors"
	"net/netip"
	"time"

	"sbxd/dnsguard"
	"sbxd/internal/audit"
	"sbxd/internal/egress/upstream"
	"sbxd/internal/policy"
)

// Resolution is what the network worker found out about a name. It carries no verdict: the firewall makes its own.
type Resolution struct {
	Type    dnsguard.Type
	Names   []string // the name, and then each alias, as far as the worker followed them
	Addrs   []netip.Addr
	Stopped bool   // the last of the names was not asked
	Missing bool   // the name does not exist
	Failure string // why the host's resolver gave no answer

	// These are for a host with an upstream proxy, which may know names that the host's resolver does not.
	FailedLately bool        // so the host's resolver was not asked again
	IPv6         *Resolution // of the same name, if it exists but has no IPv4 address
}

// Empty reports whether the name exists, and has no address of this type.
func (r Resolution) Empty() bool {
	return len(r.Addrs) == 0 && r.Failure == "" && !r.Missing && !r.Stopped
}

// ProxyMayResolve reports whether the upstream proxy is left to resolve a name if the host cannot.
func ProxyMayResolve(proxy *upstream.Proxy, name policy.Name, kind dnsguard.Type) bool {
	return (kind == dnsguard.A || kind == dnsguard.AAAA) && name != policy.HostService && proxy.Serves(string(name), 0)
}

// access is what a name may open at one address.
type access struct {
	openings []policy.Opening
	verdict  policy.Verdict
}

// openingsAt returns what name may open at addr. local says that it is the host's or ours. The caller holds f.mu.
func (f *Firewall) openingsAt(name policy.Name, aliases []policy.Name, addr netip.Addr, local bool) access {
	all, verdict := f.policy.Follow(name, aliases)
	if !verdict.Allow || name == policy.HostService {
		return access{all, verdict}
	}
	var a access
	for _, o := range all {
		v := f.policy.AtAddress(name, o, addr, local)
		if v.Allow {
			a.openings = append(a.openings, o)
		}
		if !a.verdict.Allow && (v.Allow || a.verdict.Reason == "") {
			a.verdict = v
		}
	}
	return a
}

// lookup is a Resolution on its way to grants.
type lookup struct {
	Resolution
	f          *Firewall
	name       policy.Name
	aliases    []policy.Name
	verdict    policy.Verdict
	unresolved bool // the name is left to the upstream proxy
}

// newLookup decides on the names.
func (f *Firewall) newLookup(r Resolution) *lookup {
	const most = 256 // the resolver stays within this
	l := &lookup{Resolution: r, f: f, verdict: policy.Verdict{Reason: policy.InvalidName}}
	if len(r.Names) == 0 || len(r.Names) > most || len(r.Addrs) > most {
		return l
	}
	for i, text := range r.Names {
		name, ok := policy.WireName(text)
		switch {
		case !ok:
			return l
		case i == 0:
			l.name = name
		default:
			l.aliases = append(l.aliases, name)
		}
	}
	_, l.verdict = f.Policy().Follow(l.name, l.aliases)
	return l
}

// leaveToProxy returns a synthetic address for a name that the host could not resolve.
func (l *lookup) leaveToProxy() []netip.Addr {
	p := l.f.Policy()
	l.unresolved = true
	openings, _ := p.Follow(l.name, l.aliases)
	for _, o := range openings {
		l.verdict = p.Unresolved(l.name, o)
		if l.verdict.Allow {
			break
		}
	}
	if !l.verdict.Allow || l.Type != dnsguard.A {
		return nil
	}
	return []netip.Addr{l.f.synthetic.assign(l.name)}
}

// allowsIPv6 decides on the name's IPv6 addresses, which the proxy would use. It is true also if there are none.
func (l *lookup) allowsIPv6() bool {
	if l.IPv6 == nil {
		return true
	}
	f, other := l.f, l.f.newLookup(*l.IPv6)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, addr := range other.Addrs {
		local, _ := f.link.locate(addr)
		l.verdict = f.openingsAt(l.name, other.aliases, addr, local || f.isReserved(addr)).verdict
		if !l.verdict.Allow {
			return false
		}
	}
	return true
}

var errRulesChanged = errors.New("the rules changed during the lookup; ask again")

// grant grants the addresses, and returns those that the client may be given.
func (l *lookup) grant() ([]netip.Addr, error) {
	if !l.verdict.Allow {
		return nil, nil
	}
	// A worker gets new rules a moment after the firewall. If it stopped at a name that is allowed by now, nothing
	// is known of that name. Leaving it to the proxy would skip the checks of its aliases and addresses.
	if l.Stopped && !l.FailedLately && l.name != policy.HostService {
		return nil, errRulesChanged
	}
	f, proxied := l.f, ProxyMayResolve(l.f.proxy, l.name, l.Type)
	if proxied && len(l.Addrs) == 0 {
		// An empty answer may be for a name that the host knows, with addresses of the other family.
		if l.Empty() && (l.Type == dnsguard.AAAA || !l.allowsIPv6()) {
			return nil, nil
		}
		return l.leaveToProxy(), nil
	}
	if l.name == policy.HostService {
		l.Addrs = []netip.Addr{HostLoopback}
	}
	f.granting.Lock()
	defer f.granting.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	granted := l.renewLeases(proxied)
	if f.grants.crowded() {
		f.mu.Unlock() // the relay may be waiting for a decision
		inUse := f.config.InUse()
		f.mu.Lock()
		if _, err := f.expireGrants(time.Now(), inUse); err != nil {
			return nil, err
		}
	}
	return granted, f.grants.commit(f.policy)
}

// renewLeases returns the addresses that got a lease. The caller holds f.mu, and commits.
func (l *lookup) renewLeases(proxied bool) (granted []netip.Addr) {
	f, now := l.f, time.Now()
	for _, addr := range l.Addrs {
		local, routed := f.link.locate(addr)
		if addr.Is6() && (!routed || !f.link.hasIPv6()) || !routed && !proxied && addr != HostLoopback {
			continue // the client would try it first, and lose time
		}
		a := f.openingsAt(l.name, l.aliases, addr, local || f.isReserved(addr))
		if a.verdict.Allow {
			f.grants.renew(l.name, addr, l.aliases, a.openings, now)
			granted = append(granted, addr)
		}
		if a.verdict.Allow || granted == nil {
			l.verdict = a.verdict
		}
	}
	return granted
}

// meansHost reports whether the name is another tool's for the host, and has no address of its own here.
func (l *lookup) meansHost() bool {
	if !policy.IsHostAlias(l.name) || l.Type != dnsguard.A && l.Type != dnsguard.AAAA {
		return false
	}
	if l.unresolved { // the proxy would look for it on its own machine
		_, verdict := l.f.Policy().Openings(policy.HostService)
		return verdict.Allow || !l.verdict.Allow
	}
	denied := l.verdict.Reason == policy.DeniedByRule || l.verdict.Reason == policy.DeniedByAdmin
	return l.Missing || l.Failure != "" || !l.verdict.Allow && !denied
}

// Lookup is a sandbox's DNS question, once it has been resolved.
type Lookup struct {
	Resolution
	Process audit.Process
}

// Reply is what the sandbox is to be told.
type Reply struct {
	dnsguard.Decision
	Unresolved bool // the name is left to the upstream proxy
}

// Answer writes the grants that a lookup gives, and puts it on record. They are in the kernel when it returns.
func (f *Firewall) Answer(question Lookup) Reply {
	l := f.newLookup(question.Resolution)
	if f.adopted != nil && !l.verdict.Allow && len(l.aliases) == 0 && f.guesses.isQuiet(l.name, f.adopted.Files(), f.Policy()) {
		return Reply{Decision: dnsguard.Decision{Outcome: dnsguard.Refuse}}
	}
	addrs, err := l.grant()
	if l.meansHost() {
		l = f.newLookup(Resolution{Type: l.Type, Names: []string{string(policy.HostService)}})
		addrs, err = l.grant()
	}
	if l.unresolved {
		l.Stopped, l.Missing, l.Failure = true, false, ""
	}
	if err == nil && l.Failure != "" {
		err = errors.New(l.Failure)
	}
	record := audit.Record{Kind: audit.DNS, Type: l.Type.String(), Addrs: addrs, Process: question.Process}.WithVerdict(l.verdict)
	if len(question.Names) > 0 {
		record.Name = question.Names[0]
	}
	decision := dnsguard.Decision{Outcome: dnsguard.Pass, Addrs: addrs}
	switch {
	case err != nil:
		record.Error = err.Error()
		decision = dnsguard.Decision{Outcome: dnsguard.Fail, Why: record.Error}
	case l.Missing:
		record.Error = "no such name"
	case l.verdict.Allow:
	case f.config.Explain && l.name != "" && l.Type.String() != "PTR":
		decision = dnsguard.Decision{Outcome: dnsguard.Replace, Addrs: []netip.Addr{f.addrForRefusal(l.name, question.Process.PID)}}
	case l.Type == dnsguard.AAAA && !l.Stopped:
		// NXDOMAIN would speak for the name's IPv4 addresses too, and those may be fine.
		decision.Outcome = dnsguard.Replace
	default:
		decision = dnsguard.Decision{Outcome: dnsguard.Refuse, Why: l.verdict.Why()}
	}
	f.config.Record(record)
	return Reply{decision, l.unresolved}
}

func (f *Firewall) addrForRefusal(name policy.Name, pid int) netip.Addr {
	if f.config.Ask {
		return f.synthetic.assign(name)
	}
	return f.synthetic.shared(pid, name)
}
