package policy

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// Check decides a URL, host or address, which may follow a method, as far as that can be done without a lookup.
func (p *Policy) Check(text string) (Verdict, error) {
	methods, url, err := cutMethods(strings.TrimSpace(text))
	var target Rule
	var path string
	if err == nil {
		target, path, err = parseURL(url)
	}
	if err != nil {
		return Verdict{}, fmt.Errorf("cannot check %q: %w", shorten(text), err)
	}
	s := target.services()[0]
	if target.ByAddress() {
		return p.Address(target.prefix.Addr(), s, false), nil
	}
	opening, verdict := p.Connect(target.name, s)
	if !verdict.Allow && s.Scheme == TCP && target.scheme == "" { // a bare port stands for whatever is spoken there
		for _, scheme := range []Scheme{HTTPS, HTTP} {
			if o, v := p.Connect(target.name, Service{scheme, s.Port}); v.Allow {
				opening, verdict, s = o, v, o.Service
			}
		}
	}
	if !verdict.Allow || !opening.Inspect || s.Scheme == TCP {
		return verdict, nil
	}
	return p.Request(Request{target.name, s, append(methods, "GET")[0], cmp.Or(path, "/")}), nil
}

func parseURL(url string) (target Rule, path string, err error) {
	url, _, _ = strings.Cut(url, "#")
	url, _, _ = strings.Cut(url, "?")
	scheme, rest, hasScheme := strings.Cut(url, "://")
	if !hasScheme {
		rest = url
	}
	if i := strings.IndexByte(rest, '/'); i >= 0 {
		rest, path = rest[:i], rest[i:]
	}
	rest = rest[strings.LastIndexByte(rest, '@')+1:]
	if hasScheme {
		rest = cmp.Or(map[string]string{"ws": "http", "wss": "https", "ssh": "tcp"}[scheme], scheme) + "://" + rest
	}
	if target, err = parseTarget(rest, nil); err != nil {
		return target, "", err
	}
	if scheme == "ssh" {
		target.port = cmp.Or(target.port, 22)
	}
	switch {
	case !target.ByAddress() && target.reach != itself:
		err = errors.New("give one host, not a wildcard")
	case target.scheme != "" && target.port == 0:
		err = errors.New("give its port")
	}
	return target, path, err
}
