package importer

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"
)

// truth is whether an ACL matches. With this order, "and" is min and "or" is max.
type truth int8

const (
	no truth = iota - 1
	unknown
	yes
)

func truthOf(matches bool) truth {
	if matches {
		return yes
	}
	return no
}

// subject is what an ACL is about.
type subject int

const (
	aboutOther subject = iota
	aboutClient
	aboutName
	aboutAddress
	aboutPort
	aboutWord // a method, a protocol or a step of ssl_bump
	aboutACLs
)

var subjects = map[string]subject{
	"src": aboutClient, "srcdomain": aboutClient, "srcdom_regex": aboutClient, "arp": aboutClient, "ident": aboutClient,
	"proxy_auth": aboutClient, "proxy_auth_regex": aboutClient,
	"localport": aboutClient, "myport": aboutClient, "myportname": aboutClient, "localip": aboutClient,
	"dstdomain": aboutName, "dstdom_regex": aboutName, "ssl::server_name": aboutName, "ssl::server_name_regex": aboutName,
	"dst": aboutAddress, "port": aboutPort, "method": aboutWord, "proto": aboutWord, "at_step": aboutWord,
	"any-of": aboutACLs, "all-of": aboutACLs,
}

// acl is one of Squid's named conditions.
type acl struct {
	name, kind string
	subject    subject
	// otherwise is the answer when no value matches. It is unknown if a value was not understood.
	otherwise truth

	hosts map[host]bool // each is a name, "**." and a name, or a range
	ports []portRange
	words []string
	anyOf [][]term // each list matches if all its terms do
}

func newACL(name, kind string) *acl {
	a := &acl{name: name, kind: kind, subject: subjects[kind], otherwise: no, hosts: map[host]bool{}}
	if a.subject == aboutOther || a.subject == aboutClient {
		a.otherwise = unknown
	}
	return a
}

func builtInACLs() map[string]*acl {
	connect := newACL("CONNECT", "method")
	connect.add("CONNECT")
	return map[string]*acl{
		"all":       {name: "all", kind: "src", otherwise: yes},
		"connect":   connect,
		"localhost": newACL("localhost", "src"),
		// A sandbox reaches none of these through a name or a range.
		"manager":      {name: "manager", kind: "url_regex", otherwise: no},
		"to_localhost": newACL("to_localhost", "dst"),
		"to_linklocal": newACL("to_linklocal", "dst"),
	}
}

// everyAddress has the values that Squid takes for all addresses, those of IPv6 included.
var everyAddress = []string{"all", "0/0", "0.0.0.0/0", "0.0.0.0/0.0.0.0", "0.0.0.0-255.255.255.255"}

// add adds a value, or says what is wrong with it.
func (a *acl) add(value string) (problem string) {
	switch {
	case (a.kind == "src" || a.kind == "dst") && slices.Contains(everyAddress, value):
		a.subject, a.otherwise = aboutOther, yes
	case slices.Contains([]string{"-i", "+i", "-n"}, value) || strings.HasPrefix(value, "--"): // an option
	case a.subject == aboutName && strings.HasSuffix(a.kind, "_regex"):
		hosts := regexpHosts(value)
		for _, h := range hosts {
			a.hosts[h] = true
		}
		if hosts == nil {
			problem = "is an expression that no rule can express"
		}
	case a.subject == aboutName:
		name, below := strings.CutPrefix(value, ".")
		h, ok := parseHost(name)
		if strings.Contains(name, "*") {
			return "matches no host in Squid, where a wildcard is written .example.com"
		}
		if !ok || strings.Contains(name, "/") {
			return "is not one host, and matches none in Squid"
		}
		if !h.isAddress() && string(h) != strings.ToLower(name) {
			return "matches no host in Squid, where it is written " + string(h)
		}
		a.hosts[h] = true
		if below && !h.isAddress() {
			a.hosts["**."+h] = true
		}
	case a.subject == aboutAddress:
		prefixes := squidRanges(value)
		for _, prefix := range prefixes {
			a.hosts[host(prefix.String())] = true
		}
		if prefixes == nil {
			problem = "is not an address or a range"
		}
	case a.subject == aboutPort:
		if ports, ok := parsePorts(value); ok {
			a.ports = append(a.ports, ports)
		} else {
			problem = "is not a port or a range"
		}
	case a.subject == aboutWord:
		a.words = append(a.words, strings.ToUpper(value))
	}
	if problem != "" {
		a.otherwise = unknown
	}
	return problem
}

func (a *acl) addTerms(terms []term) {
	if a.kind == "all-of" {
		a.anyOf = append(a.anyOf, terms)
		return
	}
	for _, t := range terms {
		a.anyOf = append(a.anyOf, []term{t})
	}
}

// regexpHosts converts an expression that is anchored at both ends, or at a dot and the end. Otherwise it returns nil.
func regexpHosts(expression string) []host {
	for _, form := range []struct {
		start string
		marks []host
	}{
		{`(^|\.)`, []host{"", "**."}}, {`^(.*\.)?`, []host{"", "**."}}, {`^(.+\.)?`, []host{"", "**."}},
		{`^.*\.`, []host{"**."}}, {`^.+\.`, []host{"**."}}, {`.*\.`, []host{"**."}}, {`\.`, []host{"**."}}, {`^`, []host{""}},
	} {
		rest, starts := strings.CutPrefix(expression, form.start)
		rest, ends := strings.CutSuffix(rest, "$")
		name := strings.ReplaceAll(rest, `\.`, ".")
		h, ok := parseHost(name)
		plain := string(h) == name && !strings.ContainsAny(strings.ReplaceAll(rest, `\.`, ""), ".*/")
		if starts && ends && ok && plain {
			hosts := slices.Clone(form.marks)
			for i := range hosts {
				hosts[i] += h
			}
			return hosts
		}
	}
	return nil
}

// squidRanges reads ADDRESS, ADDRESS/BITS, ADDRESS/MASK or FIRST-LAST. Otherwise it returns nil.
func squidRanges(text string) []netip.Prefix {
	if r, err := netipx.ParseIPRange(text); err == nil {
		return r.Prefixes()
	}
	address, mask, _ := strings.Cut(text, "/")
	if ip := net.ParseIP(mask).To4(); ip != nil {
		if ones, bits := net.IPMask(ip).Size(); bits != 0 {
			text = address + "/" + strconv.Itoa(ones)
		}
	}
	if prefix, ok := parsePrefix(text); ok {
		return []netip.Prefix{prefix}
	}
	return nil
}

// ancestors returns the wildcards or ranges that enclose h, the nearest first.
func (h host) ancestors() (all []host) {
	if prefix, err := netip.ParsePrefix(string(h)); err == nil {
		for bits := prefix.Bits() - 1; bits >= 0; bits-- {
			all = append(all, host(netip.PrefixFrom(prefix.Addr(), bits).Masked().String()))
		}
		return all
	}
	if h == everyName {
		return nil
	}
	for _, parent, ok := strings.Cut(strings.TrimPrefix(string(h), "**."), "."); ok; _, parent, ok = strings.Cut(parent, ".") {
		all = append(all, host("**."+parent))
	}
	return append(all, everyName)
}
