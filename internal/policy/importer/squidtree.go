package importer

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sbxd/internal/policy"
)

// portState is what the rules so far open and close on one port of a host.
type portState struct{ open, closed access }

// writeTree writes rules so that each host gets, on each of the ports, what is wanted for it. A wildcard or a range
// stands for those of its hosts that are not wanted by themselves.
func (b *builder) writeTree(wanted map[host][]access, ports []int) {
	depth := map[host]int{}
	for h := range wanted {
		depth[h] = len(h.ancestors())
	}
	// A name comes after the wildcards above it, and just before the one below it.
	hosts := slices.SortedFunc(maps.Keys(wanted), func(x, y host) int {
		return cmp.Or(depth[x]-depth[y], cmp.Compare(strings.TrimPrefix(string(x), "**."), strings.TrimPrefix(string(y), "**.")),
			len(x)-len(y))
	})
	states := map[host][]portState{}
	for _, h := range hosts {
		if states[h] != nil || b.full() {
			continue
		}
		state := make([]portState, len(ports))
		ancestors := h.ancestors()
		if i := slices.IndexFunc(ancestors, func(a host) bool { return states[a] != nil }); i >= 0 {
			copy(state, states[ancestors[i]])
		}
		written := h
		if below := "**." + h; slices.Equal(wanted[h], wanted[below]) {
			written, states[below] = "."+h, state
		}
		states[h] = state
		b.writeDenials(written, wanted[h], ports, state)
		b.writeAllowances(written, wanted[h], ports, state)
	}
}

// writeDenials closes what a wider rule has opened, and h is not to have.
func (b *builder) writeDenials(h host, wanted []access, ports []int, state []portState) {
	for i, port := range ports {
		excess := state[i].open &^ state[i].closed &^ wanted[i]
		switch {
		case excess == 0:
		case slices.Max(wanted) == 0:
			b.add(policy.Deny, target{host: h})
			for j := range state {
				state[j].closed = tunnel | anyRequest
			}
		case excess&(tunnel|otherMethods) != 0 || h.isAddress():
			b.add(policy.Deny, target{host: h, port: port})
			state[i].closed = tunnel | anyRequest
		default:
			b.add(policy.Deny, target{methods: excess.methods(), scheme: webScheme(port), host: h, port: port})
			state[i].closed |= excess
		}
	}
}

func (b *builder) writeAllowances(h host, wanted []access, ports []int, state []portState) {
	var missing []int
	var lost []string
	for i, port := range ports {
		if wanted[i]&state[i].closed != 0 {
			lost = append(lost, strconv.Itoa(port))
		}
		if wanted[i]&^state[i].open&^state[i].closed != 0 {
			missing = append(missing, i)
		}
	}
	if lost != nil {
		b.note(Stricter, "%s loses what Squid allows it on port %s, since a deny rule wins here in any order", h, list(lost))
	}
	if len(missing) >= 2 && missing[1] == 1 && !h.isAddress() && wanted[0] == wanted[1] {
		opens := b.listable(wanted[0])
		if opens != 0 && b.add(policy.Allow, target{methods: opens.methods(), host: h}) { // one rule has both 443 and 80
			state[0].open |= opens
			state[1].open |= opens
		}
		missing = missing[2:]
	}
	for _, i := range missing {
		t, opens := target{host: h, port: ports[i]}, b.listable(wanted[i])
		switch {
		case opens == 0:
			continue
		case !h.isAddress() && opens&tunnel == 0:
			t.scheme, t.methods = webScheme(t.port), opens.methods()
		case opens == anyRequest:
			b.note(Looser, "a rule for an address lets any protocol through, where Squid takes only HTTP")
		case opens&tunnel == 0:
			b.note(LeftOut, "%s, since a rule for an address cannot check methods", t)
			continue
		}
		if b.add(policy.Allow, t) {
			state[i].open |= opens
		}
	}
}

// listable returns as much of a as an allow rule can have, which is either every method or a list.
func (b *builder) listable(a access) access {
	if a&anyRequest == anyRequest {
		return a
	}
	b.note(Stricter, "where Squid tells methods apart, only these can pass: %s", strings.Join(httpMethods[:], ", "))
	return a &^ otherMethods
}

func webScheme(port int) policy.Scheme {
	if port == 443 {
		return policy.HTTPS
	}
	return policy.HTTP
}
