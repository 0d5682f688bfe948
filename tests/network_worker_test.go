package tests

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/audit"
	"sbxd/internal/lab"
)

// until waits for a condition.
func (w world) until(what string, holds func() bool) {
	w.t.Helper()
	w.eventually(func() error {
		if !holds() {
			return fmt.Errorf("waited in vain until %s", what)
		}
		return nil
	})
}

// boxID returns the id of a user's running sandbox that is called box.
func (p person) boxID() string { return must(os.Readlink(p.Paths.NameLink(int(p.uid), "box"))) }

// holdsARequest starts a request in the sandbox that the server does not answer, and returns the process that waits for it.
func (p person) holdsARequest(gate string) *lab.Cmd {
	cmd := p.command(fmt.Sprintf("sbxd exec box curl -fsS https://api.test/gate/%s", gate))
	require.NoError(p.t, cmd.Start())
	require.NoError(p.t, p.Origin.Gate(gate).Await())
	return cmd
}

func TestTheRelayHasOnlyTheCallersSockets(t *testing.T) {
	need(t, "nft")
	w := newWorld(t)
	ann, bob := w.team()
	w.Origin.HandleFunc("/token", func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Content-Type", "application/json")
		fmt.Fprint(rw, `{"access_token": "made-up-access-token", "expires_in": 3600}`)
	})
	const policy = `echo '{"credentials": {"k": {"inject": [{"on": "api.test", "header": "K"}]}},
		"secrets": {"k": {"oauth2": {"tokenUrl": "https://login.test/token", "clientId": "c", "clientSecret": {"file": "project/file"}}}}}' >../p.json; `
	ann.does(policy + "sbxd run -d --name box --policy ../p.json --allow web.test")
	_, err := w.NetworkWorker(ann.boxID())
	require.Error(t, err, "a sandbox that has sent nothing has no worker")

	held := ann.holdsARequest("held")
	worker := must(w.NetworkWorker(ann.boxID()))
	require.Equal(t, []int{worker}, must(w.RelayHolders(ann.boxID())))
	require.Empty(t, must(lab.Unconfined(worker)))
	require.NotEmpty(t, must(lab.Unconfined(must(w.Supervisor(ann.boxID())))), "the check can fail")
	for _, attempt := range []string{"kill -0 %d", "cat /proc/%d/environ", "cat /proc/%d/maps", "ls /proc/%d/fd", "head -c1 /proc/%d/mem"} {
		ann.cannot(fmt.Sprintf(attempt, worker), "(?i)not permitted|permission denied")
	}
	w.Origin.Gate("held").Open()
	require.NoError(t, held.Wait())

	w.host(`nft 'table inet owners { chain out { type filter hook output priority 0; meta skuid 4201 ip daddr 203.0.113.0/24 reject;
		meta skuid 4201 ip6 daddr 2001:db8::/64 reject; }; }'`)
	before := w.Origin.Contacts()
	ann.cannot("sbxd exec box curl -fsS http://web.test/owner-match", "502")
	ann.cannot("sbxd run --policy ../p.json true", "no key for the credential k")
	require.Equal(t, before, w.Origin.Contacts())
	bob.does(policy + "sbxd run --policy ../p.json --allow web.test curl -fsS http://web.test/")
	w.host("nft delete table inet owners")
	ann.does("sbxd exec box curl -fsS http://web.test/owner-match; sbxd run --policy ../p.json true; sbxd rm -f box")
}

func TestLosingTheNetworkWorkerOpensNothingAndLosesNothing(t *testing.T) {
	w := newWorld(t)
	ann, bob := w.team()
	w.Origin.HandleFunc("/echo", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Header.Get("Authorization")) })
	const start = "echo " + realKey + " | sbxd secret set KEY; sbxd run -d --name box --secret KEY@api.test --allow a.test"
	ann.does(start + "; sbxd exec box sh -c 'echo work >result'")
	bob.does(start)
	id, neighbour := ann.boxID(), bob.holdsARequest("neighbour")

	killed := func(worker int) { require.NoError(t, syscall.Kill(worker, syscall.SIGKILL)) }
	outOfMemory := func(int) {
		// The workload then makes it hold more than this, in requests whose headers never end.
		for _, limit := range sandboxCgroupFiles(id, "network", "memory.max", "memory.limit_in_bytes") {
			usage := strings.NewReplacer("memory.max", "memory.current", "limit_in", "usage_in").Replace(limit)
			require.Equal(t, "1073741824\n", readFile(t, limit))
			w.host(fmt.Sprintf("echo $(($(cat %s) + 16000000)) >%s", usage, limit))
		}
		ann.does(`sbxd exec box python3 -c '
import socket
address, held = socket.gethostbyname("a.test"), []
try:
    for _ in range(2000):
        held.append(socket.create_connection((address, 80)))
        held[-1].sendall(b"GET / HTTP/1.1\r\nX: " + b"x" * 60000)
        held[0].send(b"x")
except OSError: pass'`)
	}
	for i, lose := range []func(int){killed, outOfMemory} {
		gate := fmt.Sprint("cut", i)
		held := ann.holdsARequest(gate)
		worker := must(w.NetworkWorker(id))
		ann.does("sbxd conns box")
		lose(worker)
		require.Error(t, held.Wait())
		w.Origin.Gate(gate).Open()
		require.Equal(t, "hello from a.test\nBearer "+strings.Repeat("*", len(realKey)), ann.does(`sbxd exec box sh -ec '
			! curl -fs --resolve b.test:443:203.0.113.10 https://b.test/ && ! curl -fs http://b.test/
			curl -fsS --retry 5 --retry-all-errors https://a.test/; curl -fsS -H "Authorization: Bearer $KEY" https://api.test/echo'`))
		require.NotEqual(t, worker, must(w.NetworkWorker(id)))
	}
	require.False(t, w.Origin.Saw("b.test"))
	require.Zero(t, w.DNS.Asked("b.test"))
	w.Origin.Gate("neighbour").Open()
	require.NoError(t, neighbour.Wait())

	logs := ann.does("sbxd logs box 2>&1")
	require.Contains(t, logs, "the network worker ended: signal: killed")
	require.Contains(t, logs, "the network worker reached its limit of 1GiB of memory")
	require.Contains(t, ann.does("sbxd audit box 2>&1"), "sbxd: the sandbox's network worker reached its limit")
	records := decodeRecords(t, ann.does("sbxd stop box; sbxd audit box --json"))
	require.True(t, slices.ContainsFunc(records, func(r audit.Record) bool { return r.Kind == audit.Lost && strings.Contains(r.Reason, "killed") }))
	require.True(t, slices.ContainsFunc(records, func(r audit.Record) bool { return r.Path == "/gate/cut1" && strings.Contains(r.Error, "limit") }))
	for _, opened := range only(records, audit.Open, "api.test") {
		require.True(t, slices.ContainsFunc(records, func(r audit.Record) bool { return r.Kind == audit.Connect && r.Conn == opened.Conn }))
	}
	require.Equal(t, "work\n", ann.does("sbxd apply box 2>/dev/null; cat result"))
}

func TestADenyHoldsForTheNextWorkerToo(t *testing.T) {
	w := newWorld(t)
	s := w.start("--inspect --allow a.test,b.test")
	s.reaches("https://a.test/")
	s.change("deny", "https://b.test/private/**")
	require.NoError(t, syscall.Kill(must(w.NetworkWorker(s.ID)), syscall.SIGKILL))
	s.change("deny", "a.test")
	w.until("a new worker answers", func() bool { return s.Get("https://b.test/").Status == 200 })
	require.Equal(t, 403, s.Get("https://b.test/private/x").Status)
	require.Equal(t, 403, s.Get("https://a.test/private/x").Status)
	require.False(t, w.Origin.Saw("/private/x"))
}

func TestAChangeOfRulesIsRecordedOnlyOnceItIsInForce(t *testing.T) {
	w := newWorld(t)
	w.Env = append(w.Env, "SBXD_FAULTS="+strings.TrimSuffix(w.write("faults/fail", "rules"), "/fail"))
	s := w.start("--allow a.test")
	require.ErrorContains(t, s.Change("allow", "b.test"), "injected fault")
	require.ErrorContains(t, s.Change("deny", "a.test"), "injected fault")
	require.Equal(t, 403, s.Get("https://a.test/").Status)
	require.Equal(t, 403, s.Get("https://b.test/").Status)
	require.Zero(t, w.Origin.Contacts())
	w.write("faults/fail", "")
	s.change("allow", "b.test")
	s.reaches("https://b.test/")
	records, _ := s.stop()
	var changes []string
	for _, r := range only(records, audit.Policy, "") {
		changes = append(changes, string(r.Verdict)+" "+r.Rule)
	}
	require.Equal(t, []string{"deny a.test", "allow b.test"}, changes)
}

func TestOnlyRootCanHoldTheHostsNetwork(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	const lock = "/proc/sys/net/ipv4/tcp_fastopen_key"
	ann.cannot("flock "+lock+" true", "Permission denied")
	w.piped(ann.command("exec flock --no-fork /proc/self/ns/net sh -c 'echo held; exec sleep 60'"))
	ann.does("sbxd run --allow a.test curl -fsS https://a.test/")

	// While another owner has it, a start waits and changes nothing.
	owner := w.Command("flock", lock, "sh", "-c", "echo held; read line")
	release := must(owner.StdinPipe())
	w.piped(owner)
	start := ann.command("sbxd run --name waits --allow a.test curl -fsS https://a.test/second")
	require.NoError(t, start.Start())
	w.awaitOutput("sbxd ls; ip link", `(?s)waits +starting.*sbxd`)
	require.False(t, w.Origin.Saw("/second"))
	release.Close()
	require.NoError(t, start.Wait())
}

func TestPublishedPortsAndTheSupervisorAreBounded(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	// The listener's queue is full at once, so each further connection to it waits.
	ann.does(`sbxd run -d --name box -p 8080:8000 python3 -c '
import socket, time
s = socket.create_server(("", 8000), backlog=0); print("ready", flush=True); time.sleep(100)'`)
	w.awaitOutput("sbxd logs box", "ready")
	supervisor := must(w.Supervisor(ann.boxID()))
	w.piped(ann.command(`exec python3 -c '
import socket, time
held = [socket.create_connection(("127.0.0.1", 8080)) for _ in range(400)]; print("connected", flush=True); time.sleep(100)'`))
	w.until("every client is being dialled for", func() bool { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", supervisor)))) > 800 })
	require.Less(t, len(must(os.ReadDir(fmt.Sprintf("/proc/%d/task", supervisor)))), 50)
	limits := sandboxCgroupFiles(ann.boxID(), "supervisor", "memory.max", "memory.limit_in_bytes")
	require.Len(t, limits, 1)
	require.Equal(t, "2147483648\n", readFile(t, limits[0]))
	ann.does("sbxd rm -f box")
}

func TestAnIdleNetworkWorkerEndsAndABusyOneStays(t *testing.T) {
	w := newWorld(t)
	ann, bob := w.team()
	const start = "echo " + realKey + " | sbxd secret set KEY; sbxd run -d --name box --secret KEY@api.test --allow a.test"
	// The placeholder in the path causes a notice.
	const request = `sbxd exec box sh -c 'curl -fsS -H "Authorization: Bearer $KEY" https://api.test/$KEY'`
	bob.does(start)
	held := bob.holdsARequest("silent")
	ann.does(start + "; " + request)
	w.awaitEnd(must(w.NetworkWorker(ann.boxID())))

	require.Equal(t, "hello from api.test\n", ann.does(request))
	require.Equal(t, "Bearer "+realKey, w.last("api.test").Header.Get("Authorization"))
	require.NotContains(t, ann.does("sbxd audit --json box"), `"lost"`)
	log := ann.does("sbxd stop box; sbxd logs box 2>&1")
	require.Equal(t, 1, strings.Count(log, "unreplaced"), "the second worker repeats no notice: %s", log)
	w.Origin.Gate("silent").Open()
	require.NoError(t, held.Wait())
}
