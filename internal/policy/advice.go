package policy

import (
	"fmt"
	"slices"
	"strings"

	"go4.org/netipx"
)

// IsHostAlias reports whether name is what Docker or Podman calls the host. Where it has no address of its own, it
// resolves as HostService does. A rule for it does not open the host's loopback.
func IsHostAlias(name Name) bool { return slices.Contains(hostAliases, name) }

var hostAliases = []Name{"host.docker.internal", "host.containers.internal"}

// OpaqueRemedy returns the rule under which a client may speak any protocol to a port of name, or "".
func (p *Policy) OpaqueRemedy(name Name, port uint16) string {
	openings, _ := p.Openings(name)
	inspected := slices.ContainsFunc(openings, func(o Opening) bool { return o.Port == port && o.Inspect })
	if inspected && !p.rules.InspectAll { // its requests must be read, whatever else is allowed
		return ""
	}
	_, verdict := p.Connect(name, Service{TCP, port})
	return verdict.Remedy
}

// HostAliasWarnings has a line for each of the allow rules that is likely to have meant the host's loopback.
func (p *Policy) HostAliasWarnings(allow []Rule) (lines []string) {
	for _, r := range allow {
		name, exact := r.Name()
		if !exact || !IsHostAlias(name) {
			continue
		}
		s := r.services()[0]
		_, verdict := p.Connect(HostService, s)
		if verdict.Remedy == "" {
			continue
		}
		if r.port == 0 {
			verdict.Remedy = string(HostService) + ":PORT"
		}
		lines = append(lines, fmt.Sprintf("the rule %s does not open the host's loopback; for that, allow %s", r, verdict.Remedy))
	}
	return lines
}

// DenyWarnings has a line for each of the policy's allow rules, among those given, over which another rule wins.
// lift says how the user takes a deny rule back.
func (p *Policy) DenyWarnings(allow []Rule, lift string) (lines []string) {
	for _, r := range allow {
		verdict, refused := p.overruled(r)
		if !refused {
			continue
		}
		line := fmt.Sprintf("%s is still refused (%s)", r, verdict.Why())
		if verdict.Reason == DeniedByRule {
			line += "; a deny rule wins until you " + lift
		}
		lines = append(lines, line)
	}
	return lines
}

// overruled reports whether all that an allow rule opens is refused. A deny rule that only makes an exception from a
// wildcard, a range or a host's paths is meant to stay.
func (p *Policy) overruled(r Rule) (Verdict, bool) {
	verdicts := p.sample(r)
	_, exact := r.Name()
	for _, v := range verdicts {
		// A ceiling may cover other parts of a wildcard or a range than those that were tried.
		outside := v.Reason == OutsideCeiling && (exact || r.prefix.IsSingleIP() && r.port != 0)
		if v.Reason != DeniedByRule && v.Reason != DeniedByAdmin && !outside {
			return Verdict{}, false
		}
	}
	return verdicts[0], true
}

// sample decides on examples of what an allow rule opens.
func (p *Policy) sample(r Rule) (verdicts []Verdict) {
	if r.ByAddress() {
		s := Service{TCP, r.port}
		if r.scheme == UDP {
			s.Scheme = UDP
		}
		return []Verdict{p.Address(r.prefix.Addr(), s, false), p.Address(netipx.PrefixLastIP(r.prefix), s, false)}
	}
	name, exact := r.Name()
	if !exact {
		name = Name(strings.TrimSuffix(r.label.prefix+"any-label"+r.label.suffix+"."+string(name), "."))
	}
	methods := r.methods
	if methods == nil {
		methods = []string{"GET", "POST"}
	}
	for _, s := range r.services() {
		_, verdict := p.Connect(name, s)
		if !verdict.Allow && s.Scheme == TCP { // a rule about requests leaves HTTPS of an opaque port
			_, secure := p.Connect(name, Service{HTTPS, s.Port})
			verdicts = append(verdicts, secure)
		}
		if !verdict.Allow || !r.aboutRequests() {
			verdicts = append(verdicts, verdict)
			continue
		}
		path := "/" + strings.TrimPrefix(strings.ReplaceAll(r.path.String(), "*", "any"), "/")
		for _, method := range methods {
			verdicts = append(verdicts, p.Request(Request{Name: name, Service: s, Method: method, Path: path}))
		}
	}
	return verdicts
}
