package firewall

import (
	"sbxd/internal/audit"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy"
	"sbxd/sni"
)

// wrongHostName is why Docker's name for the host is refused where a client sends it, as in TLS or on port 80.
const wrongHostName = "here the host must be called " + policy.Reason(policy.HostService)

// NameRefusal completes the record of a connection that was refused because it spoke neither TLS nor HTTP, as ssh does
// on port 443. Such a client sends no name, so it gets the one that it is likely to have looked up.
func (f *Firewall) NameRefusal(r audit.Record) audit.Record {
	if r.Kind != audit.Connect || r.Verdict != audit.Deny || r.Name != "" || r.UDP {
		return r
	}
	otherProtocol := r.Reason == sni.ErrNotTLS.Error() || r.Reason == string(relay.NotHTTP)
	if !otherProtocol && (r.Addr != sharedSynthetic || r.Reason != string(policy.SpecialAddress)) {
		return r
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	name := f.synthetic.name(r.Addr, r.PID)
	if latest := f.grants.latestAt(r.Addr); latest != nil {
		name = latest.name
	}
	if name == "" {
		return r
	}
	r.Name = string(name)
	if !otherProtocol {
		_, verdict := f.policy.Connect(name, policy.Service{Scheme: policy.TCP, Port: r.Port})
		r.Reason, r.Rule = string(verdict.Reason), verdict.Rule
	}
	r.Remedy = f.policy.OpaqueRemedy(name, r.Port)
	return r
}
