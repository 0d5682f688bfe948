package policy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var normalForms = map[string]string{
	" API.Example.COM. ":                    "api.example.com",
	"example.com/":                          "example.com",
	"a.test,b.test , c.test d.test,":        "a.test b.test c.test d.test",
	"*.Bücher.example":                      "*.xn--bcher-kva.example",
	"https://EU-*-Api.Bücher.example.:8443": "https://eu-*-api.xn--bcher-kva.example:8443",
	"**.example.com":                        "**.example.com",
	".example.com":                          ".example.com",
	"*.githubusercontent.com":               "*.githubusercontent.com",
	"_srv.r3---sn.test":                     "_srv.r3---sn.test",
	"**":                                    "**",
	"**:22":                                 "**:22",
	"db.example.com:5432":                   "db.example.com:5432",
	"HTTPS://host:443/":                     "https://host",
	"https://a.test/,https://b.test:8443":   "https://a.test https://b.test:8443",
	"tcp://host:443":                        "tcp://host:443",
	"udp://host:123":                        "udp://host:123",
	"head, get https://host/v1/**":          "GET,HEAD https://host/v1/**",
	"https://host/**":                       "https://host",
	"https://host/a,b/%40team%2flib/":       "https://host/a%2Cb/@team/lib",
	"github.com/acme/*":                     "github.com/acme/*",
	"192.0.2.7:22":                          "192.0.2.7:22",
	"10.0.0.0/8:443":                        "10.0.0.0/8:443",
	"0.0.0.0/0":                             "0.0.0.0/0",
	"udp://192.0.2.0/24":                    "udp://192.0.2.0/24",
	"[2001:DB8::1]:443":                     "[2001:db8::1]:443",
	"2001:db8::1":                           "2001:db8::1",
	"2001:db8::/32:443,[2001:db8::]/32:80":  "[2001:db8::/32]:443 [2001:db8::/32]:80",
	"::ffff:192.0.2.7":                      "192.0.2.7",
	"host.sbxd.internal:11434":              "host.sbxd.internal:11434",
}

func TestNormalForms(t *testing.T) {
	for text, want := range normalForms {
		rules, err := Parse(text, Allow)
		require.NoError(t, err, text)
		require.Equal(t, want, strings.Join(Texts(rules), " "))
	}
}

func TestBadRules(t *testing.T) {
	for text, want := range map[string]string{
		"":                    "empty rule",
		"*":                   "** for every public name",
		"a.*.test":            "a wildcard is",
		"*example.com":        "anyone can register",
		"example*.co.uk":      "anyone can register",
		"example*":            "a wildcard is",
		"example*.":           "a wildcard is",
		"*a*.example.com":     "a wildcard is",
		"**-a.example.com":    "a wildcard is",
		".a*.example.com":     "a wildcard is",
		"*.a*.example.com":    "a wildcard is",
		"bü*.example.com":     "ASCII letters",
		"19*.0.2.7":           "neither a name nor an address",
		"*.com":               "anyone can register",
		"**.co.uk":            "anyone can register",
		".org":                "anyone can register",
		"a..test":             "not a valid host name",
		"a.test:0":            "1 to 65535",
		"a.test:":             "1 to 65535",
		"a.test:80-90":        "1 to 65535",
		"192.0.2.300":         "neither a name nor an address",
		"10.0.0.1/8":          "write 10.0.0.0/8 or 10.0.0.1",
		"10.0.0.0/33":         "write an address like",
		"fe80::1%eth0":        "write an address like",
		"ssh://a.test":        "tcp://host:22",
		"tcp://a.test":        "needs a port",
		"git@a.test":          "no user name",
		"127.0.0.1:80":        "host.sbxd.internal:PORT",
		"localhost:80":        "host.sbxd.internal:PORT",
		"PSOT https://a.test": "PSOT is not an HTTP method",
		"GET a.test:8080":     "need https:// or http://",
		"GET 192.0.2.7":       "need a host name",
		"https://a.test/x?y":  "no query",
		"https://a.test/../x": ". or .. segment",
		"https://a.test/x**":  "whole segment",
	} {
		_, err := Parse(text, Allow)
		require.ErrorContains(t, err, want, text)
	}
	_, err := Parse("*.com, tcp://a.test, 127.0.0.1", Deny)
	require.NoError(t, err)
}

func FuzzParse(f *testing.F) {
	for text := range normalForms {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rules, _ := Parse(text, Allow)
		for _, rule := range rules {
			again, err := Parse(rule.String(), Allow)
			require.NoError(t, err)
			require.Equal(t, []Rule{rule}, again)
		}
	})
}

func TestFileErrors(t *testing.T) {
	for text, want := range map[string]string{
		`{"alow": []}`:                           `p.json:1: unknown key "alow"; did you mean "allow"?`,
		"{\"deny\": [],\n\"deny\": []}":          `p.json:2: repeated key "deny"`,
		"{\"allow\": [\n\"a.test\",\n\"*\"]}":    `p.json:3: bad rule "*"`,
		`{"allow": "a.test"}`:                    "p.json:1: expected a list",
		`{"allow": [1]}`:                         "p.json:1: expected a string",
		"\n[]":                                   "p.json:2: expected an object",
		"{\n\"allow\": [\"a.test\" \"b.test\"]}": "p.json:2: not valid JSON",
		`{"version": 2}`:                         "upgrade sbxd",
		" ":                                      "the file is empty",
		strings.Repeat("[", 4<<20):               "brackets",
	} {
		_, err := ParseFile(Origin{Name: "p.json"}, []byte(text))
		require.ErrorContains(t, err, want)
	}
}

func TestFileWithComments(t *testing.T) {
	f, err := ParseFile(Origin{Name: "p.json"}, []byte(`{"version": 1, /* x */ "allow": ["a.test",], "env": {"CI": "1"},} // end`))
	require.NoError(t, err)
	require.Equal(t, []string{"a.test"}, Texts(f.Allow))
	require.Equal(t, map[string]string{"CI": "1"}, f.Env)
}

func TestList(t *testing.T) {
	f, err := ParseList("list", []byte("# Squid\n.example.com\n\n  a.test # why\nb.test"))
	require.NoError(t, err)
	require.Equal(t, []string{".example.com", "a.test", "b.test"}, Texts(f.Allow))

	var many strings.Builder
	for i := range MaxRules + 1 {
		fmt.Fprintf(&many, "h%d.test\n", i)
	}
	_, err = ParseList("list", []byte(many.String()))
	require.ErrorContains(t, err, "list:50001: more than 50000 rules")
}
