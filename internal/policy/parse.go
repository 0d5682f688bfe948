package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/publicsuffix"

	"sbxd/internal/sys/lazy"
)

// Effect says whether a rule allows or denies, on which its validity depends.
type Effect bool

// The effects.
const (
	Allow Effect = true
	Deny  Effect = false
)

const maxRuleLength = 4096

var (
	knownMethods = strings.Fields(`GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY
		PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH MERGE CHECKOUT MKACTIVITY PURGE`)
	methodList = lazy.Regexp(`^([A-Za-z]+(?:\s*,\s*[A-Za-z]+)*)\s+([^,\s].*)$`)
)

// Parse reads one rule, or several separated by commas or spaces. Methods at the start apply to them all.
func Parse(text string, effect Effect) ([]Rule, error) { return appendRules(nil, text, effect) }

func appendRules(rules []Rule, text string, effect Effect) ([]Rule, error) {
	text = strings.TrimSpace(text)
	if isOneWord(text) { // as is nearly every rule of a long list
		return appendTarget(rules, text, nil, effect)
	}
	methods, rest, err := cutMethods(text)
	if !utf8.ValidString(text) {
		err = errors.New("it is not UTF-8; save the file as UTF-8")
	}
	if err != nil {
		return nil, fmt.Errorf("bad rule %q: %w", shorten(text), err)
	}
	targets := splitTargets(rest)
	if targets == nil {
		return nil, errors.New("empty rule; write a host, such as api.example.com")
	}
	for _, target := range targets {
		if rules, err = appendTarget(rules, target, methods, effect); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

func appendTarget(rules []Rule, target string, methods []string, effect Effect) ([]Rule, error) {
	rule, err := parseTarget(target, methods)
	if err == nil && effect == Allow {
		err = rule.checkAllow()
	}
	if err != nil {
		return nil, fmt.Errorf("bad rule %q: %w", shorten(target), err)
	}
	return append(rules, rule), nil
}

// isOneWord reports whether text is ASCII, with no space and no comma.
func isOneWord(text string) bool {
	for _, b := range []byte(text) {
		if b <= ' ' || b == ',' || b >= utf8.RuneSelf {
			return false
		}
	}
	return text != ""
}

func shorten(text string) string {
	const most = 100
	if len(text) > most {
		return text[:most] + "…"
	}
	return text
}

func cutMethods(text string) (methods []string, rest string, err error) {
	m := methodList().FindStringSubmatch(text)
	if m == nil {
		return nil, text, nil
	}
	methods = strings.FieldsFunc(strings.ToUpper(m[1]), isSeparator)
	for _, method := range methods {
		if slices.Contains(knownMethods, method) {
			continue
		}
		if DetectFormat([]byte(text)) == SquidConfig {
			return nil, "", errors.New("it looks like a line of a Squid configuration, which `sbxd policy import` converts")
		}
		return nil, "", fmt.Errorf("%s is not an HTTP method; separate hosts with commas", shorten(method))
	}
	slices.Sort(methods)
	return slices.Compact(methods), m[2], nil
}

func isSeparator(r rune) bool { return r == ',' || unicode.IsSpace(r) }

// splitTargets splits at spaces and commas, except at a comma inside a URL's path.
func splitTargets(text string) []string {
	var targets []string
	for word := range strings.FieldsSeq(text) {
		inPath := false
		for piece := range strings.SplitSeq(strings.Trim(word, ","), ",") {
			_, afterScheme, isURL := strings.Cut(piece, "://")
			if last := len(targets) - 1; inPath && !isURL && len(targets[last]) <= maxRuleLength {
				targets[last] += "," + piece
			} else if piece != "" {
				targets = append(targets, piece)
				inPath = strings.Contains(strings.TrimRight(afterScheme, "/"), "/")
			}
		}
	}
	return targets
}

func parseTarget(text string, methods []string) (Rule, error) {
	if len(text) > maxRuleLength {
		return Rule{}, fmt.Errorf("it is longer than %d bytes", maxRuleLength)
	}
	r := Rule{methods: methods}
	if scheme, rest, ok := strings.Cut(text, "://"); ok {
		r.scheme, text = Scheme(strings.ToLower(scheme)), rest
		if !slices.Contains([]Scheme{HTTPS, HTTP, TCP, UDP}, r.scheme) {
			return Rule{}, errors.New("the scheme must be https, http, tcp or udp; for ssh, write tcp://host:22")
		}
	}
	host, port, path := splitAuthority(text)
	if strings.Contains(host+port, "@") {
		return Rule{}, errors.New("a rule has no user name or password")
	}
	if err := errors.Join(r.setHost(host), r.setPort(port)); err != nil {
		return Rule{}, err
	}
	var err error
	if r.path, err = parsePathPattern(path); err != nil {
		return Rule{}, err
	}
	if r.aboutRequests() {
		if r.ByAddress() {
			return Rule{}, errors.New("methods and paths need a host name, not an address")
		}
		if s := r.services()[0].Scheme; s != HTTPS && s != HTTP {
			return Rule{}, errors.New("methods and paths need https:// or http://")
		}
	}
	r.text = r.format()
	return r, nil
}

// addressForms match an address or range, then a port and a path. A slash and digits after an address are its length.
var addressForms = []func() *regexp.Regexp{
	lazy.Regexp(`^\[([^\]]*)\](/\d+)?(:[^/]*)?(/.*)?$`),
	lazy.Regexp(`^([\d.]+|[[:xdigit:].]*:[[:xdigit:]:.]*)(/\d+)(:[^/]*)?(/.*)?$`),
	lazy.Regexp(`^([^/]*:[^/]*:[^/]*)()()(/.*)?$`),
}

// splitAuthority returns the port with its colon, so that a colon with nothing after it is noticed.
func splitAuthority(text string) (host, port, path string) {
	if !strings.ContainsAny(text, "[/:") {
		return text, "", ""
	}
	for _, form := range addressForms {
		if !strings.ContainsAny(text, "[/") && strings.Count(text, ":") < 2 {
			break // none could match, and a long list of names is read faster
		}
		if m := form().FindStringSubmatch(text); m != nil {
			return m[1] + m[2], m[3], m[4]
		}
	}
	host = text
	if i := strings.IndexByte(host, '/'); i >= 0 {
		host, path = host[:i], host[i:]
	}
	if i := strings.IndexByte(host, ':'); i >= 0 {
		host, port = host[:i], host[i:]
	}
	return host, port, path
}

func (r *Rule) setPort(text string) error {
	if text == "" {
		for _, s := range []Service{WebTLS, WebPlain} {
			if s.Scheme == r.scheme {
				r.port = s.Port
			}
		}
		return nil
	}
	port, err := strconv.ParseUint(text[1:], 10, 16)
	if err != nil || port == 0 {
		return errors.New("the port must be one number from 1 to 65535")
	}
	r.port = uint16(port)
	return nil
}

func (r *Rule) setHost(host string) (err error) {
	if strings.ContainsAny(host, ":/") || isIPv4(host) {
		return r.setAddress(host)
	}
	if strings.TrimSuffix(host, ".") == "**" {
		r.reach = children | descendants
		return nil
	}
	r.reach = itself
	for covered, mark := range wildcardMarks {
		if rest, ok := strings.CutPrefix(host, mark); ok && mark != "" {
			r.reach, host = reach(covered), rest
			break
		}
	}
	if strings.Contains(host, "*") {
		if r.reach != itself {
			return errBadWildcard
		}
		r.reach = children
		r.label, host, err = cutLabelPattern(host)
		if err != nil {
			return err
		}
	}
	r.name, err = parseName(host)
	return err
}

func isIPv4(text string) bool {
	if text == "" || text[0] < '0' || text[0] > '9' { // ParseAddr would allocate an error
		return false
	}
	addr, err := netip.ParseAddr(text)
	return err == nil && addr.Is4()
}

func (r *Rule) setAddress(text string) error {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	if err != nil {
		return errors.New("write an address like 192.0.2.7:22, 10.0.0.0/8:443 or [2001:db8::1]:443")
	}
	if prefix != prefix.Masked() {
		return fmt.Errorf("the range does not start at that address; write %s or %s", prefix.Masked(), prefix.Addr())
	}
	const mappedBits = 96
	if prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	r.prefix = prefix
	return nil
}

// checkAllow refuses what makes sense only as a deny rule.
func (r *Rule) checkAllow() error {
	switch addr := r.prefix.Addr(); {
	case addr.IsLoopback() || r.prefix.IsSingleIP() && addr.IsUnspecified() || r.name == "localhost":
		return fmt.Errorf("the sandbox's own loopback needs no rule; for the host's, write %s:PORT", HostService)
	case r.ByAddress():
		return nil
	case r.port == 0 && r.scheme != "":
		return fmt.Errorf("%s:// needs a port, as in %[1]s://host:22", r.scheme)
	case r.name == HostService && r.scheme == UDP:
		return errors.New("the host's loopback can be reached over TCP only")
	case r.label.isSet() && isRegistrySuffix(r.name):
		return fmt.Errorf("anyone can register a name under %s that matches; for a domain and all below it, write .example.%[1]s", r.name)
	case r.reach != itself && r.name != "" && isRegistrySuffix(r.name):
		return fmt.Errorf("anyone can register a name under %s; name the domain, or write ** for every public name", r.name)
	}
	return nil
}

func isRegistrySuffix(name Name) bool {
	suffix, icann := publicsuffix.PublicSuffix("any-label." + string(name))
	return icann && len(suffix) >= len(name)
}

// ruleFor writes the rule that opens s on host.
func ruleFor(host string, s Service) string {
	if s.Scheme != "" {
		host = string(s.Scheme) + "://" + host
	}
	if s.Port == 0 || s == WebTLS || s == WebPlain {
		return host
	}
	return host + ":" + strconv.Itoa(int(s.Port))
}
