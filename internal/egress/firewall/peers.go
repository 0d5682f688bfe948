package firewall

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go4.org/netipx"

	"sbxd/bpf"
	"sbxd/dnsguard"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy"
	"sbxd/nft"
)

// An answer carries data out, so an adopted namespace is closed to its neighbours too, unless the policy names them.

const notAdmitted policy.Reason = "it may not connect in"

// localSuffixes end the names that engines give to containers, beside those without a dot.
var localSuffixes = []string{".local", ".internal", ".podman", ".svc"}

// privateRanges are where a rule for an address can name a peer, beside the namespace's own networks.
var privateRanges = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("172.16.0.0/12"), netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("fc00::/7"),
}

// PrivateRanges returns the ranges from which engines and clusters take their addresses.
func PrivateRanges() []netip.Prefix { return slices.Clone(privateRanges) }

// near returns the addresses at which a peer can be.
func (a *adopted) near() *netipx.IPSet {
	var near netipx.IPSetBuilder
	for _, prefix := range slices.Concat(privateRanges, a.subnets) {
		near.AddPrefix(prefix)
	}
	return setOf(&near)
}

// unnamedPeers returns the part of the namespace's own networks that no address rule is about. One that is wider than
// any private range, such as 0.0.0.0/0, is about the internet. The caller holds f.mu.
func (f *Firewall) unnamedPeers() []netip.Prefix {
	a := f.adopted
	var ruled, unnamed netipx.IPSetBuilder
	local := a.near()
	for _, rule := range f.policy.Rules().Allow {
		if rule.ByAddress() && local.ContainsPrefix(rule.Prefix()) {
			ruled.AddPrefix(rule.Prefix())
		}
	}
	a.ruled = setOf(&ruled)
	unnamed.AddSet(a.neighbours)
	unnamed.RemoveSet(a.ruled)
	return setOf(&unnamed).Prefixes()
}

// isUnnamedPeer follows unnamedPeers. The caller holds f.mu.
func (f *Firewall) isUnnamedPeer(addr netip.Addr) bool {
	return f.adopted != nil && f.adopted.neighbours.Contains(addr) && !f.adopted.ruled.Contains(addr)
}

// admit tells BPF who may connect in, and prepares the same for the next Install. The caller holds f.mu.
func (f *Firewall) admit(ranges []policy.Range) error {
	a := f.adopted
	var named, strangers netipx.IPSetBuilder
	for _, r := range ranges {
		if r.Open {
			named.AddPrefix(r.Prefix)
		}
	}
	named.Intersect(a.ruled)
	for name, addrs := range a.peers {
		for _, addr := range addrs {
			if f.openingsAt(name, nil, addr, false).verdict.Allow {
				named.Add(addr)
			}
		}
	}
	named.Intersect(a.near())
	for _, r := range ranges {
		if !r.Open && r.Port == 0 {
			named.RemovePrefix(r.Prefix)
		}
	}
	if a.Pod {
		addrs, err := f.link.hostAddrs()
		if err != nil {
			return err
		}
		for _, addr := range addrs {
			named.Add(addr)
		}
	}
	const most = 1000 // each is a rule that a new connection passes
	a.inside.Named = setOf(&named).Prefixes()
	a.inside.Named = a.inside.Named[:min(len(a.inside.Named), most)]
	for _, prefix := range a.inside.Named {
		a.admitted.AddPrefix(prefix)
	}
	if !a.Pod {
		strangers.AddSet(a.neighbours)
	}
	for _, prefix := range a.inside.Named {
		strangers.RemovePrefix(prefix)
	}
	a.inside.Strangers, a.inside.Published = setOf(&strangers).Prefixes(), nil
	for _, port := range a.Published {
		a.inside.Published = append(a.inside.Published, nft.Port{Number: port.Number, Protocol: uint8(port.Protocol)})
	}
	return a.programs.Admit(bpf.Admission{Named: a.inside.Named, Strangers: a.inside.Strangers, Published: a.Published})
}

// cutCallers ends the connections that came in from those who are no longer admitted. It follows only a change of
// policy, so that a lookup that fails for a moment cuts nobody. The caller holds f.mu.
func (f *Firewall) cutCallers() error {
	a := f.adopted
	var revoked netipx.IPSetBuilder
	revoked.AddSet(setOf(&a.admitted))
	for _, prefix := range a.inside.Named {
		revoked.RemovePrefix(prefix)
	}
	return a.programs.Revoke(setOf(&revoked).Prefixes())
}

func setOf(b *netipx.IPSetBuilder) *netipx.IPSet {
	set, _ := b.IPSet() // every prefix is valid
	return set
}

// peerNames lists the allowed names that may be other containers'.
func peerNames(p *policy.Policy) (names []policy.Name) {
	const most = 64
	for _, rule := range p.Rules().Allow {
		name, exact := rule.Name()
		local := !strings.Contains(string(name), ".") || slices.ContainsFunc(localSuffixes, func(s string) bool { return strings.HasSuffix(string(name), s) })
		if exact && !rule.ByAddress() && local && name != policy.HostService && !slices.Contains(names, name) && len(names) < most {
			names = append(names, name)
		}
	}
	return names
}

// findPeers looks up where the peers are now. Containers come and go, and get each other's addresses.
func (f *Firewall) findPeers() error {
	peers := map[policy.Name][]netip.Addr{}
	if names := peerNames(f.Policy()); names != nil {
		for _, found := range f.config.Resolve(names) {
			if l := f.newLookup(found); l.verdict.Allow && len(l.Addrs) > 0 {
				peers[l.name] = append(peers[l.name], l.Addrs...)
			}
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	a := f.adopted
	same := len(peers) == len(a.peers)
	for name, addrs := range peers {
		slices.SortFunc(addrs, netip.Addr.Compare)
		same = same && slices.Equal(addrs, a.peers[name])
	}
	if a.peers, a.resolved = peers, time.Now(); same {
		return nil
	}
	return f.installRanges()
}

// judgeCallers looks for the peers when one of them may have been refused. It sends again, and is then admitted.
func (f *Firewall) judgeCallers(ctx context.Context, report func(error)) {
	const pause = 500 * time.Millisecond
	for a := f.adopted; ; {
		select {
		case <-ctx.Done():
			return
		case conn := <-a.refused:
			f.mu.Lock()
			stale := conn.First.After(a.resolved.Add(pause))
			f.mu.Unlock()
			if stale {
				report(f.findPeers())
			}
			f.recordCaller(conn)
		}
	}
}

func (f *Firewall) recordCaller(conn bpf.Conn) {
	f.mu.Lock()
	admitted := slices.ContainsFunc(f.adopted.inside.Named, func(p netip.Prefix) bool { return p.Contains(conn.Remote.Addr()) })
	f.mu.Unlock()
	if !admitted {
		f.config.Record(kernelRecord(conn, relay.Route{Verdict: policy.Verdict{Reason: notAdmitted}}))
	}
}

// sweepAdopted is an adopted namespace's part of a sweep.
func (f *Firewall) sweepAdopted(now time.Time) error {
	f.mu.Lock()
	hasPeers := len(f.adopted.peers) > 0
	f.mu.Unlock()
	err := errors.Join(f.FollowLinks(), f.adopted.programs.ForgetCallers(now.Add(-longestPause)))
	if hasPeers {
		err = errors.Join(err, f.findPeers())
	}
	return err
}

// grantHostsFile grants the allowed names in the container's hosts file, which its programs never look up.
func (f *Firewall) grantHostsFile() (err error) {
	const most = 256
	found := map[string][]netip.Addr{}
	for name, addrs := range f.adopted.Files().HostNames() {
		if addrs = slices.DeleteFunc(addrs, func(a netip.Addr) bool { return !a.IsGlobalUnicast() }); len(addrs) > 0 && len(found) < most {
			found[name] = addrs
		}
	}
	for name, addrs := range found {
		_, failure := f.newLookup(Resolution{Type: dnsguard.A, Names: []string{name}, Addrs: addrs}).grant()
		err = errors.Join(err, failure)
	}
	return err
}
