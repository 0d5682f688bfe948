package doctor

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/miekg/dns"

	"sbxd/internal/daemon/hostnet"
	"sbxd/internal/egress/upstream"
	"sbxd/internal/sys/caller"
)

func (e *exam) resolvers() (servers []string, source string) {
	for _, server := range e.admin.DNS {
		servers = append(servers, server.String())
	}
	if servers != nil {
		return servers, "the settings"
	}
	if system, err := dns.ClientConfigFromReader(strings.NewReader(e.read("/etc/resolv.conf"))); err == nil {
		const most = 3 // the C library and sandboxes ask no more
		for _, server := range system.Servers[:min(len(system.Servers), most)] {
			servers = append(servers, net.JoinHostPort(server, "53"))
		}
	}
	if servers != nil {
		return servers, "/etc/resolv.conf"
	}
	return []string{"127.0.0.1:53", "127.0.0.53:53"}, "the defaults, as /etc/resolv.conf names none"
}

// resolverClient asks as resolv.conf says.
func (e *exam) resolverClient() *dns.Client {
	text := e.read("/etc/resolv.conf")
	client := &dns.Client{Timeout: 3 * time.Second}
	system, err := dns.ClientConfigFromReader(strings.NewReader(text))
	if err == nil && e.admin.UpstreamProxy == nil { // with a proxy, silence is common and does no harm
		client.Timeout = time.Duration(min(system.Timeout, 30)) * time.Second
	}
	if regexp.MustCompile(`(?m)^options\s(.*\s)?use-vc\b`).MatchString(text) {
		client.Net = "tcp"
	}
	return client
}

// resolver asks about the root, which gives no name away.
func (e *exam) resolver() {
	const check = "resolver"
	servers, source := e.resolvers()
	client := e.resolverClient()
	for _, server := range servers {
		if _, _, err := client.Exchange(new(dns.Msg).SetQuestion(".", dns.TypeSOA), server); err == nil {
			e.note(check, OK, fmt.Sprintf("%s answers (from %s)", server, source), "")
			return
		}
	}
	silent := fmt.Sprintf("no answer from %s (from %s)", strings.Join(servers, " or "), source)
	if e.admin.UpstreamProxy != nil {
		e.note(check, OK, silent+", but the upstream proxy resolves names", "")
	} else {
		e.note(check, Warn, silent+", so allowed names will not resolve", `fix /etc/resolv.conf, or set "dns" or "upstreamProxy" in the settings`)
	}
}

// proxy opens a connection to the upstream proxy, and sends nothing.
func (e *exam) proxy() {
	p := upstream.New(e.admin.UpstreamProxy, nil)
	if p == nil {
		return
	}
	conn, err := net.DialTimeout("tcp", p.String(), 3*time.Second)
	if err != nil {
		e.note("proxy", Warn, "the upstream proxy cannot be reached: "+err.Error(), `fix "upstreamProxy" in the settings, or the way to it`)
		return
	}
	conn.Close()
	e.note("proxy", OK, p.String()+" takes connections", "")
}

func (e *exam) network() {
	e.proxy()
	who, _ := caller.Current() // with a bad SUDO_UID it is root
	f, err := hostnet.Host{Admin: e.admin}.Preflight(who.UID, e.root)
	switch {
	case err != nil:
		e.failed("subnet", err, askRoot)
		e.IPv4 = Lane{"none", "sandboxes can get no address"}
		e.IPv6 = e.IPv4
		return
	case f.SubnetRouted:
		e.note("subnet", Warn, fmt.Sprintf("the host routes a part of %s elsewhere; sandboxes cannot reach that part", f.Subnet),
			`if they need to, set another "subnet" in the settings`)
	default:
		e.note("subnet", OK, f.Subnet.String(), "")
	}
	e.IPv4 = e.firewalls(f)
	if e.IPv6 = e.IPv4; !f.ForwardsIPv6 {
		e.IPv6 = Lane{"relay", "the host does not forward IPv6, and sbxd never switches that on"}
	}
	e.routing(f)
	if proxy := e.admin.UpstreamProxy; proxy != nil {
		e.IPv4 = Lane{"relay", "connections go through the upstream proxy " + proxy.Host}
		e.IPv6 = e.IPv4
	}
}

func (e *exam) firewalls(f hostnet.Preflight) Lane {
	const check, byHand = "firewalls", `accept what is forwarded from and to the links "sbxd*" there`
	switch {
	case !e.root:
		e.note(check, Unknown, "only root can read the other firewalls", askRoot)
		return Lane{"unknown", "kernel, unless another firewall drops forwarded packets"}
	case f.BlockedBy != "":
		remedy := "for the faster kernel lane, " + byHand
		if f.Forbidden {
			remedy += `, or set "changeFirewalls" to true`
		}
		blocked := "forwarded packets are dropped by " + f.BlockedBy
		e.note(check, Warn, blocked, remedy)
		return Lane{"relay", blocked}
	case f.Opened != nil:
		var owners []string
		for _, owner := range f.Opened {
			owners = append(owners, string(owner))
		}
		opened := "sbxd adds an accept for its links to " + strings.Join(owners, " and ") + " while sandboxes run"
		e.note(check, OK, opened, "")
		return Lane{"kernel", opened}
	}
	e.note(check, OK, "none drops sandboxes' packets", "")
	return Lane{"kernel", "nothing stops the host from forwarding it"}
}
