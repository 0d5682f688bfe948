package tests

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/audit"
	"sbxd/internal/lab"
	"sbxd/internal/policy"
)

func TestTenThousandNamesAndConnectionsUnderTheMostRules(t *testing.T) {
	w := newPlainWorld(t)
	const names = 10_000
	var rules strings.Builder
	for i := range policy.MaxRules - 1 {
		if fmt.Fprintf(&rules, "n%d.test:5000\n", i); i < names {
			w.DNS.Set(fmt.Sprintf("n%d.test", i), fmt.Sprint("60 A ", public(1+i%250)))
		}
	}
	flags := "--name big --audit ../audit.jsonl --allow-file " + w.write("rules.txt", rules.String())
	w.serveTCP(5000, func(conn *net.TCPConn) {
		io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 8))
	})
	cmd := w.shell(flags, w.python(fmt.Sprintf(`
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (11000, 11000))
conns = [socket.create_connection((socket.gethostbyname("n%%d.test" %% i), 5000)) for i in range(%d)]
def ping(s):
    try: return s.send(b"ping") and s.recv(4) == b"ping"
    except ConnectionError: return False
print(sum(map(ping, conns)), flush=True)
sys.stdin.read()
print(sum(map(ping, conns)))`, names)))
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	cmd.Stderr = io.Discard
	require.NoError(t, cmd.Start())
	answering := func() (n int) {
		_, err := fmt.Fscanln(stdout, &n)
		require.NoError(t, err)
		return n
	}
	require.Equal(t, names, answering())
	w.host("sbxd deny big " + public(1).String())
	stdin.Close()
	require.Equal(t, names-names/250, answering())
	require.NoError(t, cmd.Wait())

	records, err := lab.ReadAudit(w.Dir + "/audit.jsonl")
	require.NoError(t, err)
	count := map[audit.Kind]uint64{}
	for _, r := range records {
		count[r.Kind] += max(r.Count, 1)
	}
	require.GreaterOrEqual(t, count[audit.Open]+count[audit.Connect]+count[audit.Lost], uint64(2*names))
}

func (w world) dumpMap(id, name string) string {
	return w.host(fmt.Sprintf("bpftool map dump pinned %s/%s/%s", w.Paths.Pins(), id, name))
}

func TestThePinnedMapsAreReadable(t *testing.T) {
	need(t, "bpftool")
	w := newWorld(t)
	cmd := w.shell("--name box --allow a.test", "curl -4sS https://a.test/gate/g")
	require.NoError(t, cmd.Start())
	require.NoError(t, w.Origin.Gate("g").Await())
	id, err := os.Readlink(w.Paths.NameLink(0, "box"))
	require.NoError(t, err)
	dump := func(name string) string { return w.dumpMap(id, name) }
	require.Regexp(t, `(?s)"port": 443,.*"name": "a.test"`, dump("names_v1"))
	require.Contains(t, dump("grants_v1"), `"value": "LANE_TLS"`)
	require.Regexp(t, `(?s)"bytes_out": [1-9].*"comm": "curl".*"name": "a.test"`, dump("flows_v1"))
	w.Origin.Gate("g").Open()
	require.NoError(t, cmd.Wait())
}
