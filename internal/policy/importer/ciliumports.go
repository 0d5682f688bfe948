package importer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"sbxd/internal/policy"
)

type ciliumPorts struct {
	Ports       []ciliumPort `yaml:"ports"`
	ServerNames []string     `yaml:"serverNames"`
	Terminating otherKeys    `yaml:"terminatingTLS"`
	Originating otherKeys    `yaml:"originatingTLS"`
	Rules       ciliumLayer7 `yaml:"rules"`
	Others      otherKeys    `yaml:",inline"`
}

type ciliumLayer7 struct {
	DNS    []ciliumName `yaml:"dns"`
	HTTP   []ciliumHTTP `yaml:"http"`
	Others otherKeys    `yaml:",inline"`
}

type ciliumPort struct {
	Port     string `yaml:"port"`
	EndPort  string `yaml:"endPort"`
	Protocol string `yaml:"protocol"`
}

type ciliumHTTP struct {
	Method string    `yaml:"method"`
	Path   string    `yaml:"path"`
	Others otherKeys `yaml:",inline"`
}

// listed returns the ports. With none, that is the zero port, which stands for all.
func (p ciliumPorts) listed() []ciliumPort {
	if len(p.Ports) == 0 {
		return []ciliumPort{{}}
	}
	return p.Ports
}

// numbers returns false for a port that goes by its name in a pod.
func (p ciliumPort) numbers() (portRange, bool) {
	switch {
	case p == ciliumPort{} || p.Port == "0":
		return allPorts, true
	case p.EndPort == "" || p.EndPort == "0":
		return parsePorts(p.Port)
	}
	return parsePorts(p.Port + "-" + p.EndPort)
}

func (p ciliumPort) has(scheme policy.Scheme) bool {
	protocol := strings.ToLower(cmp.Or(p.Protocol, "any"))
	return protocol == "any" || protocol == string(scheme)
}

func (b *builder) allowCiliumPorts(hosts []host, p ciliumPorts) {
	if len(p.Others)+len(p.Rules.Others) > 0 || p.Rules.DNS != nil {
		noteKeys(b, "each entry of toPorts with ", p.Others)
		noteKeys(b, "each entry of toPorts with rules.", p.Rules.Others)
		return
	}
	requests := b.ciliumRequests(p)
	if names := newNameSet(p.ServerNames); names != nil {
		var named []host
		for _, h := range hosts {
			if h.isAddress() {
				b.note(LeftOut, "%s, since a rule for an address cannot check serverNames", h)
			} else if names.covers(h) {
				named = append(named, h)
			} else {
				named = append(named, names.within(h)...)
			}
		}
		hosts = named
	}
	for _, port := range p.listed() {
		ports, ok := port.numbers()
		if !ok || !port.has(policy.TCP) && !port.has(policy.UDP) {
			b.note(LeftOut, "the port %.100q", strings.TrimSpace(port.Port+" "+port.Protocol))
			continue
		}
		for _, h := range hosts {
			for _, t := range requests {
				if b.full() {
					return
				}
				t.host = h
				if port.has(policy.TCP) {
					b.allowRequests(t, ports)
				}
				if port.has(policy.UDP) && t.scheme == "" && (h.isAddress() || p.Ports != nil) {
					b.addOnPorts(policy.Allow, target{scheme: policy.UDP, host: h}, ports)
				}
			}
		}
	}
}

func (b *builder) allowRequests(t target, ports portRange) {
	if t.scheme != "" && t.host.isAddress() {
		b.note(LeftOut, "%s, since a rule for an address cannot check HTTP or TLS", t.host)
		return
	}
	if t.scheme == policy.HTTP && ports == (portRange{443, 443}) {
		b.note(Stricter, "the HTTP rules for %s on port 443 have no terminatingTLS, so as in Cilium they allow only "+
			"plain HTTP; for HTTPS, change http:// to https://", t.host)
	}
	b.addOnPorts(policy.Allow, t, ports)
}

// ciliumRequests returns what may be sent to the ports, as targets that lack a host.
func (b *builder) ciliumRequests(p ciliumPorts) (requests []target) {
	var scheme policy.Scheme
	switch {
	case p.Terminating != nil || len(p.ServerNames) > 0:
		scheme = policy.HTTPS
	case len(p.Rules.HTTP) > 0:
		scheme = policy.HTTP
	}
	if len(p.Rules.HTTP) == 0 {
		return []target{{scheme: scheme}}
	}
	for _, rule := range p.Rules.HTTP {
		methods, knownMethods := regexpMethods(rule.Method)
		path, knownPath := regexpPath(rule.Path)
		switch {
		case len(rule.Others) > 0:
			noteKeys(b, "each HTTP rule with ", rule.Others)
		case !knownMethods || !knownPath:
			b.note(LeftOut, "the HTTP rule %.100q, which no rule can express", strings.TrimSpace(rule.Method+" "+rule.Path))
		default:
			if path != "" {
				b.note(Looser, "a path here also matches with any query, and with or without a slash at its end")
			}
			requests = append(requests, target{methods: methods, scheme: scheme, path: path})
		}
	}
	return requests
}

// regexpMethods converts an expression such as GET|HEAD. It returns nil for every method.
func regexpMethods(expression string) ([]string, bool) {
	if expression == "" || expression == ".*" {
		return nil, true
	}
	methods := strings.Split(strings.Trim(expression, "^()$"), "|")
	return methods, !slices.ContainsFunc(methods, func(m string) bool { return !slices.Contains(httpMethods[:], m) })
}

// regexpPath converts an expression for a whole path, if it has only plain text, [^/]+ and a final .* in it.
func regexpPath(expression string) (string, bool) {
	expression = strings.TrimSuffix(strings.TrimPrefix(expression, "^"), "$")
	if expression == "" || expression == ".*" || expression == "/.*" {
		return "", true
	}
	// Our syntax has no way to say "only /".
	if !regexp.MustCompile(`^(/(\[\^/\]\+|([\w~-]|\\?\.)+))+/?(\.\*)?$`).MatchString(expression) {
		return "", false
	}
	path, isPrefix := strings.CutSuffix(expression, ".*")
	if strings.HasSuffix(path, `\`) {
		return "", false
	}
	path = strings.NewReplacer(`[^/]+`, "*", `\.`, ".").Replace(path)
	switch {
	case isPrefix && strings.HasSuffix(path, "/"):
		path += "**"
	case isPrefix:
		path = strings.TrimSuffix(path, "*") + "*/**"
	}
	return path, true
}

func (b *builder) denyCiliumPort(pattern string, port ciliumPort) {
	ports, ok := port.numbers()
	if !ok {
		b.note(Stricter, "%.100s is denied on every port, not only %.100q", pattern, port.Port)
		ports = allPorts
	}
	h, ok := parseHost(pattern)
	if !ok || port.has(policy.TCP) && port.has(policy.UDP) {
		b.addPattern(policy.Deny, pattern, ports)
		return
	}
	hosts := []host{h}
	if h == everyName {
		hosts = everyHost
	}
	for _, scheme := range []policy.Scheme{policy.TCP, policy.UDP} {
		for _, h := range hosts {
			if port.has(scheme) {
				b.addOnPorts(policy.Deny, target{scheme: scheme, host: h}, ports)
			}
		}
	}
}
