package main

import (
	"fmt"
	"strings"

	"sbxd/bench/load"
)

const (
	onePathName   = "1 path rule"
	manyPathsName = "50,000 path rules"
)

// paths measures requests to a host that has only rules about paths.
func (b *bench) paths() []table {
	const needed = "GET " + allowRule + "/small"
	one := b.onWebSite(onePathName, func(s *site, e *entrant) error { return s.sandboxedUnder(e, needed) })
	many := b.onWebSite(manyPathsName, func(s *site, e *entrant) error {
		patterns := []string{"/small%d", "/repos/team/repo%d/**", "/*/issues/%d", "/**/file%d", "/s%d-*.tgz", "/*-%d-*"}
		var rules strings.Builder
		for n := range manyRules - 1 {
			fmt.Fprintf(&rules, "GET "+allowRule+patterns[n%len(patterns)]+"\n", n)
		}
		if err := s.write("rules", rules.String()); err != nil {
			return err
		}
		return s.sandboxedUnder(e, needed, "--allow-file", s.path("rules"))
	})
	return b.compete([]work{
		{table{ID: "paths-latency", Title: "Request latency under path rules, p50", Unit: "µs", Per: "request"}, load.Order{Op: load.Latency}},
		{table{ID: "paths-requests", Title: "Requests under path rules", Unit: "requests/s", Per: "request", Rate: true}, load.Order{Op: load.Requests}},
	}, one, many)
}
