package tests

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

func TestImageWorkerIsConfinedAndCanBeKilled(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	w.write("config/config.json", `{"limits": {"memory": "900m"}}`)
	ann, _ := w.team()
	slow := imageLayer("first=1", "big="+string(must(io.ReadAll(lab.Content(1<<20)))), "last=whole")
	flags := r.push("app", imageOf(v1.Config{}, busyboxLayer(), slow)) + " --workspace none"
	r.onBlob(slow, func(rw http.ResponseWriter, request *http.Request, data []byte) {
		rw.Header().Set("Content-Length", fmt.Sprint(len(data)))
		rw.Write(data[:len(data)/2])
		http.NewResponseController(rw).Flush()
		<-request.Context().Done()
	})
	entry := filepath.Join(w.Paths.Cache(int(ann.uid)), "layers", "v2-sha256-"+must(slow.DiffID()).Hex)
	big := entry + ".partial/content/root/big"

	var stderr bytes.Buffer
	cmd := ann.command("sbxd run --name victim " + flags + " cat /last")
	cmd.Stderr = &stderr
	require.NoError(t, cmd.Start())
	w.eventually(func() error {
		_, err := os.Stat(big)
		return err
	})
	id := must(os.Readlink(w.Paths.NameLink(int(ann.uid), "victim")))
	read := func(path string) string { return strings.TrimSpace(string(must(os.ReadFile(path)))) }
	pid := must(strconv.Atoi(read(sandboxCgroupFiles(id, "image", "cgroup.procs")[0])))
	proc := fmt.Sprint("/proc/", pid)
	var writes bool
	for _, fd := range must(filepath.Glob(proc + "/fd/*")) {
		open, err := os.Stat(fd)
		writes = writes || err == nil && os.SameFile(open, must(os.Stat(big)))
	}
	require.True(t, writes, "this is the process that unpacks")
	require.Regexp(t, `(?s)\nUid:(\t1879048192){4}\n.*\nNoNewPrivs:\t1\nSeccomp:\t2\n`, read(proc+"/status"))
	require.Empty(t, must(os.ReadDir(proc+"/root")))
	require.NotEmpty(t, read(sandboxCgroupFiles(id, "fetch", "cgroup.procs")[0]))
	for leaf, limit := range map[string]int{"image": 512 << 20, "fetch": 900 << 20} {
		require.Equal(t, fmt.Sprint(limit), read(sandboxCgroupFiles(id, leaf, "memory.max", "memory.limit_in_bytes")[0]))
	}

	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	require.Error(t, cmd.Wait())
	require.Contains(t, stderr.String(), "the image worker ended: signal: killed; try again")
	require.Empty(t, must(filepath.Glob(entry+"*")))
	r.override.Store(nil)
	require.Equal(t, "whole", ann.does("sbxd run "+flags+" cat /last"))

	require.NoError(t, must(layout.Write(w.Dir+"/layout", empty.Index)).AppendImage(busyboxImage()))
	w.host("chmod -R a+rX ../layout")
	for n, c := range []struct {
		flags  string
		worker bool
	}{{flags, false}, {"--image oci:" + w.Dir + "/layout", true}, {"--image oci:" + w.Dir + "/layout", false}} {
		name := fmt.Sprint("run", n)
		ann.does("sbxd run -d --name " + name + " " + c.flags + " sleep 600")
		id := must(os.Readlink(w.Paths.NameLink(int(ann.uid), name)))
		started := sandboxCgroupFiles(id, "image", "cgroup.procs") != nil
		ann.does("sbxd rm -f " + name)
		require.Equal(t, c.worker, started, "only an image that is not cached needs a worker: run %d", n)
	}
}

func TestImageLinksReachNoFileOfTheHost(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	ann, _ := w.team()
	vault := w.Dir + "/vault"
	w.host("mkdir -m 700 ../vault; echo hunter2 >../vault/canary; chmod 600 ../vault/canary")
	const state = "cd ../vault; stat -c '%n %a %u %h %z' . *; cat *"
	before := w.host(state)
	run := func(name string, headers ...tar.Header) string {
		var layer bytes.Buffer
		files := tar.NewWriter(&layer)
		for _, h := range headers {
			require.NoError(t, files.WriteHeader(&h))
		}
		require.NoError(t, files.Close())
		return "sbxd run --workspace none --user root " + r.push(name, imageOf(v1.Config{}, busyboxLayer(), layerOf(layer.Bytes())))
	}
	symlink := func(name, to string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: to}
	}
	link := func(name, to string) tar.Header { return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: to} }
	climb := strings.Repeat("../", 20) + vault

	ann.cannot(run("absolute", link("l", vault+"/canary"))+" cat /l", "not in the image")
	ann.cannot(run("dots", link("l", climb+"/canary"))+" cat /l", "leads out")
	ann.cannot(run("through", symlink("s", climb), link("l", "s/canary"))+" cat /l", "not in the image")
	require.Equal(t, "0 777 1000 50\nnew\n", ann.does(run("symlinks",
		symlink("s", vault), symlink("up", climb), symlink("c", vault+"/canary"), link("l", "c"),
		tar.Header{Name: "up/.wh.canary"}, tar.Header{Name: "s/.wh..wh..opq"},
		tar.Header{Name: "s/new", Mode: 0o4777, Uid: 1000, Gid: 50}, symlink("over", vault+"/canary"), tar.Header{Name: "over"},
	)+` sh -c 'cat /c /l /s/canary /up/canary /over; stat -c "%s %a %u %g" /up/new; ls -A /s/'`))
	require.Equal(t, before, w.host(state))
}
