package networkworker

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"sbxd/internal/audit"
	"sbxd/internal/egress/relay"
	"sbxd/internal/policy"
	"sbxd/internal/sys/rpc"
)

func TestADecisionIsUsedUntilItIsOldOrTheCacheIsCleared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c cache[string, int]
		asked := 0
		get := func() int { return c.get("key", func() int { asked++; return asked }) }
		require.Equal(t, []int{1, 1}, []int{get(), get()})
		time.Sleep(decisionTime + 1)
		require.Equal(t, []int{2, 2}, []int{get(), get()})
		c.clear()
		require.Equal(t, 3, get())
	})
}

func TestAnAnswerFromBeforeAChangeOfRulesIsNotKept(t *testing.T) {
	var c cache[string, string]
	require.Equal(t, "allow", c.get("key", func() string { c.clear(); return "allow" }))
	require.Equal(t, "deny", c.get("key", func() string { return "deny" }))
}

func TestRecordsAreGatheredButARefusalGoesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		batches := make(chan int, 8)
		o := newOutbox(func(r report) { batches <- len(r.Records) })
		o.add(audit.Record{Verdict: audit.Allow})
		o.add(audit.Record{Verdict: audit.Allow})
		synctest.Wait()
		require.Empty(t, batches)
		require.Equal(t, 2, <-batches)
		o.add(audit.Record{Verdict: audit.Allow})
		o.add(audit.Record{Verdict: audit.Deny})
		synctest.Wait()
		require.Len(t, batches, 1)
	})
}

func TestRecordsThatFindNoRoomAreCountedRefusalsFirst(t *testing.T) {
	counts := map[string]uint64{}
	o := &outbox{timer: time.NewTimer(time.Hour), send: func(sent report) {
		for _, r := range sent.Records {
			counts[string(r.Kind)+string(r.Verdict)] += max(r.Count, 1)
		}
	}}
	for _, verdict := range []audit.Verdict{audit.Deny, audit.Allow} {
		for range maxPending/2 + 3 {
			o.add(audit.Record{Verdict: verdict})
		}
	}
	o.flush()
	require.Equal(t, map[string]uint64{"deny": maxPending / 2, "allow": maxPending / 2, "lost": 6}, counts)
}

func TestTheLedgerEndsTheConnectionsOfAWorkerThatDied(t *testing.T) {
	for complete, want := range map[bool][]string{
		true:  {"open 1 ", "open 2 ", "connect 1 "},
		false: {"open 1 ", "open 2 ", "connect 1 ", "connect 2 killed", "lost 0 killed"},
	} {
		var got []string
		l := newLedger(func(r audit.Record) { got = append(got, fmt.Sprint(r.Kind, " ", r.Conn, " ", r.Error+r.Reason)) })
		l.add(report{Records: []audit.Record{{Kind: audit.Open, Conn: 1}, {Kind: audit.Open, Conn: 2}, {Kind: audit.Connect, Conn: 1}}})
		l.add(report{Records: []audit.Record{{Kind: audit.Policy, Rule: "forged"}, {Kind: audit.DNS}}, Last: complete})
		l.close(errors.New("killed"))
		require.Equal(t, want, got)
	}
}

func TestARequestThatOutlivesItsWorkerStaysOnRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		l := newLedger(func(r audit.Record) {
			got = append(got, fmt.Sprint(r.Kind, r.Path, " ", r.Carried().BytesOut, " ", r.Error))
		})
		o := newOutbox(func(r report) { l.add(r) })
		finish := func(path string, end func()) { o.add(audit.Record{Kind: audit.HTTP, Path: path}); end() }
		o.add(audit.Record{Kind: audit.Open, Conn: 1})
		finish("/quick", o.begin(audit.Record{Path: "/quick"}))
		slow := o.begin(audit.Record{Path: "/slow"})
		o.begin(audit.Record{Path: "/unfinished"})
		time.Sleep(time.Second)
		finish("/slow", slow)
		time.Sleep(time.Second)
		o.flush()
		l.add(report{Conns: []audit.Record{{Conn: 1, Traffic: &audit.Traffic{BytesOut: 900}}}})
		l.close(errors.New("killed"))
		require.Equal(t, []string{"open 0 ", "http/quick 0 ", "http/slow 0 ", "http/unfinished 0 killed", "connect 900 killed", "lost 0 "}, got)
	})
}

func TestRulesReachTheWorkerUnchanged(t *testing.T) {
	var user, admin policy.File
	require.NoError(t, errors.Join(
		user.Add(policy.Allow, "a.test", "*.b.test", "**", "GET,POST https://c.test:8443/v1/**", "udp://d.test:123", "10.0.0.0/8:22", "[2001:db8::1]:443"),
		user.Add(policy.Deny, "https://a.test/admin/*"), admin.Add(policy.Deny, "e.test")))
	user.Credentials = map[string]policy.Credential{"k": {Inject: []policy.Injection{{On: "api.test,api.test:9443"}}}}
	p, err := user.Policy(true, policy.Bounds{HasCeiling: true, Ceiling: user.Allow, Deny: admin.Deny})
	require.NoError(t, err)
	data, err := rpc.Marshal(p.Rules())
	require.NoError(t, err)
	received, err := rpc.Unmarshal[policy.Rules](data)
	require.NoError(t, err)
	require.Equal(t, p.Rules(), received)
}

func TestALookupDoesNotWaitForTheLockThatEndsAnIdleWorker(t *testing.T) {
	var m Manager
	m.mu.Lock()
	defer m.mu.Unlock()
	uses := make(chan []relay.Use, 1)
	go func() { uses <- m.InUse() }()
	select {
	case got := <-uses:
		require.Empty(t, got)
	case <-time.After(callTimeout):
		require.Fail(t, "the worker would have been killed by now")
	}
}
