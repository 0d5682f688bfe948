package dnsguard

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// The C library's limits.
const (
	maxServers  = 3
	maxNdots    = 15
	maxAttempts = 5
	maxTimeout  = 30 * time.Second
)

// localServers are asked when resolv.conf names none: the C library's default, and systemd-resolved's stub.
// A public resolver would learn names that the host's owner never meant to send there.
var localServers = []string{"127.0.0.1", "127.0.0.53"}

// config is what resolv.conf and the hosts file say. resolv.conf(5) describes the options.
type config struct {
	dialer   *net.Dialer // may be nil
	servers  []netip.AddrPort
	search   []string // "" is the root
	ndots    int
	timeout  time.Duration
	attempts int

	rotate, useTCP, noAAAA, noTLDQuery bool

	hosts map[string][]netip.Addr
	asked atomic.Uint32 // questions so far, for rotate
}

func parseResolvConf(text string) *config {
	c := &config{ndots: 1, timeout: 5 * time.Second, attempts: 2}
	for line := range strings.Lines(text) {
		keyword, args := splitLine(line)
		if len(args) == 0 || !strings.HasPrefix(line, keyword) { // the C library ignores an indented line
			continue
		}
		switch keyword {
		case "nameserver":
			c.addServer(args[0])
		case "domain":
			c.setSearch(args[:1])
		case "search":
			c.setSearch(args)
		case "options":
			for _, option := range args {
				c.setOption(option)
			}
		}
	}
	if c.servers == nil {
		for _, server := range localServers {
			c.addServer(server)
		}
	}
	return c
}

func (c *config) addServer(text string) {
	addr, err := netip.ParseAddr(text)
	if err == nil && len(c.servers) < maxServers {
		c.servers = append(c.servers, netip.AddrPortFrom(addr, 53))
	}
}

func (c *config) setSearch(domains []string) {
	c.search = nil
	for _, domain := range domains {
		c.search = append(c.search, plain(strings.TrimPrefix(domain, ".")))
	}
}

func (c *config) setOption(option string) {
	name, value, _ := strings.Cut(option, ":")
	parsed, _ := strconv.ParseUint(value, 10, 16) // what is no number is zero, and what is too large is the largest
	number := int(parsed)
	switch name {
	case "ndots":
		c.ndots = min(number, maxNdots)
	case "timeout":
		c.timeout = min(time.Duration(number)*time.Second, maxTimeout)
	case "attempts":
		c.attempts = max(min(number, maxAttempts), 1)
	case "rotate":
		c.rotate = true
	case "use-vc":
		c.useTCP = true
	case "no-aaaa":
		c.noAAAA = true
	case "no-tld-query", "no_tld_query":
		c.noTLDQuery = true
	}
}

// timeoutOf returns how long the C library waits for the server at an index, in each attempt.
func (c *config) timeoutOf(index int) time.Duration {
	timeout := c.timeout
	if index > 0 {
		timeout = (timeout << min(index, maxServers) / time.Duration(len(c.servers))).Truncate(time.Second)
	}
	return max(timeout, time.Second)
}

// firstServer returns the index of the server that gets the next question first.
func (c *config) firstServer() int {
	if !c.rotate {
		return 0
	}
	return int(c.asked.Add(1) % uint32(len(c.servers)))
}
