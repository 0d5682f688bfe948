package tests

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// layerTar takes entries such as "dir/", "file=content" and "link -> target".
func layerTar(entries ...string) []byte {
	var b bytes.Buffer
	files := tar.NewWriter(&b)
	for _, entry := range entries {
		path, content, _ := strings.Cut(entry, "=")
		h := &tar.Header{Name: path, Mode: 0o755, Size: int64(len(content))}
		if from, to, ok := strings.Cut(path, " -> "); ok {
			h.Name, h.Linkname, h.Typeflag = from, to, tar.TypeSymlink
		}
		must(0, files.WriteHeader(h))
		io.WriteString(files, content)
	}
	files.Close()
	return b.Bytes()
}

func layerOf(data []byte, options ...tarball.LayerOption) v1.Layer {
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil },
		append(options, tarball.WithCompressionLevel(gzip.BestSpeed), tarball.WithCompressedCaching)...))
}

func imageLayer(entries ...string) v1.Layer { return layerOf(layerTar(entries...)) }

// busyboxLayer is laid out as Alpine is, with absolute links.
var busyboxLayer = sync.OnceValue(func() v1.Layer {
	entries := []string{"bin/", "bin/busybox=" + string(must(os.ReadFile("/bin/busybox"))), "etc/", "etc/passwd=root:x:0:0:root:/root:/bin/sh\n"}
	for _, applet := range strings.Fields("sh cat ls id stat touch wget wc find sleep rm") {
		entries = append(entries, "bin/"+applet+" -> /bin/busybox")
	}
	return imageLayer(entries...)
})

func imageOf(config v1.Config, layers ...v1.Layer) v1.Image {
	base := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"}}))
	return must(mutate.AppendLayers(base, layers...))
}

// busyboxImage has a second layer with the entries.
func busyboxImage(entries ...string) v1.Image {
	return imageOf(v1.Config{}, busyboxLayer(), imageLayer(entries...))
}

// imageRegistry is registry.test.
type imageRegistry struct {
	world
	inner    http.Handler
	override atomic.Pointer[func(http.ResponseWriter, *http.Request) (handled bool)]
}

func (w world) serveRegistry() *imageRegistry {
	need(w.t, "busybox")
	r := &imageRegistry{world: w, inner: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	w.Origin.HandleFunc("registry.test/", func(rw http.ResponseWriter, request *http.Request) {
		if override := r.override.Load(); override == nil || !(*override)(rw, request) {
			r.inner.ServeHTTP(rw, request)
		}
	})
	return r
}

func (r *imageRegistry) intercept(f func(http.ResponseWriter, *http.Request) bool) {
	r.override.Store(&f)
}

// onBlob has serve answer for the layer, whose bytes it gets.
func (r *imageRegistry) onBlob(layer v1.Layer, serve func(http.ResponseWriter, *http.Request, []byte)) {
	data := must(io.ReadAll(must(layer.Compressed())))
	r.intercept(func(rw http.ResponseWriter, request *http.Request) bool {
		wanted := strings.HasSuffix(request.URL.Path, must(layer.Digest()).Hex)
		if wanted {
			serve(rw, request, data)
		}
		return wanted
	})
}

// requireLogin asks for a token, as Docker Hub does, and gives it for ann's password.
func (r *imageRegistry) requireLogin(password string) {
	r.intercept(func(rw http.ResponseWriter, request *http.Request) bool {
		user, given, _ := request.BasicAuth()
		switch {
		case request.Header.Get("Authorization") == "Bearer pass":
			return false
		case request.URL.Path == "/token" && user == "ann" && given == password:
			json.NewEncoder(rw).Encode(map[string]string{"token": "pass"})
		default:
			rw.Header().Set("WWW-Authenticate", `Bearer realm="https://registry.test/token",service="registry.test"`)
			rw.WriteHeader(http.StatusUnauthorized)
		}
		return true
	})
}

// RoundTrip lets the test push without a network.
func (r *imageRegistry) RoundTrip(request *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	if request = request.Clone(request.Context()); request.Body == nil {
		request.Body = http.NoBody
	}
	r.inner.ServeHTTP(recorder, request)
	response := recorder.Result()
	response.Request = request
	return response, nil
}

// push returns the flag that runs the image.
func (r *imageRegistry) push(repository string, image remote.Taggable) string {
	require.NoError(r.t, remote.Push(must(name.ParseReference("registry.test/"+repository)), image, remote.WithTransport(r)))
	return "--image registry.test/" + repository
}

func (r *imageRegistry) downloads(layer v1.Layer) int {
	return len(slices.DeleteFunc(r.Origin.Requests("registry.test"), func(request lab.Request) bool {
		return request.Method != http.MethodGet || !strings.HasSuffix(request.URI, must(layer.Digest()).Hex)
	}))
}
