package tests

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

// serveGit serves repositories with one commit each at host, through git's own http-backend.
// If authorization is not empty, every request must have it.
func (w world) serveGit(host, authorization string, repositories ...string) (root string) {
	need(w.t, "git")
	root = filepath.Join(w.Dir, "git", host)
	for _, name := range repositories {
		w.host(fmt.Sprintf(`d=%s/%s; git init -q --bare -b main $d; git -C $d config http.receivepack true
			git -C $d update-ref HEAD $(git -C $d -c user.name=A -c user.email=a@example.com commit-tree -m first $(git -C $d mktree </dev/null))`, root, name))
	}
	backend := &cgi.Handler{
		Path: filepath.Join(strings.TrimSpace(w.host("git --exec-path")), "git-http-backend"),
		Env:  []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"},
	}
	w.Origin.HandleFunc(host+"/", func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != authorization {
			rw.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			rw.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.TransferEncoding = nil // the backend reads to the end of its input, which net/http/cgi does not know
		backend.ServeHTTP(rw, r)
	})
	return root
}

// serveNpm serves a registry with one package, which has a program "greet".
func (w world) serveNpm(host, authorization, name string) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	manifest := fmt.Sprintf(`"name": %q, "version": "1.0.0", "bin": {"greet": "index.js"}`, name)
	for file, text := range map[string]string{"package.json": "{" + manifest + "}", "index.js": "#!/usr/bin/env node\nconsole.log('greetings')\n"} {
		require.NoError(w.t, files.WriteHeader(&tar.Header{Name: "package/" + file, Mode: 0o755, Size: int64(len(text))}))
		io.WriteString(files, text)
	}
	files.Close()
	zipped.Close()
	digest := sha512.Sum512(archive.Bytes())
	w.Origin.HandleFunc(host+"/", func(rw http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != authorization:
			rw.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/package.tgz":
			rw.Write(archive.Bytes())
		case r.URL.Path == "/"+name:
			fmt.Fprintf(rw, `{"name": %q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s, "dist": {"tarball": "https://%s/package.tgz", "integrity": "sha512-%s"}}}}`,
				name, manifest, host, base64.StdEncoding.EncodeToString(digest[:]))
		default:
			http.NotFound(rw, r)
		}
	})
}

// serveTCP handles each connection to a port of the internet.
func (w world) serveTCP(port int, handle func(*net.TCPConn)) {
	var listener *net.TCPListener
	require.NoError(w.t, w.OnInternet(func() (err error) { listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: port}); return err }))
	w.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go func() { handle(conn); conn.Close() }()
		}
	}()
}

// serveSSH runs OpenSSH's server on port 22 for the key "id" in the project, and counts its connections.
func (w world) serveSSH() (connections chan struct{}) {
	need(w.t, "sshd", "ssh")
	w.host(`ssh-keygen -qt ed25519 -N '' -f id; ssh-keygen -qt ed25519 -N '' -f ../host-key`)
	config := w.write("sshd_config", fmt.Sprintf(
		"HostKey %s/host-key\nAuthorizedKeysFile %s/id.pub\nStrictModes no\nUsePAM no\nPermitUserRC no\nForceCommand echo ssh works\n", w.Dir, w.Project))
	return w.serveSSHD(config)
}

// serveSSHD runs sshd for each connection to port 22. It gets a /run and an account of its own, whatever state the machine's are in.
func (w world) serveSSHD(config string) (connections chan struct{}) {
	accounts := w.write("passwd", "root:x:0:0::/:/bin/sh\nguest:x:4242:4242::/:/bin/sh\nsshd:x:4243:4243::/:/bin/false\n")
	connections = make(chan struct{}, 100)
	w.serveTCP(22, func(conn *net.TCPConn) {
		connections <- struct{}{}
		socket, _ := conn.File()
		defer socket.Close()
		cmd := exec.Command("unshare", "-m", "sh", "-ec",
			`mount -t tmpfs tmpfs /run; mkdir /run/sshd; mount --bind "$1" /etc/passwd; exec /usr/sbin/sshd -i -E /dev/null -f "$0"`, config, accounts)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = socket, socket, os.Stderr
		cmd.Run()
	})
	return connections
}
