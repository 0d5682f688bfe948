package tests

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

// example returns the path of an example, which is outside the lab's project.
func example(t *testing.T, path string) string {
	path, err := filepath.Abs("../examples/" + path)
	require.NoError(t, err)
	return path
}

// knowsExampleHosts puts them in the lab.
func (w world) knowsExampleHosts() {
	for _, name := range []string{"dev.azure.com", "downloads.example.com", "packages.example.com"} {
		w.DNS.Set(name, "60 A "+lab.Shared4.String())
	}
}

func (w world) authorization(host string) string {
	requests := w.Origin.Requests(host)
	require.Len(w.t, requests, 1)
	return requests[0].Header.Get("Authorization")
}

func TestEveryExamplePolicyLoads(t *testing.T) {
	w, validate := newWorld(t), policySchema(t)
	for path, text := range manual(t, ".json") {
		if filepath.Base(path) == "devcontainer.json" {
			continue
		}
		require.NoError(t, validate(text), path)
		flag := map[bool]string{true: "--kit ", false: "--policy "}[filepath.Base(path) == "kit.json"]
		require.Contains(t, w.host("sbxd policy check "+flag+example(t, path)), "ok: ")
	}
}

func TestExampleAzureDevOps(t *testing.T) {
	w := newWorld(t)
	w.knowsExampleHosts()
	require.NoError(t, os.Chmod(w.write("bin/az", "#!/bin/sh\necho made-up-entra-token"), 0o755))
	w.Env = append(w.Env, "PATH="+w.Dir+"/bin:/usr/bin:/bin")
	w.fails(22, "403", "--policy "+example(t, "azure-devops-sso/policy.json"), "curl -fsS https://dev.azure.com/acme/_apis; curl -fsS https://dev.azure.com/other/_apis")
	require.Equal(t, "Bearer made-up-entra-token", w.authorization("dev.azure.com"))
}

func TestExampleTeamKit(t *testing.T) {
	w := newWorld(t)
	w.knowsExampleHosts()
	w.Origin.HandleFunc("/acme-lint", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "#!/bin/sh\necho linted") })
	w.host("echo made-up-feed-key | sbxd secret set packages --host packages.example.com")
	r := w.fails(22, "blocked curl → downloads.example.com", "--use-secret packages --kit "+example(t, "team-kit"),
		`acme-lint; head -1 ~/NOTES.md; curl -fs $PIP_INDEX_URL; curl -fs https://downloads.example.com/`)
	require.Equal(t, "linted\n# Working at Acme\nhello from packages.example.com\n", r.stdout)
	require.Equal(t, "Bearer made-up-feed-key", w.authorization("packages.example.com"))
}

func TestExampleCIJob(t *testing.T) {
	w := newWorld(t)
	w.knowsExampleHosts()
	job := example(t, "ci-job/run.sh")
	require.Regexp(t, `\npackages.example.com +443 +1 `, w.host(job+" curl -fsS -o built https://packages.example.com/"))
	require.Equal(t, "hello from packages.example.com\n", w.read("project/built"))
	require.Contains(t, w.read("project/audit.jsonl"), `"kind":"http"`)
	require.Contains(t, w.host(job+" curl -s -d x https://packages.example.com/ 2>&1 || echo status $?"), "does not allow\nstatus 1\n")
	require.Len(t, w.Origin.Requests(""), 1)
}

func TestExampleCodeInterpreter(t *testing.T) {
	w := newWorld(t)
	w.write("home/.config/sbxd/policy.json", `{"allow": ["a.test", "203.0.113.10"]}`)
	w.write("program.py", `import os, socket
print(os.path.exists("`+w.Project+`"))
for host in "a.test", "203.0.113.10":
    try: socket.create_connection((host, 443))
    except OSError: print("refused")`)
	require.Equal(t, "False\nrefused\nrefused\n", w.host(example(t, "code-interpreter/run.sh")+" <../program.py"))
	require.Zero(t, w.Origin.Contacts())
	w.ok("", "python3 <<END\nimport socket; socket.create_connection(('a.test', 443))\nEND")
}
