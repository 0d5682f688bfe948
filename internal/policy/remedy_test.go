package policy

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARemedyMeansExactlyWhatWasRefused(t *testing.T) {
	p := build(t, "https://a.test/v1/**")
	for request, want := range map[string]string{
		"POST /x/y": "POST https://a.test/x/y", "GET /a,b.test": "GET https://a.test/a%2Cb.test", "GET /a%20b.test": "GET https://a.test/a%20b.test",
		"** /x": "", "evil.test /x": "", "get /x": "", "GET,PUT /x": "", "GET /**": "", "GET /%2a": "", "GET /x*": "", "GET /": "", "GET /a%2fb": "",
	} {
		method, path, _ := strings.Cut(request, " ")
		req := Request{"a.test", WebTLS, method, path}
		v := p.Request(req)
		require.False(t, v.Allow)
		require.Equal(t, want, v.Remedy, request)
		if want != "" {
			require.True(t, build(t, want).Request(req).Allow, request)
		}
	}
	for name, want := range map[Name]string{"b.test": "b.test", "192.0.2.7": "", "0xc0000207": "", "--help": "", "localhost": ""} {
		_, v := p.Openings(name)
		require.Equal(t, want, v.Remedy)
		_, v = p.Connect(name, WebPlain)
		require.Equal(t, want, v.Remedy)
	}
}
