//go:build network

package tests

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The importer's unit tests take these tables for what Squid does. Here Squid itself is asked.
func TestSquidDecidesAsTheImportersTablesSay(t *testing.T) {
	paths, err := filepath.Glob("../internal/policy/importer/testdata/squid-*.txtar")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			w := newWorld(t)
			archive, err := txtar.ParseFile(path)
			require.NoError(t, err)
			for _, file := range archive.Files {
				w.write("squid/"+file.Name, string(file.Data))
			}
			w.serveSquidRules(w.read("squid/squid.conf"))
			for line := range strings.Lines(w.read("squid/urls")) {
				words := strings.Fields(line)
				method := http.MethodGet
				if len(words) == 3 {
					method = words[1]
				}
				assert.Equal(t, words[0] == "deny", w.squidRefuses(method, words[len(words)-1]), line)
			}
		})
	}
}

// squidRefuses asks Squid for a URL as a client would: for HTTPS, it asks for a tunnel.
func (w world) squidRefuses(method, target string) bool {
	u, err := url.Parse(target)
	require.NoError(w.t, err)
	if u.Scheme == "https" {
		method, target = http.MethodConnect, u.Host
		if u.Port() == "" {
			target += ":443"
		}
	}
	var conn net.Conn
	require.NoError(w.t, w.OnHost(func() (err error) {
		conn, err = net.Dial("tcp", "192.0.2.1:3128")
		return err
	}))
	defer conn.Close()
	require.NoError(w.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: %s\r\nContent-Length: 0\r\n\r\n", method, target, u.Host)
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodHead})
	require.NoError(w.t, err, target)
	defer response.Body.Close()
	if response.StatusCode == http.StatusForbidden {
		return true
	}
	// An allowed request to a port where nothing listens gets a 503.
	require.Contains(w.t, []int{http.StatusOK, http.StatusServiceUnavailable}, response.StatusCode, target)
	return false
}
