//go:build kits

package tests

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

func imageLayerOfHeaders(headers ...tar.Header) v1.Layer {
	var b bytes.Buffer
	files := tar.NewWriter(&b)
	for _, h := range headers {
		must(0, files.WriteHeader(&h))
	}
	files.Close()
	return layerOf(b.Bytes())
}

// imageSkippableLayer is stored as pzstd writes it.
type imageSkippableLayer struct {
	v1.Layer
	plain v1.Layer
}

func (l imageSkippableLayer) DiffID() (v1.Hash, error) { return l.plain.DiffID() }

func TestALayerIsUnpackedOnThoseBelowIt(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	ann, _ := w.team()
	links := imageLayer("usr/", "usr/lib/", "usr/lib/a=1", "usr/lib/old=1", "lib -> usr/lib", "gone -> usr/lib")
	owned := imageLayerOfHeaders(tar.Header{Name: "app/", Mode: 0o750, Uid: 70, Gid: 71}, tar.Header{Name: ".wh.gone"})
	writer := imageLayer("lib/b=2", "lib/.wh.old", "app/file=3", "gone/c=4")
	linker := imageLayerOfHeaders(tar.Header{Name: "linked", Typeflag: tar.TypeLink, Linkname: "lib/a"})
	frame := "\x50\x2a\x4d\x18\x04\x00\x00\x00size"
	packed := layerOf(layerTar("zstd=5"), tarball.WithCompression(compression.ZStd))
	skippable := static.NewLayer(append([]byte(frame), must(io.ReadAll(must(packed.Compressed())))...), types.OCILayerZStd)
	run := "sbxd run --workspace none --user root "

	merged := r.push("merged", imageOf(v1.Config{}, busyboxLayer(), links, owned, writer, linker, imageSkippableLayer{skippable, packed}))
	require.Equal(t, "a\nb\n750 70 71\n12415", ann.does(run+merged+
		` sh -ec 'test -L /lib; ls /usr/lib; stat -c "%a %u %g" /app; cat /lib/a /usr/lib/b /gone/c /linked /zstd'`))
	require.Equal(t, 1, r.downloads(links))
	require.Equal(t, "b\n", ann.does(run+r.push("plain", imageOf(v1.Config{}, busyboxLayer(), writer))+
		` sh -ec 'test ! -L /lib; cd /lib; ls b'`), "another image gets a result of its own")
}

func TestLayersOfAnEarlierReleaseAreReplaced(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	links, writer := imageLayer("usr/", "usr/lib/", "usr/lib/a=1", "lib -> usr/lib"), imageLayer("lib/b=2")
	flags := r.push("app", imageOf(v1.Config{}, busyboxLayer(), links, writer))
	w.ok(flags, "true")
	require.NoError(t, w.AwaitCleanUp())
	// Earlier releases unpacked each layer on its own, and named it by its digest.
	w.host(fmt.Sprintf(`cd %s/layers; mv *%s v1-sha256-%[2]s; mv *%s v1-sha256-%[3]s; cd v1-sha256-%[3]s/root; mv usr/lib lib`,
		w.Paths.Cache(0), must(links.DiffID()).Hex, must(writer.DiffID()).Hex))

	old := w.run(flags+" --pull never", "ls /lib/")
	require.Equal(t, "b\n", old.stdout)
	require.Contains(t, old.stderr, "as an earlier sbxd unpacked it")
	require.Equal(t, "a\nb\n", w.ok(flags, "ls /lib/"))
	require.Equal(t, 1, r.downloads(busyboxLayer()), "the lowest layer was right")
}

func TestImagesComeFromRegistryMirrors(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	ann, _ := w.team()
	r.push("library/hub", busyboxImage("from=docker"))
	r.push("cache/team/app", busyboxImage("from=containers"))
	r.push("own", busyboxImage("from=itself"))
	w.Origin.HandleFunc("plain.test/", func(rw http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/v2/" { // with this, a client sends any password that it has
			rw.Header().Set("WWW-Authenticate", `Basic realm="mirror"`)
			rw.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.inner.ServeHTTP(rw, request)
	})
	w.Origin.HandleFunc("broken.test/", func(rw http.ResponseWriter, _ *http.Request) { rw.WriteHeader(http.StatusTeapot) })
	w.Origin.HandleFunc("hollow.test/", func(rw http.ResponseWriter, request *http.Request) {
		if strings.HasSuffix(request.URL.Path, must(imageLayer("from=itself").Digest()).Hex) {
			http.NotFound(rw, request)
			return
		}
		r.inner.ServeHTTP(rw, request)
	})
	w.host(`mkdir -p /etc/docker /etc/containers; rm -rf /etc/containers/registries.conf.d
		echo '{"registry-mirrors": ["https://broken.test", "http://plain.test:8080/"]}' >/etc/docker/daemon.json
		printf '[[registry]]\nlocation = "%s"\n[[registry.mirror]]\nlocation = "%s"\n' \
			far.test registry.test/cache registry.test hollow.test >/etc/containers/registries.conf`)
	ann.does(`mkdir ~/.docker; echo '{"auths": {"plain.test:8080": {"username": "a", "password": "b"}}}' >~/.docker/config.json`)

	hub := w.finish(ann.command("sbxd run --image hub cat /from"))
	require.Equal(t, "docker", hub.stdout, hub.stderr)
	require.Contains(t, hub.stderr, "the mirror broken.test is skipped")
	require.False(t, slices.ContainsFunc(w.Origin.Requests("plain.test"), func(request lab.Request) bool {
		return request.Header.Get("Authorization") != ""
	}), "a mirror on plain HTTP gets no password")
	require.Equal(t, "containers", ann.does("sbxd run --image far.test/team/app cat /from"))
	require.Empty(t, w.Origin.Requests("far.test"))
	require.Equal(t, "itself", ann.does("sbxd run --image registry.test/own cat /from"), "the mirror lacks a layer")
	require.NotEmpty(t, w.Origin.Requests("hollow.test"))
}
