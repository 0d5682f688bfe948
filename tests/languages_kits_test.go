//go:build kits

package tests

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePythonKitFetchesWithPip(t *testing.T) {
	f := newWorld(t).withFeeds("pypi.org", "files.pythonhosted.org")
	wheel := feedZip(map[string]string{
		"greeter.py":                     "print('greetings')\n",
		"greeter-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
		"greeter-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greeter-1.0.dist-info/RECORD":   "",
	})
	const file = "files.pythonhosted.org/packages/greeter-1.0-py3-none-any.whl"
	f.serveFile(file, feedBinary, wheel)
	f.serveFile("pypi.org/simple/greeter/", "text/html", fmt.Sprintf(`<a href="https://%s#sha256=%s">1.0</a>`, file, feedDigest(wheel)))

	require.NotZero(t, f.inside("", "pip download --retries 0 greeter").status)
	require.Empty(t, f.Origin.Requests("pypi.org"))
	require.Equal(t, "greetings\ngreetings\n", f.fetches("--kit python", `
		python3 -m venv /tmp/venv; /tmp/venv/bin/pip install -q greeter; /tmp/venv/bin/python -m greeter
		pip install -q greeter; python3 -m greeter`))
}

func TestTheRustKitFetchesWithCargo(t *testing.T) {
	f := newWorld(t).withFeeds("index.crates.io", "static.crates.io", "github.com", "api.github.com")
	need(t, "cargo")
	crate := feedTarball(map[string]string{
		"greeter-1.0.0/Cargo.toml": "[package]\nname = 'greeter'\nversion = '1.0.0'\n",
		"greeter-1.0.0/src/lib.rs": `pub const TEXT: &str = "greetings";`,
	})
	f.serveFile("static.crates.io/crates/greeter/1.0.0/download", feedBinary, crate)
	f.write("index/config.json", `{"dl": "https://static.crates.io/crates", "api": "https://crates.io"}`)
	f.write("index/gr/ee/greeter", fmt.Sprintf(
		`{"name": "greeter", "vers": "1.0.0", "deps": [], "cksum": %q, "features": {}, "yanked": false}`, feedDigest(crate)))
	f.host("cd ../index; " + initRepository)
	f.Origin.Handle("index.crates.io/", http.FileServer(http.Dir(f.Dir+"/index")))
	f.Origin.Handle("github.com/rust-lang/crates.io-index/", &cgi.Handler{
		Path: "/usr/bin/git", Args: []string{"http-backend"}, Root: "/rust-lang/crates.io-index",
		Env: []string{"GIT_PROJECT_ROOT=" + f.Dir + "/index", "GIT_HTTP_EXPORT_ALL=1"},
	})
	f.Origin.Handle("api.github.com/", http.NotFoundHandler())

	// Debian's cargo uses git by default, and has the sparse index of later versions as an unstable option.
	require.Equal(t, "greetings\n", f.fetches("--kit rust", `
		cargo new -q /tmp/app; cd /tmp/app; echo 'greeter = "1"' >>Cargo.toml
		echo 'fn main() { println!("{}", greeter::TEXT) }' >src/main.rs; cargo run -q
		rm Cargo.lock; CARGO_HOME=/tmp/other RUSTC_BOOTSTRAP=1 cargo -Z sparse-registry fetch`))
	require.NotEmpty(t, f.Origin.Requests("index.crates.io"))
	require.Len(t, f.Origin.Requests("static.crates.io"), 2)
}

// feedWrapper downloads as Gradle's wrapper does, with the JDK's client and its trust store.
const feedWrapper = `class Wrapper { public static void main(String[] urls) throws Exception {
	new java.net.URL(urls[0]).openStream().transferTo(System.out); } }`

func TestTheJavaKitFetchesWithMavenAndFollowsGradlesRedirects(t *testing.T) {
	f := newWorld(t).withFeeds("repo.maven.apache.org", "services.gradle.org", "github.com", "release-assets.githubusercontent.com")
	need(t, "mvn")
	const coordinates = "<groupId>test</groupId><artifactId>greeter</artifactId><version>1</version>"
	f.serveFile("repo.maven.apache.org/maven2/test/greeter/1/greeter-1.pom", "text/xml",
		"<project><modelVersion>4.0.0</modelVersion>"+coordinates+"<packaging>pom</packaging><name>greetings</name></project>")
	const release = "github.com/gradle/gradle-distributions/releases/download/v9.0.0/gradle-9.0.0-bin.zip"
	const asset = "release-assets.githubusercontent.com/github-production-release-asset/696192900/2d5b2574"
	f.redirect("services.gradle.org/distributions/gradle-9.0.0-bin.zip", "https://"+release)
	f.redirect(release, "https://"+asset+"?sig=a%2Fb")
	f.serveFile(asset, feedBinary, "gradle\n")

	const build = `cd /tmp; echo '<project><modelVersion>4.0.0</modelVersion><parent>` + coordinates +
		`</parent><artifactId>app</artifactId></project>' >pom.xml; mvn -B -q --strict-checksums validate >&2
		grep -o greetings ~/.m2/repository/test/greeter/1/greeter-1.pom`
	require.Equal(t, "greetings\ngradle\n", f.fetches("--kit java", build+`
		echo '`+feedWrapper+`' >Wrapper.java; java Wrapper.java https://services.gradle.org/distributions/gradle-9.0.0-bin.zip`))
	asked := len(f.Origin.Requests("repo.maven.apache.org"))
	require.Equal(t, "greetings\n", f.fetches("--kit java", build))
	require.Len(t, f.Origin.Requests("repo.maven.apache.org"), asked, "the second build uses the cache")
}

// servePlaywright serves the real packages as npm's registry, and returns the Debian packages that they ask for.
func (f feedWorld) servePlaywright() (debian []string) {
	for _, name := range []string{"playwright", "playwright-core"} {
		files := must(filepath.Glob("../build/kits/" + name + "-[0-9]*.tgz"))
		require.NotEmpty(f.t, files, "run scripts/playwright.sh")
		var versions []string
		var version string
		for _, file := range files {
			version = strings.TrimSuffix(strings.TrimPrefix(filepath.Base(file), name+"-"), ".tgz")
			content, url := must(os.ReadFile(file)), "registry.npmjs.org/"+name+"/-/"+filepath.Base(file)
			f.serveFile(url, feedBinary, string(content))
			manifest := strings.TrimSpace(f.host("tar xzOf " + must(filepath.Abs(file)) + " package/package.json"))
			versions = append(versions, fmt.Sprintf(`%q: {"dist": {"tarball": "https://%s"}, %s`, version, url, manifest[1:]))

			source := must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(content)))))
			lists := regexp.MustCompile(`"debian12-x64": \{\s*tools: \[[^]]*\],\s*chromium: \[[^]]*\]`).Find(source)
			for _, match := range regexp.MustCompile(`"([^"]+)",?\n`).FindAllSubmatch(lists, -1) {
				debian = append(debian, string(match[1]))
			}
		}
		f.serveFile("registry.npmjs.org/"+name, "application/json",
			fmt.Sprintf(`{"name": %q, "dist-tags": {"latest": %q}, "versions": {%s}}`, name, version, strings.Join(versions, ",")))
	}
	f.Origin.Handle("registry.npmjs.org/", http.NotFoundHandler())
	slices.Sort(debian)
	return slices.Compact(debian)
}

func TestThePlaywrightKitFetchesItsBrowser(t *testing.T) {
	f := newWorld(t).withFeeds("registry.npmjs.org", "cdn.playwright.dev", "storage.googleapis.com", "playwright.download.prss.microsoft.com")
	need(t, "npm", "chromium")
	f.Origin.Handle("apt.test/", f.aptFeed("libraries", "Provides: "+strings.Join(f.servePlaywright(), ", ")+"\n"))
	f.redirectAll("moved.test/", "http://elsewhere.test")
	f.host(`printf 'deb [trusted=yes] http://%s.test/ ./\n' apt moved >/etc/apt/sources.list`)

	// The real CDN redirects as this one does. Each browser's archive holds a script that starts Debian's Chromium.
	f.Origin.HandleFunc("cdn.playwright.dev/builds/cft/{rest...}", func(rw http.ResponseWriter, r *http.Request) {
		http.Redirect(rw, r, "https://storage.googleapis.com/chrome-for-testing-public/"+r.PathValue("rest"), http.StatusTemporaryRedirect)
	})
	f.redirectAll("cdn.playwright.dev/", "https://playwright.download.prss.microsoft.com")
	archive := func(rw http.ResponseWriter, r *http.Request) {
		const script = "#!/bin/sh\nexec /usr/bin/chromium \"$@\"\n"
		dir := strings.TrimSuffix(path.Base(r.URL.Path), ".zip")
		files := map[string]string{
			dir + "/chrome": script, dir + "/chrome-headless-shell": script,
			"chrome-linux/chrome": script, "chrome-linux/headless_shell": script,
		}
		if strings.HasPrefix(dir, "ffmpeg") {
			files = map[string]string{"ffmpeg-linux": "#!/bin/sh\n"}
		}
		io.WriteString(rw, feedZip(files))
	}
	f.Origin.HandleFunc("storage.googleapis.com/", archive)
	f.Origin.HandleFunc("playwright.download.prss.microsoft.com/", archive)

	r := f.inside("--kit playwright --allow 'GET https://web.test/page'", `
		playwright screenshot https://web.test/page /tmp/page.png >&2; head -c4 /tmp/page.png | tail -c3
		! curl -fs https://cdn.playwright.dev/later`)
	require.Equal(t, result{0, "PNG", r.stderr}, r)
	require.NotEmpty(t, f.Origin.Requests("web.test"))
	require.NotEmpty(t, f.Origin.Requests("playwright.download.prss.microsoft.com"))
	require.False(t, f.Origin.Saw("/later"))
}

func TestKitsOpenOnlyTheirPartOfSharedHosts(t *testing.T) {
	const blob = "abcvsblobprodcus1.blob.core.windows.net"
	cases := []struct{ allowed, refused string }{
		{"GET registry.yarnpkg.com/@types%2fnode", "PUT registry.yarnpkg.com/stolen"},
		{"POST registry.yarnpkg.com/-/npm/v1/security/audits", "POST registry.yarnpkg.com/-/stolen"},
		{"GET repo.yarnpkg.com/4.9.0/packages/yarnpkg-cli/bin/yarn.js", "POST repo.yarnpkg.com/stolen"},
		{"GET nodejs.org/download/release/v20.0.0/node-v20.0.0-headers.tar.gz", "GET nodejs.org/stolen"},
		{"GET static.rust-lang.org/dist/channel-rust-stable.toml", "PUT static.rust-lang.org/stolen"},
		{"GET sh.rustup.rs/", "POST github.com/stolen/x/git-receive-pack"},
		{"GET github.com/gradle/gradle-distributions/releases/download/v9/a.zip", "GET github.com/stolen/x/releases/download/v9/a.zip"},
		{"GET release-assets.githubusercontent.com/github-production-release-asset/696192900/a",
			"GET release-assets.githubusercontent.com/github-production-release-asset/1/stolen"},
		{"GET " + blob + "/b-4712e0/4F9B.blob", "PUT " + blob + "/b-4712e0/stolen.blob"},
		{"GET feeds.dev.azure.com/org/_apis/packaging/feeds", "GET " + blob + "/stolen/file"},
		{"POST org.visualstudio.com/p/_git/r/git-upload-pack", "POST dc.services.visualstudio.com/stolen"},
		{"GET org.pkgs.visualstudio.com/_packaging/f/npm/registry/a", "GET a.b.dev.azure.com/stolen"},
	}
	var hosts []string
	var script, want string
	for _, c := range cases {
		for i, request := range []string{c.allowed, c.refused} {
			method, url, _ := strings.Cut(request, " ")
			hosts = append(hosts, strings.Split(url, "/")[0])
			script += fmt.Sprintf("curl -s -o /dev/null -w '%%{http_code} ' -X %s https://%s; echo %[2]s\n", method, url)
			want += fmt.Sprintln([]int{200, 403}[i], url)
		}
	}
	f := newWorld(t).withFeeds(hosts...)
	need(t, "cargo", "mvn", "npm")
	f.ann.does("echo made-up-key | sbxd secret set azure-devops --host dev.azure.com --host '**.dev.azure.com' --host '**.visualstudio.com'")
	r := f.inside("--kit node --kit rust --kit java --kit azure-devops", script)
	require.Equal(t, want, r.stdout, r.stderr)
	require.False(t, f.Origin.Saw("stolen"))
	key := "Basic " + base64.StdEncoding.EncodeToString([]byte(":made-up-key"))
	for _, request := range f.Origin.Requests("") {
		isMicrosofts := strings.HasSuffix(request.Host, ".azure.com") || strings.HasSuffix(request.Host, ".visualstudio.com")
		require.Equal(t, isMicrosofts, request.Header.Get("Authorization") == key, request.Host)
	}
}

func TestAddingAKitToARunningSandboxFindsAptsHosts(t *testing.T) {
	f := newWorld(t).withFeeds()
	f.host("echo 'deb http://apt.test/ ./' >/etc/apt/sources.list")
	require.Equal(t, "hello from apt.test\n", f.ann.does(`sbxd run -d --name box sleep 600 >&2; sbxd allow box --kit apt >&2
		sbxd exec box curl -fsS http://apt.test/; sbxd rm -f box >&2`))
}
