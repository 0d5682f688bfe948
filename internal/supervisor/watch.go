package supervisor

import (
	"cmp"
	"slices"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/policy"
)

func (s *sandbox) watch(conn *api.Conn, request *api.Watch) error {
	a := &api.Activity{Log: s.journal.store.Log()}
	a.UID = s.Caller.UID
	var rules *policy.Policy
	_ = s.inBox(func(b *box) error { // between boxes, nothing is open
		a.Conns, a.Questions, rules = b.firewall.Conns(), b.firewall.Questions(), b.firewall.Policy()
		return nil
	})
	a.Totals, a.Refused = s.journal.measure(a.Conns)
	a.Refused = slices.DeleteFunc(a.Refused, func(r audit.Record) bool { return rules != nil && allowedSince(rules, r) })
	if a.Open = len(a.Conns); request.MaxConns != nil && *request.MaxConns < a.Open {
		slices.SortFunc(a.Conns, func(a, b audit.Record) int { return cmp.Compare(b.Carried().Bytes(), a.Carried().Bytes()) })
		a.Conns = a.Conns[:max(*request.MaxConns, 0)]
	}
	slices.SortFunc(a.Conns, func(a, b audit.Record) int { return cmp.Compare(a.Conn, b.Conn) })
	for _, records := range [][]audit.Record{a.Conns, a.Questions} {
		for i, r := range records {
			records[i] = s.stamp(r)
		}
	}
	return api.Send(conn, api.Event{Activity: a})
}

func allowedSince(rules *policy.Policy, refusal audit.Record) bool {
	verdict, _ := rules.Check(refusal.Remedy) // with no remedy, it denies
	// Check knows no addresses, so to it the wildcard in front of a private one allows the name.
	return verdict.Allow && (policy.Reason(refusal.Reason) != policy.PrivateAddress || verdict.Rule == refusal.Remedy)
}
