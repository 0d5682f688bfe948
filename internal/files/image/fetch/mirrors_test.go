package fetch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	daemonJSON     = "etc/docker/daemon.json"
	registriesConf = "etc/containers/registries.conf"
)

// endpointsOf returns the places for an image, an insecure one with a "!" after it, and then any warnings.
func endpointsOf(t *testing.T, files map[string]string, image string) string {
	root := t.TempDir()
	for path, text := range files {
		path = filepath.Join(root, path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	var places, warnings []string
	warn := func(line string) { warnings = append(warnings, line) }
	getenv := func(name string) string { return map[string]string{"HOME": root + "/home"}[name] }
	ref, err := ParseName(image)
	require.NoError(t, err)
	found, err := readMirrors(root, getenv, warn).endpoints(ref, warn)
	require.NoError(t, err)
	for _, e := range found {
		places = append(places, e.ref.Name()+map[bool]string{true: "!"}[e.insecure])
	}
	return strings.Join(append(places, warnings...), " ")
}

func TestDockersMirrorsAreForDockerHub(t *testing.T) {
	const text = `{"log-driver": "local", "insecure-registries": ["c.test"],
		"registry-mirrors": ["https://a.test/", "http://nexus:5000", "https://c.test", "http://cache"]}`
	for _, text := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
		files := map[string]string{daemonJSON: text}
		require.Equal(t, "a.test/library/alpine:3 nexus:5000/library/alpine:3! c.test/library/alpine:3! cache/library/alpine:3! "+
			"index.docker.io/library/alpine:3", endpointsOf(t, files, "alpine:3"))
		require.Equal(t, "quay.io/a/b:latest", endpointsOf(t, files, "quay.io/a/b"))
	}
	require.Equal(t, "quay.io/a/b:1", endpointsOf(t, map[string]string{daemonJSON: "\n"}, "quay.io/a/b:1"))
	require.Regexp(t, "^quay.io/a/b:1 .*daemon.json are ignored", endpointsOf(t, map[string]string{daemonJSON: "{"}, "quay.io/a/b:1"))
}

func TestRegistriesConf(t *testing.T) {
	files := map[string]string{registriesConf: `
		unqualified-search-registries = ["quay.io"]
		[[registry]]
		location = "docker.io"
		mirror = [{location = "hub.test/proxy", insecure = true}]
		[[registry]]
		prefix = "a.test/team"
		location = "moved.test/x"
		[[registry.mirror]]
		location = "digests.test/y"
		pull-from-mirror = "digest-only"
		[[registry.mirror]]
		location = "tags.test"
		pull-from-mirror = "tag-only"
		[[registry]]
		location = "a.test"
		mirror-by-digest-only = true
		mirror = [{location = "all.test"}]
		[[registry]]
		prefix = "*.wild.test"
		mirror = [{location = "tame.test"}]`}
	digest := "@sha256:" + strings.Repeat("a", 64)
	for image, want := range map[string]string{
		"alpine":                   "hub.test/proxy/library/alpine:latest! index.docker.io/library/alpine:latest",
		"a.test/team/app:1":        "tags.test/app:1 moved.test/x/app:1",
		"a.test/team/app" + digest: "digests.test/y/app" + digest + " moved.test/x/app" + digest,
		"a.test/teams/app:1":       "a.test/teams/app:1",
		"a.test/app" + digest:      "all.test/app" + digest + " a.test/app" + digest,
		"a.test:5000/app:1":        "a.test:5000/app:1",
		"x.y.wild.test/app:1":      "tame.test/app:1 x.y.wild.test/app:1",
		"wild.test/app:1":          "wild.test/app:1",
	} {
		require.Equal(t, want, endpointsOf(t, files, image), image)
	}

	files[registriesConf+".d/10-hub.conf"] = "[[registry]]\nlocation = 'docker.io'\nmirror = [{location = 'later.test'}]"
	require.Equal(t, "later.test/a/b:1 index.docker.io/a/b:1", endpointsOf(t, files, "a/b:1"))
	files["home/.config/containers/registries.conf"] = ""
	require.Equal(t, "index.docker.io/a/b:1", endpointsOf(t, files, "a/b:1"))
}
