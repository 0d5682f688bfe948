//go:build kits

package tests

import (
	"archive/zip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	githubKey      = "made-up-github-key-0123456789"
	githubAccount  = "productionresultssa7.blob.core.windows.net"
	githubReceiver = "results-receiver.actions.githubusercontent.com"
)

var githubBasic = "Basic " + base64.StdEncoding.EncodeToString([]byte("x-access-token:"+githubKey))

// githubUser returns an ordinary user who has stored a key, in a world where these hosts exist.
func githubUser(t *testing.T, hosts ...string) person {
	need(t, "git", "git-lfs", "gh", "ssh")
	w := newWorld(t)
	for _, host := range append(hosts, "github.com", "api.github.com") {
		w.DNS.Set(host, "60 A 203.0.113.10")
	}
	ann, _ := w.team()
	ann.does("echo " + githubKey + " | sbxd secret set github")
	return ann
}

// githubRun runs a script with the kit. It must succeed, with nothing refused.
func (p person) githubRun(script string) string {
	p.t.Helper()
	r := p.finish(p.command("sbxd run --kit github -- sh -ec '" + script + "'"))
	require.Zero(p.t, r.status, r.stderr)
	require.NotContains(p.t, r.stderr, "blocked")
	return r.stdout
}

// githubKeyStaysFrom checks that each host was used, and got neither the key nor its placeholder.
func (w world) githubKeyStaysFrom(hosts ...string) {
	w.t.Helper()
	for _, host := range hosts {
		requests := w.Origin.Requests(host)
		require.NotEmpty(w.t, requests, host)
		require.NotRegexp(w.t, githubKey+"|"+githubBasic+"|sbxdplaceholder", fmt.Sprint(requests))
	}
}

func TestGitHubKitReachesSSHRemotesOverHTTPS(t *testing.T) {
	ann := githubUser(t)
	root := ann.serveGit("github.com", githubBasic, "acme/api.git")
	ann.does(initRepository + "git remote add origin git@github.com:acme/api.git")
	ann.githubRun(`git push -q origin HEAD:fix
		for url in ssh://git@github.com ssh://git@github.com:22 ssh://git@ssh.github.com:443 git+ssh://git@github.com; do
			git ls-remote --exit-code $url/acme/api.git fix
		done
		test $(git config remote.origin.url) = git@github.com:acme/api.git`)
	require.Equal(t, ann.does("git rev-parse HEAD"), ann.host("git -C "+root+"/acme/api.git rev-parse fix"))

	const url = " -- git ls-remote --get-url origin"
	require.Equal(t, strings.Repeat("git@github.com:acme/api.git\n", 3), ann.does(
		"sbxd run --allow github.com"+url+"; sbxd run --kit github --allow github.com:22"+url+
			"; ssh-agent -a ~/agent.sock sbxd run --kit github --ssh-agent"+url))
}

// serveGitHubLFS answers as GitHub does: the files are on other hosts, which have credentials of their own.
func (w world) serveGitHubLFS(repository string) {
	var stored sync.Map
	w.Origin.HandleFunc("POST github.com/"+repository+".git/info/lfs/objects/batch", func(rw http.ResponseWriter, r *http.Request) {
		var batch struct {
			Objects []struct {
				OID  string
				Size int
			}
		}
		assert.Equal(w.t, githubBasic, r.Header.Get("Authorization"))
		if !assert.NoError(w.t, json.NewDecoder(r.Body).Decode(&batch)) || !assert.Len(w.t, batch.Objects, 1) {
			return
		}
		rw.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		fmt.Fprintf(rw, `{"objects": [{"oid": "%[1]s", "size": %[2]d, "actions": {
			"download": {"href": "https://github-cloud.githubusercontent.com/alambic/media/1/%[1]s"},
			"upload": {"href": "https://github-cloud.s3.amazonaws.com/alambic/media/1/%[1]s", "header": {"Authorization": "signed"}},
			"verify": {"href": "https://lfs.github.com/%[3]s/objects/%[1]s/verify", "header": {"Authorization": "RemoteAuth 1"}}
		}}]}`, batch.Objects[0].OID, batch.Objects[0].Size, repository)
	})
	w.Origin.HandleFunc("PUT github-cloud.s3.amazonaws.com/alambic/", func(_ http.ResponseWriter, r *http.Request) {
		data, err := io.ReadAll(r.Body)
		assert.NoError(w.t, err)
		stored.Store(r.URL.Path, data)
	})
	w.Origin.HandleFunc("GET github-cloud.githubusercontent.com/alambic/", func(rw http.ResponseWriter, r *http.Request) {
		if data, found := stored.Load(r.URL.Path); assert.True(w.t, found) {
			rw.Write(data.([]byte))
		}
	})
}

func TestGitHubKitPushesAndFetchesLFSFiles(t *testing.T) {
	storage := []string{"lfs.github.com", "github-cloud.s3.amazonaws.com", "github-cloud.githubusercontent.com"}
	ann := githubUser(t, storage...)
	ann.serveGit("github.com", githubBasic, "acme/api.git")
	ann.serveGitHubLFS("acme/api")
	ann.does("git lfs install --skip-repo")
	require.Equal(t, "weights\n", ann.githubRun(`cd /tmp; git clone -q git@github.com:acme/api.git one; cd one
		git lfs track model.bin >&2; echo weights >model.bin; git add .; git commit -qm model; git push -q >&2
		git clone -q ssh://git@github.com/acme/api.git ../two; cat ../two/model.bin`))
	ann.githubKeyStaysFrom(storage...)
}

func TestGitHubKitUploadsAssetsAndReadsLogs(t *testing.T) {
	ann := githubUser(t, "uploads.github.com", githubReceiver, githubAccount, "ghcr.io", "pkg-containers.githubusercontent.com")
	const api = "api.github.com/repos/acme/api"
	for pattern, text := range map[string]string{
		api + "/releases/tags/v1":              `{"id": 1, "upload_url": "https://uploads.github.com/repos/acme/api/releases/1/assets{?name}"}`,
		"POST api.github.com/graphql":          `{"data": {"repository": {"release": null}}}`,
		"POST uploads.github.com/repos/":       `{"id": 2}`,
		api + "/actions/runs/3/artifacts":      `{"artifacts": [{"name": "out", "archive_download_url": "https://` + api + `/zip"}]}`,
		githubReceiver + "/rest/runs/3/logs":   `"the log of the run"`,
		githubAccount + "/actions-results/log": `"the log of the job"`,
	} {
		ann.Origin.HandleFunc(pattern, func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprintln(rw, text) })
	}
	for pattern, target := range map[string]string{
		api + "/actions/runs/3/logs": githubReceiver + "/rest/runs/3/logs",
		api + "/actions/jobs/4/logs": githubAccount + "/actions-results/log",
		api + "/zip":                 githubAccount + "/actions-results/out.zip",
		"ghcr.io/v2/acme/api/blobs/": "pkg-containers.githubusercontent.com/ghcr1/blobs/layer",
	} {
		ann.Origin.Handle(pattern, http.RedirectHandler("https://"+target, http.StatusFound))
	}
	ann.Origin.HandleFunc(githubAccount+"/actions-results/out.zip", func(rw http.ResponseWriter, _ *http.Request) {
		archive := zip.NewWriter(rw)
		file, _ := archive.Create("artifact")
		fmt.Fprintln(file, "built")
		archive.Close()
	})
	require.Equal(t, "\"the log of the run\"\n\"the log of the job\"\nbuilt\nhello from pkg-containers.githubusercontent.com\n",
		ann.githubRun(`gh release upload -R acme/api v1 file
			gh api repos/acme/api/actions/runs/3/logs; gh api repos/acme/api/actions/jobs/4/logs
			gh run download -R acme/api -D /tmp -n out 3; cat /tmp/artifact
			curl -fsSL https://ghcr.io/v2/acme/api/blobs/sha256:1`))
	require.Equal(t, "Bearer "+githubKey, ann.last("uploads.github.com").Header.Get("Authorization"))
	ann.githubKeyStaysFrom(githubReceiver, githubAccount, "ghcr.io", "pkg-containers.githubusercontent.com")
}

func TestGitHubKitOpensNoOneElsesStorage(t *testing.T) {
	const another = "productionresultssa7x.blob.core.windows.net"
	ann := githubUser(t, another, githubAccount, "github-cloud.s3.amazonaws.com")
	requests := ` -- sh -c 'for request in https://` + another + `/actions-results/a "-T file https://` + githubAccount + `/actions-results/a" \
		"-H Host:another.s3.amazonaws.com https://github-cloud.s3.amazonaws.com/alambic/a"
		do curl -so /dev/null -w "%{http_code} " $request; done'`
	require.Regexp(t, `^403 403 4\d\d $`, ann.does("sbxd run --kit github"+requests))
	require.Empty(t, ann.Origin.Requests(""))
	require.Regexp(t, `^200 200 `, ann.does("sbxd run --kit github --allow '*.blob.core.windows.net'"+requests))
}

func TestGitHubKitLetsOnlyALoginToCopilotThrough(t *testing.T) {
	ann := githubUser(t)
	ann.githubRun(`for path in user copilot_internal/user; do curl -fsS -H "Authorization: Bearer own" https://api.github.com/$path; done
		gh api copilot_internal/user; curl -fsS -d client_id=1 https://github.com/login/device/code`)
	var sent []string
	for _, request := range ann.Origin.Requests("") {
		sent = append(sent, request.Header.Get("Authorization"))
	}
	require.Equal(t, []string{"Bearer " + githubKey, "Bearer own", "Bearer " + githubKey, ""}, sent)
}

func TestKitsThatShareAHostSendEachKeyOnlyForItsOwnClient(t *testing.T) {
	ann := githubUser(t, "api.anthropic.com")
	// These stand in for the agents, so that their kits have nothing to install.
	ann.does(`echo made-up-copilot | sbxd secret set copilot; echo made-up-anthropic | sbxd secret set anthropic
		mkdir ~/bin; for agent in copilot claude opencode; do cp /bin/true ~/bin/$agent; done`)
	ann.does(`PATH=~/bin:$PATH sbxd run --tools --kit github --kit copilot --kit claude --kit opencode -- sh -ec '
		gh api user; curl -fsS -H "Authorization: Bearer $COPILOT_GITHUB_TOKEN" https://api.github.com/user
		curl -fsS -H "Authorization: Bearer login" https://api.anthropic.com/; curl -fsS -H "X-Api-Key: $ANTHROPIC_API_KEY" https://api.anthropic.com/'`)
	var sent []string
	for _, request := range ann.Origin.Requests("") {
		sent = append(sent, request.Header.Get("Authorization")+request.Header.Get("X-Api-Key"))
	}
	require.Equal(t, []string{"Bearer " + githubKey, "Bearer made-up-copilot", "Bearer login", "made-up-anthropic"}, sent)
}
