package importer

import (
	"net/netip"
	"strconv"
	"strings"
	"unicode"

	"sbxd/internal/policy"
)

// host is the host part of a rule, in its normal form: a name, a wildcard, an address or a range.
type host string

const everyName host = "**"

var everyHost = []host{everyName, "0.0.0.0/0", "::/0"}

// parseHost reads an address, a range, or a name with our wildcards. It refuses whatever else our syntax would give a
// meaning to, such as a comma, a path or a leading dot.
func parseHost(text string) (host, bool) {
	if prefix, ok := parsePrefix(text); ok {
		return host(prefix.String()), true
	}
	foreign := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.*", r)
	}
	if strings.HasPrefix(text, ".") || strings.ContainsFunc(text, foreign) {
		return "", false
	}
	rules, err := policy.Parse(text, policy.Deny)
	if err != nil {
		return "", false
	}
	return host(rules[0].String()), true
}

func parsePrefix(text string) (netip.Prefix, bool) {
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		addr = addr.Unmap()
		return netip.PrefixFrom(addr, addr.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err == nil
}

func (h host) isAddress() bool { return strings.Contains(string(h), "/") }

// enclosing returns a wildcard that covers all that a pattern might, going by the plain labels at its end.
func enclosing(pattern string) host {
	labels := strings.Split(strings.TrimSuffix(pattern, "."), ".")
	labels = labels[max(0, len(labels)-127):]
	for i := range labels {
		if name, ok := policy.WireName(strings.Join(labels[i:], ".")); ok && !name.Numeric() {
			return host("." + name)
		}
	}
	return everyName
}

// target is a rule in parts. Only its host is required.
type target struct {
	methods []string
	scheme  policy.Scheme
	host    host
	port    int
	path    string
}

func (t target) String() string {
	text := string(t.host)
	if strings.Contains(text, ":") {
		text = "[" + text + "]"
	}
	if t.scheme != "" {
		text = string(t.scheme) + "://" + text
	}
	if t.port != 0 {
		text += ":" + strconv.Itoa(t.port)
	}
	if t.methods != nil {
		text = strings.Join(t.methods, ",") + " " + text
	}
	return text + t.path
}

// portRange includes both its ends.
type portRange struct{ first, last int }

var allPorts = portRange{1, 65535}

// widestRange is the most ports that a range is spelt out for, since a rule has one port.
const widestRange = 32

func (r portRange) isWide() bool      { return r.last-r.first >= widestRange }
func (r portRange) has(port int) bool { return r.first <= port && port <= r.last }

// parsePorts reads "443" or "8000-8010".
func parsePorts(text string) (portRange, bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(from, 10, 16)
	last, lastErr := strconv.ParseUint(to, 10, 16)
	return portRange{int(first), int(last)}, firstErr == nil && lastErr == nil && first <= last && last > 0
}

// addOnPorts adds the rules for t on a range of ports.
func (b *builder) addOnPorts(effect policy.Effect, t target, ports portRange) {
	switch {
	case !ports.isWide():
		for t.port = max(ports.first, 1); t.port <= ports.last; t.port++ {
			b.add(effect, t)
		}
	case ports == allPorts && (effect == policy.Deny || t.host.isAddress()):
		b.add(effect, t)
	case effect == policy.Deny:
		b.note(Stricter, "%s is denied on every port, not only %d-%d", t, ports.first, ports.last)
		b.add(effect, t)
	case ports == allPorts && t.scheme != policy.UDP:
		known := len(b.Allow)
		if b.add(effect, t); len(b.Allow) > known {
			b.everyPort = append(b.everyPort, string(t.host))
		}
	default:
		b.note(LeftOut, "ports %d-%d of %s, which are too many to list; add those that you need", ports.first, ports.last, t)
		for _, t.port = range []int{443, 80} {
			if ports.has(t.port) && t.scheme != policy.UDP {
				b.add(effect, t)
			}
		}
	}
}

// addPattern adds the rules for a host pattern that is written with our wildcards. A deny rule for everyName covers
// addresses too, as the other tools' do.
func (b *builder) addPattern(effect policy.Effect, pattern string, ports portRange) {
	h, ok := parseHost(pattern)
	switch {
	case !ok && effect == policy.Allow:
		b.note(LeftOut, "%.100q, which no rule can express", pattern)
		return
	case !ok:
		h = enclosing(pattern)
		b.note(Stricter, "no rule can express %.100q, so all of %s is denied", pattern, h)
	}
	hosts := []host{h}
	if h == everyName && effect == policy.Deny {
		hosts = everyHost
	}
	for _, h := range hosts {
		b.addOnPorts(effect, target{host: h}, ports)
	}
}

// cutPorts splits HOST, HOST:PORT, HOST:FIRST-LAST or HOST:*. With no port, it returns all of them.
func cutPorts(text string) (string, portRange) {
	i := strings.LastIndexByte(text, ':')
	if _, isAddress := parsePrefix(text); isAddress || i < 0 {
		return text, allPorts
	}
	if text[i+1:] == "*" {
		return text[:i], allPorts
	}
	if ports, ok := parsePorts(text[i+1:]); ok {
		return text[:i], ports
	}
	return text, allPorts
}
