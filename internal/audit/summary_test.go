package audit

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// story has a download, a connection that is cut, one still open with a refused request, and one explained refusal.
var story = []Record{
	{Kind: DNS, Verdict: Allow, Name: "a.test", Type: "A"},
	{Kind: Open, Verdict: Allow, Name: "a.test", Conn: 1},
	{Kind: Connect, Verdict: Allow, Name: "a.test", Conn: 1, Traffic: &Traffic{BytesOut: 10, BytesIn: 1000}},
	{Kind: Open, Verdict: Allow, Name: "a.test", Conn: 2},
	{Kind: Policy, Verdict: Deny, Rule: "a.test"},
	{Kind: Connect, Verdict: Deny, Name: "a.test", Conn: 2, Traffic: &Traffic{BytesOut: 1, BytesIn: 100}},
	{Kind: Open, Verdict: Allow, Name: "b.test", Conn: 3},
	{Kind: HTTP, Verdict: Deny, Name: "b.test", Conn: 3},
	{Kind: DNS, Verdict: Deny, Name: "c.test", Type: "A"},
	{Kind: DNS, Verdict: Deny, Name: "c.test", Type: "AAAA"},
	{Kind: HTTP, Verdict: Deny, Name: "c.test", Conn: 4},
	{Kind: Connect, Verdict: Deny, Name: "c.test", Conn: 4, Traffic: &Traffic{BytesOut: 500}},
	{Kind: DNS, Verdict: Deny, Name: "1.0.19.198.in-addr.arpa", Type: "PTR"},
	{Kind: Lost, Count: 7},
}

var stillOpen = []Record{
	{Name: "a.test", Conn: 1, Traffic: &Traffic{BytesIn: 900}}, // it ended after it was listed
	{Name: "b.test", Conn: 3, Traffic: &Traffic{BytesOut: 5, BytesIn: 50}},
}

func TestSummary(t *testing.T) {
	var s Summary
	for _, r := range story {
		s.Add(r)
	}
	for _, r := range stillOpen {
		s.AddOpen(r)
	}
	var rows []string
	for _, h := range s.Hosts() {
		rows = append(rows, fmt.Sprint(h.Name, " ", h.Connections, h.BytesOut, h.BytesIn, h.Refusals()))
	}
	require.Equal(t, []string{"a.test 2 11 1100 1", "b.test 1 5 50 1", "c.test 0 0 0 1"}, rows)
	require.EqualValues(t, 7, s.Lost)
}

func TestMeterCountsEachByteOnce(t *testing.T) {
	var m Meter
	for _, r := range story {
		m.Add(r)
	}
	want := Totals{Lookups: Tally{1, 2}, Connections: Tally{3, 2}, Requests: Tally{0, 2}, BytesOut: 16, BytesIn: 1150, Lost: 7}
	require.Equal(t, want, m.Totals(stillOpen))
	require.Equal(t, want, m.Totals(stillOpen))
	require.Equal(t, want, m.Totals(nil), "between a connection's end and its record")
	m.Add(Record{Kind: Connect, Verdict: Allow, Conn: 3, Traffic: &Traffic{BytesOut: 5, BytesIn: 60}})
	want.BytesIn += 10
	require.Equal(t, want, m.Totals(nil))
}

func TestMeterKeepsTheLatestRefusals(t *testing.T) {
	var m Meter
	for i := range 1000 {
		m.Add(Record{Time: Time{time.Unix(int64(i), 0)}, Kind: DNS, Verdict: Deny, Name: fmt.Sprint(i, ".test")})
		require.LessOrEqual(t, len(m.refused), 2*maxRefused)
	}
	require.Equal(t, "999.test", m.Refused()[0].Name)
}

func TestSize(t *testing.T) {
	for bytes, want := range map[uint64]string{0: "0 B", 999: "999 B", 1000: "1 kB", 999_499: "999 kB", 999_500: "1 MB", 3_141_592: "3.14 MB", 1<<64 - 1: "18.4 EB"} {
		require.Equal(t, want, Size(bytes))
	}
}

func TestAFailedLookupShowsUntilOneSucceeds(t *testing.T) {
	var s Summary
	after := func(kind, failure string, addrs ...netip.Addr) string {
		s.Add(Record{Kind: DNS, Verdict: Allow, Name: "a.test", Type: kind, Error: failure, Addrs: addrs})
		return s.Hosts()[0].LookupError
	}
	require.Equal(t, "no such name", after("A", "no such name"))
	require.Empty(t, after("A", "", netip.MustParseAddr("192.0.2.7")))
	require.Empty(t, after("AAAA", "timeout"))
	require.Empty(t, after("SRV", "no such name"))
	require.Equal(t, "timeout", after("A", "timeout"))
}
