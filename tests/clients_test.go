package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const javaClient = `
import java.net.URI;
import java.net.http.*;
public class Get {
	public static void main(String[] args) throws Exception {
		var request = HttpRequest.newBuilder(URI.create(args[0])).header("Authorization", "Bearer " + System.getenv("TOKEN")).build();
		System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
	}
}`

// webClients print the page at $URL. Those that can send $TOKEN do.
var webClients = map[string]string{
	"curl":     `curl -fsS -H "Authorization: Bearer $TOKEN" $URL`,
	"wget":     `wget -qO- --header "Authorization: Bearer $TOKEN" $URL`,
	"python3":  `python3 -c 'import os, urllib.request as u; print(u.urlopen(u.Request(os.environ["URL"], headers={"Authorization": "Bearer " + os.getenv("TOKEN", "")})).read())'`,
	"requests": `/usr/bin/python3 -c 'import os, requests; print(requests.get(os.environ["URL"], headers={"Authorization": "Bearer " + os.getenv("TOKEN", "x")}).text)'`,
	"node":     `node -e 'fetch(process.env.URL, {headers: {authorization: "Bearer " + process.env.TOKEN}}).then(r => r.text()).then(console.log)'`,
	"go":       `echo '[{"Op": "get", "Target": "'$URL'", "Header": {"Authorization": ["Bearer '$TOKEN'"]}}]' | ./probe __probe`,
	"java":     `java Get.java $URL`,
}

func TestClientsReachAllowedNamesAndNoOthers(t *testing.T) {
	need(t, "curl", "wget", "python3", "node", "java")
	w := newWorld(t)
	w.write("project/Get.java", javaClient)
	for client, command := range webClients {
		allowed, other := client+".test", "not-"+client+".test"
		out := w.ok("--on-deny refuse --allow "+allowed, fmt.Sprintf(
			`get() { export URL=$1; %s; }; get https://%s/; get https://%s/ || true`, command, allowed, other))
		require.Contains(t, out, "hello from "+allowed)
		require.NotContains(t, out, "hello from "+other)
		require.Zero(t, w.DNS.Asked(other))
		require.False(t, w.Origin.Saw(other))
	}
}

func TestAnotherSiteOnTheAddressIsRefusedAtOnce(t *testing.T) {
	w := newWorld(t)
	script := `curl -sS https://a.test/; for url in https://b.test/ http://b.test/ https://203.0.113.10/ http://203.0.113.10/; do
		curl -ksS --max-time 60 --resolve b.test:443:203.0.113.10 --resolve b.test:80:203.0.113.10 $url || echo "exit $?"; done`
	r := w.run("--on-deny refuse --name box --allow a.test", script)
	require.Equal(t, "hello from a.test\nexit 35\nexit 56\nexit 35\nexit 56\n", r.stdout)
	require.Equal(t, 1, strings.Count(r.stderr, "sbxd: blocked curl → b.test (no rule). To allow: sbxd allow box b.test\n"), r.stderr)
	require.False(t, w.Origin.Saw("b.test"))
	require.Empty(t, w.Origin.Requests("203.0.113.10"))
	require.NotContains(t, w.run("-q --allow a.test", script).stderr, "sbxd:")

	out := w.ok("--allow a.test,203.0.113.10", strings.Replace(script, "https://203.0.113.10/ ", "", 1))
	require.Equal(t, "hello from a.test\nhello from b.test\nhello from b.test\nhello from 203.0.113.10\n", out)
}

func TestGitClone(t *testing.T) {
	w := newWorld(t)
	w.serveGit("git.example.test", "", "repo.git")
	w.serveGit("other.example.test", "", "repo.git")
	require.Equal(t, "first\n", w.ok("--allow git.example.test", `git clone -q https://git.example.test/repo.git; git -C repo log --format=%s`))

	clone := `git clone https://other.example.test/repo.git`
	w.fails(128, "Could not resolve host", "--on-deny refuse --allow git.example.test", clone)
	w.fails(128, "remote: # sbxd blocked this request to other.example.test", "--allow git.example.test", clone)
	require.False(t, w.Origin.Saw("other.example.test"))
	require.Zero(t, w.DNS.Asked("other.example.test"))
	w.ok("--allow *.example.test", clone)
}

func TestSSH(t *testing.T) {
	w := newWorld(t)
	connections := w.serveSSH()
	ssh := `ssh -i id -o StrictHostKeyChecking=no -o BatchMode=yes guest@ssh.test`
	w.fails(255, "blocked ssh → ssh.test:22 (no rule). To allow: sbxd allow box ssh.test:22", "--name box --allow ssh.test", ssh)
	w.fails(255, "To allow: sbxd allow box ssh.test:22", "--name box --allow other.test:22", ssh)
	require.Empty(t, connections)
	require.Equal(t, "ssh works\n", w.ok("--allow ssh.test:22", ssh))
}

const muslClient = `
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *a;
	char banner[99] = "";
	if (getaddrinfo(argv[1], "3306", &hints, &a)) return 2;
	int s = socket(a->ai_family, SOCK_STREAM, 0);
	if (connect(s, a->ai_addr, a->ai_addrlen) || read(s, banner, 98) < 1) return 3;
	return fputs(banner, stdout) < 0;
}`

func TestMuslAndBusybox(t *testing.T) {
	need(t, "musl-gcc", "busybox")
	w := newWorld(t)
	w.write("client.c", muslClient)
	w.host("musl-gcc -static -o musl ../client.c")
	w.manyAddresses("many.test", 100)
	w.DNS.Set("deep.test", w.longAliases(6, "db.test")...)
	require.Equal(t, "220 lab\n220 lab\n220 lab\nhello from web.test\n", w.ok("--allow db.test:3306,many.test:3306,deep.test:3306,web.test",
		`./musl db.test; ./musl many.test; ./musl deep.test; busybox wget -qO- http://web.test/`))
	w.fails(2, "blocked musl → other.test", "--on-deny refuse", `./musl other.test`)
	w.fails(1, "403 Blocked by sbxd: other.test", "", `busybox wget -qO- http://other.test/`)
	require.Zero(t, w.DNS.Asked("other.test"))
}
