package dnsguard

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
)

const (
	// MaxTTL bounds how long a client is told that it may keep an answer.
	MaxTTL = time.Hour

	maxAliases = 16
	maxAddrs   = 256
)

// Answer is what a name resolved to.
type Answer struct {
	Aliases []string     // the chain that the name led through
	Addrs   []netip.Addr // those at the end of the chain, and no others that the upstream volunteered
	Stopped bool         // the name or an alias was not to be asked
	Missing bool         // the name does not exist
	Err     error        // the upstream gave no answer

	ttl    time.Duration
	others []dns.RR
}

// Resolver resolves names as the host does, and caches the answers.
type Resolver struct {
	system *system
	cache  *cache
}

// NewResolver returns a resolver that follows the two files, also when they change.
// If servers are given, they are asked in place of those in resolvConf.
func NewResolver(resolvConf, hosts string, servers ...netip.AddrPort) *Resolver {
	return NewResolverFrom(FollowFiles(resolvConf, hosts), servers...)
}

// NewResolverFrom is NewResolver for a process that cannot read the files itself.
// It calls files before each lookup, and parses them again whenever the pointer is another.
func NewResolverFrom(files func() *Files, servers ...netip.AddrPort) *Resolver {
	return &Resolver{&system{read: files, servers: servers}, newCache()}
}

// DialWith has the resolver reach its servers through a dialer. Call it before the first lookup.
func (r *Resolver) DialWith(dialer *net.Dialer) { r.system.dialer = dialer }

// Resolve looks name up. It sends no question about a name that the asker forbids.
func (r *Resolver) Resolve(ctx context.Context, name string, kind Type, asker Asker) Answer {
	if !asker.MayAsk(name) {
		return Answer{Stopped: true}
	}
	if timeout := asker.Patience(); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	switch uint16(kind) {
	case dns.TypeHTTPS, dns.TypeSVCB: // they hint at addresses that are not granted, at QUIC, and at keys that hide the SNI
		return Answer{}
	case dns.TypeANY, dns.TypeAXFR, dns.TypeIXFR:
		return Answer{}
	}
	config := r.system.current()
	if addrs, ok := config.hosts[name]; ok {
		return Answer{Addrs: slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return typeOf(a) != kind })}
	}
	if kind == AAAA && config.noAAAA {
		return Answer{}
	}
	return search{r, config, asker, name}.run(ctx, kind)
}

// follow walks from name, or from the alias that the answer starts with, to the records at the end of the chain.
func (r *Resolver) follow(ctx context.Context, config *config, answer Answer, name string, kind Type, mayAsk func(string) bool) Answer {
	answer.ttl = MaxTTL
	var reply *dns.Msg
	for aliased := len(answer.Aliases) > 0; ; aliased = true {
		if aliased {
			if name = answer.Aliases[len(answer.Aliases)-1]; !mayAsk(name) {
				answer.Stopped = true
				return answer
			}
		}
		if len(answer.Aliases) > maxAliases {
			return Answer{Err: errors.New("too many aliases")}
		}
		if reply == nil || !slices.ContainsFunc(reply.Answer, ownedBy(name)) {
			var left time.Duration
			if reply, left, answer.Err = r.cache.get(ctx, config, name, kind); answer.Err != nil {
				return answer
			}
			answer.ttl = min(answer.ttl, left)
		}
		alias := answer.take(reply, name, kind)
		if alias == "" {
			answer.Missing = reply.Rcode == dns.RcodeNameError
			return answer
		}
		answer.Aliases = append(answer.Aliases, alias)
	}
}

func ownedBy(name string) func(dns.RR) bool {
	return func(record dns.RR) bool { return plain(record.Header().Name) == name }
}

// take collects name's records from reply, or returns the alias that stands in their place.
func (a *Answer) take(reply *dns.Msg, name string, kind Type) (alias string) {
	owned := ownedBy(name)
	for _, record := range reply.Answer {
		if cname, ok := record.(*dns.CNAME); ok && owned(record) && kind != Type(dns.TypeCNAME) {
			return plain(cname.Target)
		}
	}
	for _, record := range reply.Answer {
		if !owned(record) || Type(record.Header().Rrtype) != kind {
			continue
		}
		var addr netip.Addr
		switch record := record.(type) {
		case *dns.A:
			addr, _ = netip.AddrFromSlice(record.A.To4())
		case *dns.AAAA:
			addr, _ = netip.AddrFromSlice(record.AAAA)
		default:
			a.others = append(a.others, record)
		}
		if addr.IsValid() && !addr.Is4In6() && len(a.Addrs) < maxAddrs {
			a.Addrs = append(a.Addrs, addr)
		}
	}
	return ""
}
