package tests

import (
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
)

// withKey injects on ports that speak HTTP/2 and HTTP/1.1 alone.
func (w world) withKey() string {
	return w.injecting(`{"on": "api.test,api.test:9443", "header": "X-Key"}, {"on": "api.test,api.test:9443", "basic": "me"}`)
}

func TestStreamsAreNotHeldUp(t *testing.T) {
	w := newKeyWorld(t)
	w.Origin.HandleFunc("/events/{kind}/{gate}", func(rw http.ResponseWriter, r *http.Request) {
		var out io.Writer = rw
		flush := func() { rw.(http.Flusher).Flush() }
		switch r.PathValue("kind") {
		case "sse":
			rw.Header().Set("Content-Type", "text/event-stream")
		case "sized":
			rw.Header().Set("Content-Length", "8")
		case "gzip":
			rw.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(rw)
			defer zipped.Close()
			out, flush = zipped, func() { zipped.Flush(); rw.(http.Flusher).Flush() }
		}
		io.WriteString(out, "one\n")
		flush()
		w.Origin.Gate(r.PathValue("gate")).Pass(r)
		io.WriteString(out, "two\n")
	})
	w.serveOpener()
	out := w.ok(w.withKey(), `for kind in sse plain sized gzip; do for v in --http1.1 --http2; do for port in 443 9443; do
		curl -sSN --compressed $v https://api.test:$port/events/$kind/$kind$v$port | { read first; curl -sS https://api.test/open/$kind$v$port; echo $first $(cat); }
	done; done; done`)
	require.Equal(t, strings.Repeat("one two\n", 16), out)
}

func TestEchoedKeysAreMasked(t *testing.T) {
	w := newKeyWorld(t)
	type flusher interface {
		io.WriteCloser
		Flush() error
	}
	w.Origin.HandleFunc("/echo/{coding}", func(rw http.ResponseWriter, r *http.Request) {
		echo := r.Header.Get("X-Key") + " " + r.Header.Get("Authorization")
		rw.Header().Set("Link", echo)
		rw.WriteHeader(http.StatusEarlyHints)
		rw.Header().Set("Content-Encoding", strings.TrimPrefix(r.PathValue("coding"), "raw-"))
		rw.Header().Set(r.Header.Get("X-Key"), "as a name")
		rw.Header().Set("Trailer", "X-Late")
		encoder := map[string]func() flusher{
			"gzip": func() flusher { return gzip.NewWriter(rw) }, "deflate": func() flusher { return zlib.NewWriter(rw) },
			"raw-deflate": func() flusher { f, _ := flate.NewWriter(rw, 1); return f },
			"br":          func() flusher { return brotli.NewWriter(rw) }, "zstd": func() flusher { z, _ := zstd.NewWriter(rw); return z },
		}[r.PathValue("coding")]
		var out io.Writer = rw
		if encoder != nil {
			e := encoder()
			defer e.Close()
			out = e
		}
		for _, c := range []byte("<" + echo + ">\n") {
			out.Write([]byte{c})
			if e, ok := out.(flusher); ok {
				e.Flush()
			}
			rw.(http.Flusher).Flush()
		}
		rw.Header().Set("X-Late", echo)
	})
	for _, coding := range []string{"identity", "gzip", "deflate", "raw-deflate", "br", "zstd"} {
		out := w.ok(w.withKey(), "for a in 443/echo 9443/echo; do for v in --http1.1 --http2; do curl -fsSi --compressed $v https://api.test:$a/"+coding+"; done; done")
		require.Len(t, regexp.MustCompile(`<.{3}\*+ Basic .{3}\*+=*>`).FindAllString(out, -1), 4, out)
		require.Len(t, regexp.MustCompile(`(?i)X-Late: \*+ Basic \*+`).FindAllString(out, -1), 4, out)
		require.NotContains(t, strings.ToLower(out), realKey[5:15])
		require.NotContains(t, out, basic("me")[10:20])
	}
	require.Contains(t, w.ok(w.withKey(), "curl -sS https://api.test/echo/compress"), "a key could not be masked")
}

func TestProtocolsOnEitherSide(t *testing.T) {
	w := newKeyWorld(t)
	out := w.ok(w.withKey(), `for args in '--http2 https://api.test' '--http2 https://api.test:9443' '--no-alpn https://api.test'; do
		curl -fsS -o /dev/null -w '%{http_version} ' $args; done; for i in 1 2 3; do curl -fsS -o /dev/null https://api.test:9443; done`)
	require.Equal(t, "2 2 1.1 ", out)
	seen := w.Origin.Requests("api.test")
	require.Equal(t, "HTTP/2.0 HTTP/1.1 HTTP/2.0", seen[0].Proto+" "+seen[1].Proto+" "+seen[2].Proto)
	require.Equal(t, seen[1].Remote, seen[5].Remote, "connections to the server are kept and shared")
	require.NotContains(t, seen[0].Header, "X-Forwarded-For")
}

// Each side of this gRPC stream sends its next message only when it has the other's.
const grpcClient = `
const session = require("http2").connect("https://api.test");
const call = session.request({":method": "POST", ":path": "/echo.Echo/Chat", "content-type": "application/grpc", te: "trailers"});
const send = text => call.write(Buffer.concat([Buffer.from([0, 0, 0, 0, text.length]), Buffer.from(text)]));
call.on("data", frame => { const text = frame.subarray(5).toString(); console.log(text); text == "r" ? send("two") : call.end(); });
call.on("trailers", t => console.log("status", t["grpc-status"])).on("close", () => session.close());
send("r");`

func TestGRPC(t *testing.T) {
	w := newKeyWorld(t)
	w.Origin.HandleFunc("POST /echo.Echo/Chat", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Type", "application/grpc")
		for frame := make([]byte, 100); ; {
			n, err := r.Body.Read(frame)
			rw.Write(frame[:n])
			rw.(http.Flusher).Flush()
			if err != nil {
				break
			}
		}
		rw.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	})
	w.write("project/client.js", grpcClient)
	require.Equal(t, "r\ntwo\nstatus 0\n", w.ok(w.withKey(), "node client.js"))
	seen := w.last("api.test")
	require.Equal(t, []string{"HTTP/2.0", "trailers", realKey}, []string{seen.Proto, seen.Header.Get("Te"), seen.Header.Get("X-Key")})
}

func TestWebSocket(t *testing.T) {
	w := newKeyWorld(t)
	w.Origin.Handle("/socket", websocket.Server{Handler: func(conn *websocket.Conn) {
		fmt.Fprint(conn, "key ", conn.Request().Header.Get("X-Key"))
		io.Copy(conn, conn)
	}})
	out := w.ok(w.withKey(), `node --experimental-websocket --no-warnings -e '
		const socket = new WebSocket("wss://api.test/socket");
		socket.onmessage = e => { console.log(e.data); e.data == "ping" ? process.exit() : socket.send("ping"); }'`)
	require.Equal(t, "key "+strings.Repeat("*", len(realKey))+"\nping\n", out)
	require.Equal(t, realKey, w.last("api.test").Header.Get("X-Key"))
}

func TestExpectContinue(t *testing.T) {
	w := newKeyWorld(t)
	w.Origin.HandleFunc("/early", func(rw http.ResponseWriter, _ *http.Request) { rw.WriteHeader(http.StatusUnauthorized) })
	// Left unanswered, curl would wait for longer than the sandbox lives.
	out := w.ok(w.withKey(), `head -c 5000000 /dev/zero >/tmp/body; for port in 443 9443; do for path in digest early; do
		curl -sS --http1.1 --expect100-timeout 1000 -H 'Expect: 100-continue' -T /tmp/body -w ' %{http_code}\n' https://api.test:$port/$path; done; done`)
	require.Equal(t, strings.Repeat(lab.Digest(strings.NewReader(string(make([]byte, 5_000_000))))+" 200\n 401\n", 2), out)
}

func TestLargeDownloadInFlatMemory(t *testing.T) {
	w := newPlainWorld(t)
	w.Env = append(w.Env, "TOKEN="+realKey)
	s := w.start(w.withKey())
	s.reaches("https://api.test/bytes/1024")
	// The binary's own pages, and the race detector's, are in the peak before the download.
	before := map[int]int{}
	for _, pid := range []int{must(w.Supervisor(s.ID)), must(w.NetworkWorker(s.ID))} {
		before[pid] = peakMemoryKiB(t, pid)
	}
	// Under the race detector, this takes about a minute.
	r := s.Do(probe.Step{Op: probe.Get, Target: "https://api.test/bytes/1073741824", Timeout: 10 * time.Minute})
	require.Empty(t, r.Err)
	require.Equal(t, lab.Digest(lab.Content(1<<30)), r.Digest)
	for pid, peak := range before {
		require.Less(t, peakMemoryKiB(t, pid)-peak, 48<<10)
	}
}

func TestAServerThatDiesMidwayIsAnErrorToTheClient(t *testing.T) {
	w := newKeyWorld(t)
	w.Origin.HandleFunc("/dies", func(rw http.ResponseWriter, _ *http.Request) {
		io.Copy(rw, lab.Content(1<<20))
		panic(http.ErrAbortHandler)
	})
	require.Equal(t, strings.Repeat("failed\n", 4), w.ok(w.withKey(),
		`for v in --http1.1 --http2; do for port in 443 9443; do curl -s $v -o /dev/null https://api.test:$port/dies || echo failed; done; done`))
}

func TestAnEarlyResponseToALargeUploadArrivesWhole(t *testing.T) {
	w := newWorld(t)
	w.Origin.HandleFunc("/early", func(rw http.ResponseWriter, _ *http.Request) {
		http.Error(rw, "too large", http.StatusRequestEntityTooLarge)
	})
	out := w.ok("-q"+w.policy(`{"allow": ["PUT https://web.test:9443/early"]}`), `head -c 50000000 /dev/zero >/tmp/body
		for round in $(seq 8); do for path in early refused; do
			curl -sS -w '%{http_version} %{http_code}\n' -T /tmp/body https://web.test:9443/$path || exit
		done; done`)
	require.Equal(t, 8, strings.Count(out, "too large\n2 413\n"), out)
	require.Equal(t, 8, strings.Count(out, "lists what is allowed.\n2 403\n"), out)
	require.Len(t, w.Origin.Requests("web.test"), 8)
}
