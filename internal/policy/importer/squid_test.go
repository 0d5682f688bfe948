package importer

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type modelRequest struct{ method, name, port string }

// modelACL is the plainest reading of an ACL with one value.
type modelACL struct{ kind, value string }

func (a modelACL) matches(r modelRequest) bool {
	switch a.kind {
	case "port":
		return r.port == a.value
	case "method":
		return r.method == a.value
	}
	return r.name == a.value || a.value[0] == '.' && strings.HasSuffix("."+r.name, a.value)
}

func TestRandomSquidRulesNeverAllowMoreAndSayWhenLess(t *testing.T) {
	acls := []modelACL{{"port", "443"}, {"port", "80"}, {"port", "22"}, {"method", "CONNECT"}, {"method", "POST"}}
	for _, name := range strings.Fields("a.test .a.test b.a.test .b.a.test c.b.a.test .z.test") {
		acls = append(acls, modelACL{"dstdomain", name})
	}
	var requests []modelRequest
	for _, name := range strings.Fields("a.test x.a.test b.a.test x.b.a.test c.b.a.test x.c.b.a.test z.test x.test") {
		requests = append(requests, modelRequest{"CONNECT", name, "443"}, modelRequest{"GET", name, "80"},
			modelRequest{"POST", name, "80"}, modelRequest{"CONNECT", name, "22"})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var config strings.Builder
		for i, a := range acls {
			fmt.Fprintln(&config, "acl", i, a.kind, a.value)
		}
		decided, allow := map[modelRequest]bool{}, false
		for range 1 + random.IntN(5) {
			allow = random.IntN(2) == 0
			config.WriteString("http_access " + map[bool]string{true: "allow", false: "deny"}[allow])
			matching := slices.Clone(requests)
			for range 1 + random.IntN(2) {
				i, negated := random.IntN(len(acls)), random.IntN(5) == 0
				config.WriteString(map[bool]string{true: " !", false: " "}[negated] + strconv.Itoa(i))
				matching = slices.DeleteFunc(matching, func(r modelRequest) bool { return acls[i].matches(r) == negated })
			}
			config.WriteString("\n")
			for _, r := range matching {
				if _, done := decided[r]; !done {
					decided[r] = allow
				}
			}
		}
		result, err := importText(config.String())
		require.NoError(t, err)
		p, notes := load(t, result), fmt.Sprint(result.Notes)
		for _, r := range requests {
			want, done := decided[r]
			want = want || !done && !allow
			url := fmt.Sprintf("%s http://%s/", r.method, r.name)
			if r.method == "CONNECT" {
				url = map[string]string{"443": "https://", "22": "tcp://"}[r.port] + r.name + ":" + r.port
			}
			verdict, err := p.Check(url)
			require.NoError(t, err)
			excused := strings.Contains(notes, "loses what Squid allows") || r.port == "22" && strings.Contains(notes, "more ports")
			require.True(t, verdict.Allow == want || want && excused, "%s\n%s%+v", url, &config, result)
		}
	}
}
