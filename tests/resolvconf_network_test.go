//go:build network

package tests

import (
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// zone has the names that the nameServers know. Any name below broken.example is answered with SERVFAIL.
var zone = map[string]string{
	"db.a.example.":             "A 203.0.113.1",
	"db.b.example.":             "A 203.0.113.2",
	"wiki.b.example.":           "A 203.0.113.3",
	"api.prod.a.example.":       "A 203.0.113.4",
	"both.example.":             "A 203.0.113.5",
	"both.example.a.example.":   "A 203.0.113.6",
	"public.example.":           "A 203.0.113.7",
	"bare.":                     "A 203.0.113.8",
	"db.":                       "A 203.0.113.9",
	"mixed.a.example.":          "AAAA 2001:db8::a",
	"mixed.b.example.":          "A 203.0.113.11",
	"noaddress.a.example.":      `TXT "none"`,
	"noaddress.b.example.":      "A 203.0.113.12",
	"public.example.b.example.": "A 203.0.113.13",
}

// The addresses of the nameServers, by how each behaves.
const (
	promptDNS   = "203.0.113.51"
	slowDNS     = "203.0.113.52" // answers after 2.5 s
	silentDNS   = "203.0.113.53"
	failingDNS  = "203.0.113.54"
	refusingDNS = "203.0.113.55"
	lossyDNS    = "203.0.113.56" // drops each question twice
	tcpOnlyDNS  = "203.0.113.57"
	closedDNS   = "203.0.113.58" // nothing listens there
)

type nameServers struct {
	mu    sync.Mutex
	times map[dns.Question]int
	asked []string // "NAME@SERVER" of the questions for IPv4 addresses
}

func (w world) serveZone() *nameServers {
	w.onTheInternet("sysctl -qw net.ipv4.icmp_ratemask=0") // so that a closed port always says so
	n := &nameServers{times: map[dns.Question]int{}}
	for _, addr := range []string{promptDNS, slowDNS, silentDNS, failingDNS, refusingDNS, lossyDNS, tcpOnlyDNS} {
		udp, tcp := &dns.Server{Handler: n}, &dns.Server{Handler: n}
		require.NoError(w.t, w.OnInternet(func() (err error) {
			if udp.PacketConn, err = net.ListenPacket("udp", addr+":53"); err == nil {
				tcp.Listener, err = net.Listen("tcp", addr+":53")
			}
			return err
		}))
		go udp.ActivateAndServe()
		go tcp.ActivateAndServe()
		w.t.Cleanup(func() { udp.Shutdown(); tcp.Shutdown() })
	}
	return n
}

func (n *nameServers) ServeDNS(rw dns.ResponseWriter, query *dns.Msg) {
	q, reply := query.Question[0], new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	server, _, _ := net.SplitHostPort(rw.LocalAddr().String())
	n.mu.Lock()
	n.times[q]++
	times := n.times[q]
	if asked := q.Name + "@" + server; q.Qtype == dns.TypeA && !slices.Contains(n.asked, asked) {
		n.asked = append(n.asked, asked)
	}
	n.mu.Unlock()
	text, exists := zone[q.Name]
	switch {
	case server == silentDNS, server == lossyDNS && times <= 2, server == tcpOnlyDNS && rw.LocalAddr().Network() == "udp":
		return
	case server == failingDNS, strings.HasSuffix(q.Name, ".broken.example."):
		reply.Rcode = dns.RcodeServerFailure
	case server == refusingDNS:
		reply.Rcode = dns.RcodeRefused
	case !exists:
		reply.Rcode = dns.RcodeNameError
	case strings.HasPrefix(text, dns.TypeToString[q.Qtype]+" "):
		reply.Answer = []dns.RR{must(dns.NewRR(q.Name + " 60 " + text))}
	}
	if server == slowDNS {
		time.Sleep(2500 * time.Millisecond)
	}
	rw.WriteMsg(reply)
}

// forget returns what was asked, and starts afresh.
func (n *nameServers) forget() (asked []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	asked, n.asked, n.times = n.asked, nil, map[dns.Question]int{}
	return slices.Sorted(slices.Values(asked))
}

// resolvCase is a resolv.conf with ; between its lines, a name, and the address or the error that getaddrinfo gives.
type resolvCase struct{ conf, name, want string }

const getaddrinfo = `#include <netdb.h>
#include <stdio.h>
int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
	char text[64];
	int err = getaddrinfo(argv[1], NULL, &hints, &found);
	if (err) return printf("%s", err == EAI_AGAIN ? "try again" : "not found") < 0;
	for (; found; found = found->ai_next)
		if (!getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST)) printf("%s", text);
}`

// agreesWithGlibc runs one program on the host and in a sandbox. Both must get the same from the same questions.
func agreesWithGlibc(t *testing.T, cases []resolvCase) {
	w := newWorld(t)
	servers := w.serveZone()
	ann, _ := w.team()
	w.host("gcc -o " + ann.home + "/project/lookup " + w.write("lookup.c", getaddrinfo))
	require.NoError(t, w.WriteHostFile("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n"))
	var names []string
	for _, c := range cases {
		names = append(names, c.name)
	}
	ann.does("sbxd run -d --name box --allow " + strings.Join(names, ","))
	for _, c := range cases {
		require.NoError(t, w.WriteHostFile("resolv.conf", strings.ReplaceAll(c.conf, "; ", "\n")+"\n"))
		assert.Equal(t, c.want, ann.does("./lookup "+c.name), "on the host: %v", c)
		byGlibc := servers.forget()
		assert.Equal(t, c.want, ann.does("sbxd exec box ./lookup "+c.name), "inside: %v", c)
		assert.Equal(t, byGlibc, servers.forget(), "the questions: %v", c)
	}
}

func nameservers(addrs ...string) string {
	return "nameserver " + strings.Join(addrs, "; nameserver ") + "; "
}

func TestSearchListsAgreeWithGlibc(t *testing.T) {
	one := nameservers(promptDNS)
	list := one + "search a.example b.example; "
	agreesWithGlibc(t, []resolvCase{
		{list, "db", "203.0.113.1"},
		{list, "wiki", "203.0.113.3"},
		{list, "bare", "203.0.113.8"},
		{list, "nowhere", "not found"},
		{list, "nowhere.example", "not found"},
		{list, "api.prod", "203.0.113.4"},
		{list, "both.example", "203.0.113.5"},
		{list, "noaddress", "203.0.113.12"},
		{list + "options ndots:2", "both.example", "203.0.113.6"},
		{list + "options ndots:5", "public.example", "203.0.113.13"},
		{list + "options ndots:5", "db.b.example", "203.0.113.2"},
		{list + "options ndots:0", "db", "203.0.113.9"},
		{list + "options ndots:0", "wiki", "203.0.113.3"},
		{list + "options ndots:5; options edns0 ndots:1", "both.example", "203.0.113.5"},
		{list + "options ndots:99", "both.example", "203.0.113.6"},
		{list + "options no-tld-query", "bare", "not found"},
		{list + "domain b.example", "db", "203.0.113.2"},
		{list + "search b.example. a.example.", "db", "203.0.113.2"},
		{list + "#search b.example;  search b.example", "db", "203.0.113.1"},
		{one + "domain b.example; search a.example", "db", "203.0.113.1"},
		{one + "search .", "db", "203.0.113.9"},
		{one + "search 1.example 2.example 3.example 4.example 5.example 6.example b.example", "db", "203.0.113.2"},
		{one + "search broken.example b.example", "db", "203.0.113.2"},
		{one + "search broken.example", "bare", "203.0.113.8"},
		{one + "search broken.example", "nowhere.example", "not found"},
		{one + "search broken.example", "nowhere", "try again"},
		{list, "mixed", "2001:db8::a"},
	})
}

func TestTimeoutsAgreeWithGlibc(t *testing.T) {
	const name, found, brief = "public.example", "203.0.113.7", "search .; options timeout:1 "
	agreesWithGlibc(t, []resolvCase{
		{nameservers(slowDNS), name, found},
		{nameservers(slowDNS) + brief + "attempts:1", name, "try again"},
		{nameservers(silentDNS, promptDNS) + brief, name, found},
		{nameservers(silentDNS, promptDNS), name, found},
		{nameservers(closedDNS, promptDNS), name, found},
		{nameservers(failingDNS, refusingDNS, promptDNS), name, found},
		{nameservers(failingDNS, refusingDNS, closedDNS, promptDNS) + "search .", name, "try again"},
		{nameservers(lossyDNS) + brief + "attempts:3", name, found},
		{nameservers(silentDNS) + brief, name, "try again"},
		{nameservers(tcpOnlyDNS) + "options use-vc", name, found},
	})
}
