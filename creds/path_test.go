package creds

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAKeyGoesOnlyAtItsPlaceInThePath(t *testing.T) {
	expand := strings.NewReplacer("PH", placeholder, "KEY", escapeInPath(realKey)).Replace
	for _, c := range []struct{ template, asked, want string }{
		{"/bot{secret}/", "/botPH/send%2Fit?text=PH", "/botKEY/send%2Fit?text=PH"},
		{"/bot{secret}/", "/botPH/botPH/", "/botKEY/botPH/"},
		{"/bot{secret}/", "/echo/botPH/", "/echo/botPH/"},
		{"/bot{secret}/", "/botmine/send", "/botmine/send"},
		{"/hooks/{secret}", "/hooks/PH", "/hooks/KEY"},
		{"/hooks/{secret}", "/hooks/PH/github", "/hooks/KEY/github"},
		{"/hooks/{secret}", "/hooks/PH.html", "/hooks/PH.html"},
	} {
		got := sent(t, get(t, "https://api.test"+expand(c.asked), http.Header{}), Injection{Key: fixedKey(), Path: c.template})
		require.Equal(t, expand(c.want), got.URL.RequestURI())
	}
}

func TestAKeyInThePathDoesNotComeBack(t *testing.T) {
	echo := server(func(r *http.Request) *http.Response {
		path := r.URL.RequestURI()
		return respond(http.Header{"Location": {path + "/"}}, path+" "+url.QueryEscape(path)+" "+r.URL.Path)
	})
	x := exchange(echo, Injection{Key: fixedKey(), Path: "/bot{secret}/"})
	got, err := x.RoundTrip(get(t, "https://api.test/bot"+placeholder+"/dir", http.Header{}))
	require.NoError(t, err)
	require.Equal(t, "/bot"+placeholder+"/dir/", got.Header.Get("Location"))
	body, err := io.ReadAll(got.Body)
	require.NoError(t, err)
	require.Regexp(t, `^/bot\*+/dir %2Fbot\*+%2Fdir /bot\*+/dir$`, string(body))
}
