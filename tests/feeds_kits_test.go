//go:build kits

package tests

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

// feedWorld is a lab whose host has none of this machine's settings for package feeds.
type feedWorld struct {
	world
	ann person
}

// withFeeds makes each host exist.
func (w world) withFeeds(hosts ...string) feedWorld {
	for _, host := range hosts {
		w.DNS.Set(host, "60 A "+lab.Shared4.String())
	}
	w.host(`rm -rf /etc/pip.conf /etc/npmrc /etc/apt/sources.list* /etc/apt/apt.conf.d/*; mkdir /etc/apt/sources.list.d
		if [ -d /etc/maven ]; then echo '<settings/>' >/etc/maven/settings.xml; fi`)
	ann, _ := w.team()
	f := feedWorld{w, ann}
	f.setEnv("")
	return f
}

// setEnv writes the user's policy. It names npm's default registry, since a file under /usr may name another.
func (f feedWorld) setEnv(more string) {
	f.ann.does(`mkdir -p ~/.config/sbxd
		echo '{"env": {"npm_config_registry": "https://registry.npmjs.org/"` + more + `}}' >~/.config/sbxd/policy.json`)
}

// inside runs a script in a sandbox of the user's.
func (f feedWorld) inside(flags, script string) result {
	cmd := f.ann.command(`exec sbxd run --timeout 3m ` + flags + ` -- sh -ec "$SCRIPT"`)
	cmd.Env = append(cmd.Env, "SCRIPT="+script)
	return f.finish(cmd)
}

// fetches is inside for a script that must succeed with nothing blocked.
func (f feedWorld) fetches(flags, script string) string {
	f.t.Helper()
	r := f.inside(flags, script)
	require.Zero(f.t, r.status, "%s%s", r.stdout, r.stderr)
	require.NotContains(f.t, r.stderr, "blocked")
	return r.stdout
}

// serveFile answers with the content, and with its SHA-1 beside it, as Maven wants.
func (f feedWorld) serveFile(pattern, kind, content string) {
	for suffix, text := range map[string]string{"": content, ".sha1": fmt.Sprintf("%x", sha1.Sum([]byte(content)))} {
		if suffix != "" && strings.ContainsAny(pattern[len(pattern)-1:], "/}") {
			continue
		}
		f.Origin.HandleFunc(pattern+suffix, func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("Content-Type", kind)
			rw.Header().Set("Content-Length", fmt.Sprint(len(text)))
			io.WriteString(rw, text)
		})
	}
}

func (f feedWorld) redirect(pattern, to string) {
	f.Origin.Handle(pattern, http.RedirectHandler(to, http.StatusTemporaryRedirect))
}

// redirectAll sends each request to the same path below another URL.
func (f feedWorld) redirectAll(pattern, to string) {
	f.Origin.HandleFunc(pattern, func(rw http.ResponseWriter, r *http.Request) {
		http.Redirect(rw, r, to+r.URL.Path, http.StatusFound)
	})
}

// aptFeed returns a flat repository with one package, which has a program of that name.
func (f feedWorld) aptFeed(name, moreControl string) http.Handler {
	f.write("deb/DEBIAN/control", "Package: "+name+"\nVersion: 999\nArchitecture: all\nMaintainer: A <a@example.com>\n"+
		moreControl+"Description: a mock\n")
	f.write("deb/usr/bin/"+name, "#!/bin/sh\necho installed\n")
	f.host(`cd ..; chmod 755 deb/usr/bin/*; mkdir apt; dpkg-deb -b deb apt/a.deb; cd apt
		{ cat ../deb/DEBIAN/control; echo Filename: a.deb; stat -c 'Size: %s' a.deb; echo SHA256: $(sha256sum <a.deb | cut -c-64); } >Packages`)
	return http.FileServer(http.Dir(f.Dir + "/apt"))
}

const feedBinary = "application/octet-stream"

func feedDigest(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func feedZip(files map[string]string) string {
	var b bytes.Buffer
	archive := zip.NewWriter(&b)
	for name, text := range files {
		header := &zip.FileHeader{Name: name, Method: zip.Deflate}
		header.SetMode(0o755)
		io.WriteString(must(archive.CreateHeader(header)), text)
	}
	archive.Close()
	return b.String()
}

func feedTarball(files map[string]string) string {
	var b bytes.Buffer
	zipped := gzip.NewWriter(&b)
	archive := tar.NewWriter(zipped)
	for name, text := range files {
		must(0, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(text))}))
		io.WriteString(archive, text)
	}
	archive.Close()
	zipped.Close()
	return b.String()
}
