package firewall

import (
	"context"
	"net"
	"net/netip"
	"time"

	"sbxd/bpf"
	"sbxd/dnsguard"
	"sbxd/internal/audit"
	"sbxd/internal/policy"
)

// admission is what a name may open at one address.
type admission struct {
	openings []policy.Opening
	verdict  policy.Verdict
}

// follow returns what name may open, given the aliases that it leads through.
func follow(p *policy.Policy, name policy.Name, aliases []policy.Name) admission {
	openings, verdict := p.Openings(name)
	for _, alias := range aliases {
		if verdict.Allow {
			openings, verdict = p.Alias(openings, alias)
		}
	}
	return admission{openings, verdict}
}

// admit returns what name may open at addr. local says that it is the host's or ours. The caller holds f.mu.
func (f *Firewall) admit(name policy.Name, aliases []policy.Name, addr netip.Addr, local bool) admission {
	all := follow(f.policy, name, aliases)
	if !all.verdict.Allow || name == policy.HostService {
		return all
	}
	var a admission
	for _, o := range all.openings {
		v := f.policy.Admit(name, o, addr, local)
		if v.Allow {
			a.openings = append(a.openings, o)
		}
		if !a.verdict.Allow && (v.Allow || a.verdict.Reason == "") {
			a.verdict = v
		}
	}
	return a
}

// lookup is the resolution of one name, from the question to the grants.
type lookup struct {
	f       *Firewall
	kind    dnsguard.Type
	asked   bool
	name    policy.Name
	aliases []policy.Name
	verdict policy.Verdict

	proxied    bool // the upstream proxy may resolve the name if the host cannot
	unresolved bool // and the host cannot
}

// Patience implements dnsguard.Asker. Behind a proxy, the host's resolver may never answer for an outside name.
func (l *lookup) Patience() time.Duration {
	if l.proxied {
		return time.Second
	}
	return 0
}

// MayAsk implements dnsguard.Asker.
func (l *lookup) MayAsk(text string) bool {
	name, ok := policy.WireName(text)
	if !ok {
		l.verdict = policy.Verdict{Reason: policy.InvalidName}
		return false
	}
	if l.asked {
		l.aliases = append(l.aliases, name)
	} else {
		l.asked, l.name = true, name
		l.proxied = (l.kind == dnsguard.A || l.kind == dnsguard.AAAA) && name != policy.HostService && l.f.proxy.Serves(string(name), 0)
		l.unresolved = l.proxied && l.f.standIns.isUnresolved(name)
	}
	l.verdict = follow(l.f.Policy(), l.name, l.aliases).verdict
	return l.verdict.Allow && l.name != policy.HostService && !l.unresolved
}

// leaveToProxy returns a stand-in for a name that the host could not resolve.
func (l *lookup) leaveToProxy() []netip.Addr {
	p, failedNow := l.f.Policy(), !l.unresolved
	l.unresolved = true
	for _, o := range follow(p, l.name, l.aliases).openings {
		if l.verdict = p.AdmitUnresolved(l.name, o); l.verdict.Allow {
			break
		}
	}
	if !l.verdict.Allow || l.kind != dnsguard.A {
		return nil
	}
	return []netip.Addr{l.f.standIns.assign(l.name, failedNow)}
}

// admitsIPv6 judges the name's IPv6 addresses, which the proxy would use. It is true also if there are none.
func (l *lookup) admitsIPv6() bool {
	f, other := l.f, &lookup{f: l.f, kind: dnsguard.AAAA}
	answer := f.resolver.Resolve(context.Background(), string(l.name), dnsguard.AAAA, other)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, addr := range answer.Addrs {
		local, _ := f.link.locate(addr)
		if l.verdict = f.admit(l.name, other.aliases, addr, local || f.isReserved(addr)).verdict; !l.verdict.Allow {
			return false
		}
	}
	return true
}

// grant grants the answer's addresses, and returns those that the client may be given.
func (l *lookup) grant(answer dnsguard.Answer) (granted []netip.Addr, err error) {
	if !l.verdict.Allow {
		return nil, nil
	}
	if l.proxied && len(answer.Addrs) == 0 {
		// An empty answer may be for a name that the host knows, with addresses of the other family.
		if empty := answer.Err == nil && !answer.Missing && !answer.Stopped; empty && (l.kind == dnsguard.AAAA || !l.admitsIPv6()) {
			return nil, nil
		}
		return l.leaveToProxy(), nil
	}
	if l.name == policy.HostService {
		answer.Addrs = []netip.Addr{hostLoopback}
	}
	f := l.f
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	for _, addr := range answer.Addrs {
		local, routed := f.link.locate(addr)
		if addr.Is6() && (!routed || len(f.link.addrs) < 2) || !routed && !l.proxied && addr != hostLoopback {
			continue // the client would try it first, and lose time
		}
		a := f.admit(l.name, l.aliases, addr, local || f.isReserved(addr))
		if a.verdict.Allow {
			f.grants.renew(l.name, addr, l.aliases, a.openings, now)
			granted = append(granted, addr)
		}
		if a.verdict.Allow || granted == nil {
			l.verdict = a.verdict
		}
	}
	if f.grants.crowded() {
		if _, err := f.expireGrants(now); err != nil {
			return nil, err
		}
	}
	return granted, f.grants.commit(f.policy)
}

// judge decides the sandbox's DNS questions.
type judge struct{ f *Firewall }

type question struct {
	lookup
	dnsguard.Question
	process audit.Process
}

// Open implements dnsguard.Judge.
func (j judge) Open(q dnsguard.Question) dnsguard.Case {
	owner, _ := j.f.owner(q.Client, q.Server) // later questions on a TCP connection have none
	return &question{lookup{f: j.f, kind: q.Type}, q, audit.Process(owner.Process)}
}

func (f *Firewall) owner(client, server net.Addr) (bpf.Owner, bool) {
	if udp, ok := client.(*net.UDPAddr); ok {
		return f.datapath.Owner(bpf.UDP, udp.AddrPort(), server.(*net.UDPAddr).AddrPort())
	}
	return f.datapath.Owner(bpf.TCP, client.(*net.TCPAddr).AddrPort(), server.(*net.TCPAddr).AddrPort())
}

// Rule implements dnsguard.Case.
func (q *question) Rule(answer dnsguard.Answer) dnsguard.Ruling {
	addrs, err := q.grant(answer)
	if q.unresolved {
		answer = dnsguard.Answer{Stopped: true}
	}
	if err == nil {
		err = answer.Err
	}
	record := audit.Record{Kind: audit.DNS, Name: q.Name, Type: q.Type.String(), Addrs: addrs, Process: q.process}.Judged(q.verdict)
	ruling := dnsguard.Ruling{Outcome: dnsguard.Pass, Addrs: addrs}
	switch {
	case err != nil:
		record.Error = err.Error()
		ruling = dnsguard.Ruling{Outcome: dnsguard.Fail, Why: record.Error}
	case answer.Missing:
		record.Error = "no such name"
	case q.verdict.Allow:
	case q.f.config.Explain && q.name != "" && q.Type.String() != "PTR":
		ruling = dnsguard.Ruling{Outcome: dnsguard.Replace, Addrs: []netip.Addr{q.standIn()}}
	case q.Type == dnsguard.AAAA && !answer.Stopped:
		// NXDOMAIN would speak for the name's IPv4 addresses too, and those may be fine.
		ruling.Outcome = dnsguard.Replace
	default:
		ruling = dnsguard.Ruling{Outcome: dnsguard.Refuse, Why: q.verdict.Why()}
	}
	q.f.config.Record(record)
	return ruling
}

func (q *question) standIn() netip.Addr {
	if q.f.config.Ask {
		return q.f.standIns.assign(q.name, false)
	}
	return q.f.standIns.common(q.process.PID, q.name)
}
