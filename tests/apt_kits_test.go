//go:build kits

package tests

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheAptKitAllowsEachFormOfSource(t *testing.T) {
	f := newWorld(t).withFeeds()
	f.host(`cd /etc/apt
		printf '# http://comment.test/\nhttp://first.test/ubuntu/\tpriority:1\r\nhttps://second.test/ubuntu/\tpriority:2' >list.txt
		echo http://packed.test/debian | gzip >packed.gz
		printf 'Types: deb\nURIs: mirror+file:/etc/apt/list.txt https://deb822.test/\nSuites: a b\nComponents: main\n\n' >sources.list.d/a.sources
		printf 'Enabled: no\nTypes: deb\nURIs: http://disabled.test/\nSuites: a\nComponents: main\n' >>sources.list.d/a.sources
		printf 'deb %s a main\n' mirror+file:///etc/apt/packed.gz mirror+file:/absent mirror://lists.test/all.txt \
			mirror+https://secure.test/all.txt http://port.test:8080/ file:/srv/apt >sources.list`)
	const allowed = "http://first.test https://first.test https://second.test http://packed.test https://deb822.test " +
		"http://lists.test https://secure.test http://port.test:8080"
	const refused = "http://comment.test http://disabled.test http://second.test https://port.test"
	r := f.inside("--kit apt", "for url in "+allowed+" "+refused+"; do if curl -fso /dev/null $url; then printf '%s ' $url; fi; done")
	require.Equal(t, allowed+" ", r.stdout, r.stderr)
}

func TestASetupInstallsFromAMirrorListDespiteRedirects(t *testing.T) {
	f := newWorld(t).withFeeds()
	feed := f.aptFeed("gh", "")
	f.Origin.HandleFunc("mirror.test/", func(rw http.ResponseWriter, r *http.Request) {
		if r.TLS == nil {
			http.Redirect(rw, r, "https://mirror.test"+r.URL.Path, http.StatusMovedPermanently)
			return
		}
		feed.ServeHTTP(rw, r)
	})
	f.redirectAll("moved.test/", "http://cdn.test")
	f.Origin.Handle("cdn.test/", feed)
	f.write("without.json", `{"setup": {"run": ["dpkg --no-triggers --remove gh; rm -f /usr/local/bin/gh"]}}`)
	flags := "--kit " + f.Dir + "/without.json --kit github"

	f.host(`echo http://mirror.test/ >/etc/apt/list.txt
		printf 'deb [trusted=yes] %s ./\n' mirror+file:/etc/apt/list.txt http://moved.test/ >/etc/apt/sources.list`)
	r := f.inside(flags, "gh")
	require.Equal(t, result{0, "installed\n", r.stderr}, r)
	require.NotEmpty(t, f.Origin.Requests("moved.test"))

	// Now only the source that redirects has the package.
	f.host(`echo 'deb [trusted=yes] http://moved.test/ ./' >/etc/apt/sources.list`)
	f.setEnv(`, "ROUND": "2"`)
	r = f.inside(flags, "gh")
	require.Equal(t, 125, r.status, r.stderr)
	require.Contains(t, r.stderr, "cdn.test")
	require.Contains(t, r.stderr, "APT_EXTRA_URLS")
	require.Empty(t, f.Origin.Requests("cdn.test"))
	f.setEnv(`, "APT_EXTRA_URLS": "http://cdn.test"`)
	r = f.inside(flags, "gh")
	require.Equal(t, result{0, "installed\n", r.stderr}, r)
}
