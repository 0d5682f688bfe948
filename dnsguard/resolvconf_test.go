package dnsguard

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

func TestTheOrderOfTheSearch(t *testing.T) {
	const list = "search a.test b.test\n"
	long := strings.Repeat("x.", 124) + "x"
	for _, c := range []struct{ conf, name, want string }{
		{"", "db", "db"},
		{list, "db", "db.a.test db.b.test db"},
		{list, "db.prod", "db.prod db.prod.a.test db.prod.b.test"},
		{list, long, long},
		{list + "options ndots:2", "db.prod", "db.prod.a.test db.prod.b.test db.prod"},
		{list + "options ndots:0", "db", "db db.a.test db.b.test"},
		{list + "options no-tld-query", "db", "db.a.test db.b.test"},
		{list + "domain C.test. d.test", "db", "db.c.test db"},
		{list + "search\n search c.test\n;search d.test", "db", "db.a.test db.b.test db"},
		{"search . a.test", "db", "db db.a.test"},
	} {
		require.Equal(t, strings.Fields(c.want), parseResolvConf(c.conf).candidates(c.name, A), c.conf)
	}
	require.Equal(t, []string{"db.prod"}, parseResolvConf(list).candidates("db.prod", Type(dns.TypeTXT)))
}

func TestOptionsStayWithinTheCLibrarysLimits(t *testing.T) {
	for options, want := range map[string]string{
		"":                                  "1 5s 2",
		"ndots:3 timeout:2 attempts:4":      "3 2s 4",
		"ndots:16 timeout:99999 attempts:6": "15 30s 5",
		"ndots:x timeout:0 attempts:0":      "0 1s 1",
	} {
		c := parseResolvConf("options " + options)
		require.Equal(t, want, fmt.Sprint(c.ndots, c.timeoutOf(0), c.attempts), options)
	}
}

func TestWhichServersAreAskedAndForHowLong(t *testing.T) {
	const servers = "nameserver bad\nnameserver 192.0.2.1\nnameserver 2001:db8::1\nnameserver 192.0.2.3\nnameserver 192.0.2.4\n"
	c := parseResolvConf(servers)
	require.Equal(t, "[192.0.2.1:53 [2001:db8::1]:53 192.0.2.3:53]", fmt.Sprint(c.servers))
	require.Equal(t, []time.Duration{5 * time.Second, 3 * time.Second, 6 * time.Second},
		[]time.Duration{c.timeoutOf(0), c.timeoutOf(1), c.timeoutOf(2)})
	require.Equal(t, []int{0, 0}, []int{c.firstServer(), c.firstServer()})

	c = parseResolvConf(servers + "options rotate")
	require.ElementsMatch(t, []int{0, 1, 2}, []int{c.firstServer(), c.firstServer(), c.firstServer()})
}
