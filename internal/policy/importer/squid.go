package importer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"sbxd/internal/policy"
)

// importSquid converts rules that apply in order to rules among which a deny wins. It asks what Squid would do with
// each host and port that the configuration tells apart, and then writes the rules that give those answers.
func (b *builder) importSquid(source Source, text []byte) error {
	config, err := b.readSquid(source, text)
	if err != nil {
		return err
	}
	if err := config.setClients(source.Clients); err != nil {
		return fmt.Errorf("%s: %w", source.Path, err)
	}
	if len(config.bump) > 0 && !config.ports { // the ports are in another file
		b.note(Stricter, "no port is configured here, so the ssl_bump rules are taken to apply")
		config.bumps = true
	}
	if !config.bumps {
		config.bump = nil
	}
	used := b.usedACLs(config)
	ports, unlisted := squidPorts(config, used)
	listing := map[host][]int{everyName: nil} // for each host, the indices of the ACLs that list it
	for i, a := range used {
		for h := range a.hosts {
			listing[h] = append(listing[h], i)
		}
	}
	const mostSteps, mostPorts = 100_000_000, 1024
	tooLarge := fmt.Errorf("%s: it has too many rules, hosts and ports to import; split it", source.Path)
	if len(ports)+len(unlisted) > mostPorts {
		return tooLarge
	}
	e := &evaluator{config, mostSteps}
	wanted, answers := map[host][]access{}, map[string][]access{}
	for h := range listing {
		var lists []int
		for _, enclosing := range append(h.ancestors(), h) {
			lists = append(lists, listing[enclosing]...)
		}
		key := fmt.Sprint(h.isAddress(), lists)
		if answers[key] == nil {
			req := squidRequest{listed: map[*acl]bool{}, isAddress: h.isAddress()}
			for _, i := range lists {
				req.listed[used[i]] = true
			}
			for _, req.port = range slices.Concat(ports, unlisted) {
				answers[key] = append(answers[key], e.decide(req))
			}
		}
		if e.steps -= len(ports) + len(lists); e.steps < 0 {
			return tooLarge
		}
		wanted[h] = answers[key][:len(ports)]
	}
	b.writeTree(wanted, ports)
	b.denyRanges(config)
	for h := range wanted {
		if h.isAddress() && slices.Max(wanted[h]) != 0 && refusesByName(config) {
			b.note(Looser, "a rule for an address ignores names, where Squid may refuse the address by its name")
			break
		}
	}
	if slices.Max(wanted[everyName]) != 0 {
		b.note(Stricter, "every host is every public name here, and no bare address")
	}
	for _, answer := range answers {
		if slices.ContainsFunc(answer[len(ports):], func(a access) bool { return a != 0 }) {
			b.note(Stricter, "Squid allows more ports; add those that you need as NAME:PORT")
		}
	}
	return nil
}

// refusesByName reports whether a request can be refused for having some name. Squid looks up that of a bare address.
func refusesByName(c *squidConfig) bool {
	return slices.ContainsFunc(slices.Concat(c.access, c.bump), func(rule squidRule) bool {
		return slices.ContainsFunc(rule.terms, func(t term) bool {
			return t.acl.subject == aboutName && t.negated != rule.refuses() || t.acl.subject == aboutACLs
		})
	})
}

func (c *squidConfig) setClients(names []string) error {
	for _, a := range c.acls {
		if a.subject == aboutClient && (names != nil || a.name == "localhost") {
			a.otherwise = no
		}
	}
	for _, name := range names {
		a := c.acls[strings.ToLower(name)]
		if a == nil || a.subject != aboutClient {
			return fmt.Errorf("it has no ACL about clients that is called %.70q", name)
		}
		a.otherwise = yes
	}
	return nil
}

// usedACLs returns the ACLs that the rules depend on, and notes those that cannot be decided.
func (b *builder) usedACLs(c *squidConfig) (used []*acl) {
	seen := map[*acl]bool{}
	var visit func(rule squidRule, terms []term)
	visit = func(rule squidRule, terms []term) {
		forManager := slices.ContainsFunc(terms, func(t term) bool { return t.acl.name == "manager" })
		for _, t := range terms {
			a := t.acl
			outcome := fmt.Sprintf("%s: this %s rule is taken", rule.place, rule.action)
			if rule.refuses() {
				outcome += " to apply whether or not " + a.name + " matches"
			} else {
				outcome += " not to apply where it depends on " + a.name
			}
			switch {
			case a.subject == aboutClient && a.otherwise == unknown:
				b.note(Stricter, "%s; if a sandbox counts as such a client, pass --client %s", outcome, a.name)
			case a.name == "localhost" && a.otherwise == no && rule.refuses() == t.negated && !forManager:
				b.note(LeftOut, "%s: what localhost may do; if a sandbox counts as that, pass --client localhost", rule.place)
			case a.otherwise == unknown:
				b.note(Stricter, "%s (%.40s)", outcome, a.kind)
			case a.subject == aboutAddress && len(a.hosts) > 0 && rule.deniedRanges() != a:
				b.note(Stricter, "%s, unless the client asks for an address and not a name", outcome)
			}
			if !seen[a] {
				seen[a], used = true, append(used, a)
				for _, terms := range a.anyOf {
					visit(rule, terms)
				}
			}
		}
	}
	for _, rule := range slices.Concat(c.access, c.bump) {
		visit(rule, rule.terms)
	}
	return used
}

// squidPorts returns the ports to write rules for, which start with 443 and 80, and samples of all the others.
func squidPorts(c *squidConfig, used []*acl) (ports, unlisted []int) {
	// Squid's own configuration lists these as safe. They would multiply the rules, and hardly anybody means them.
	stock := []int{21, 70, 210, 280, 488, 591, 777}
	allowed := map[*acl]bool{}
	for _, rule := range c.access {
		for _, t := range rule.terms {
			allowed[t.acl] = allowed[t.acl] || rule.action == "allow" && !t.negated
		}
	}
	listed, samples := map[int]bool{}, map[int]bool{1: true}
	for _, a := range used {
		isStock := strings.EqualFold(a.name, "Safe_ports") || !allowed[a]
		for _, r := range a.ports {
			samples[max(r.first, 1)], samples[min(r.last+1, allPorts.last)] = true, true
			for port := max(r.first, 1); port <= r.last && !r.isWide(); port++ {
				samples[port] = true
				listed[port] = listed[port] || !isStock || !slices.Contains(stock, port)
			}
		}
	}
	ports = []int{443, 80}
	for _, port := range slices.Sorted(maps.Keys(samples)) {
		switch {
		case port == 443 || port == 80:
		case listed[port]:
			ports = append(ports, port)
		default:
			unlisted = append(unlisted, port)
		}
	}
	return ports, unlisted
}

// denyRanges adds the deny rules that the evaluator counts on for names.
func (b *builder) denyRanges(c *squidConfig) {
	afterAllow := false
	for _, rule := range c.access {
		afterAllow = afterAllow || rule.action == "allow"
		a := rule.deniedRanges()
		if a == nil || len(a.hosts) == 0 {
			continue
		}
		if afterAllow || len(rule.terms) > 1 {
			b.note(Stricter, "%s: the addresses of %s are denied always, whatever else a rule says", rule.place, a.name)
		}
		for _, h := range slices.Sorted(maps.Keys(a.hosts)) {
			b.add(policy.Deny, target{host: h})
		}
	}
}
