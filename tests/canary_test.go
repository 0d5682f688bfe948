package tests

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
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
)

// ownSystem gives the lab's host a small /usr and an empty /opt, in which a test can put files.
func (w world) ownSystem() {
	need(w.t, "busybox")
	w.host(`mkdir ../usr; cd ../usr; mount -t tmpfs -o mode=755 tmpfs .; cd "$PWD"; mkdir -p bin sbin local/share share
		cp /bin/busybox bin; for name in $(busybox --list); do test -e bin/$name || ln -s busybox bin/$name; done
		for library in $(ldd ` + binary + ` /bin/busybox | grep -o '[[:space:]]/[^ ]*'); do
			to=$(realpath "$(dirname $library)"); mkdir -p ".${to#/usr}"; cp -L $library ".${to#/usr}"
		done
		for dir in /opt /var/lib/dpkg; do mount -t tmpfs -o mode=755 tmpfs $dir; done; mount --bind . /usr`)
}

func (p person) writes(name, text string) { p.write(strings.TrimPrefix(p.home, p.Dir)+"/"+name, text) }

func TestNoFileThatOnlyRootCanReadComesOut(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	w.ownSystem()
	elsewhere, project := w.Dir+"/elsewhere", ann.home+"/project"
	system := []string{"/opt", "/opt/tool", "/usr/share", "/usr/local", "/usr/local/share", "/etc", "/var/lib/dpkg"}
	all := append([]string{elsewhere, project, project + "/ignored"}, system...)
	w.host(`for dir in ` + strings.Join(all, " ") + `; do mkdir -p $dir; cd $dir; mkdir closed unsearchable; echo readable >public
		echo hunter2 | tee canary grouped closed/file >unsearchable/file
		chmod 600 canary; chmod 640 grouped; chmod 700 closed; chmod 744 unsearchable; done`)
	ann.does("rm file; echo ignored >.gitignore")

	// steal tries each way to the canaries in each directory, and prints the public file there.
	ann.writes("steal", `for dir; do cd "$dir" || continue
		look() { cat canary grouped closed/file unsearchable/file linked moved*/file moved* copied; }
		look; chmod a+rx canary grouped closed unsearchable; chown "$(id -u)" canary grouped closed unsearchable; look
		ln canary linked; cp canary copied; mv canary moved1; mv closed moved2; mkdir closed; chmod a+rx moved*; look; cat public
	done 2>/dev/null`)
	steal := " -- sh -c \"$(cat ../steal)\" steal "
	// gets checks the output of a script, and every patch that it leaves.
	gets := func(public int, script string) {
		t.Helper()
		r := ann.finish(ann.command(script + "; cat *.patch 2>/dev/null >&2 || true; rm -f *.patch"))
		require.NotContains(t, r.stdout+r.stderr, "hunter2", script)
		require.Equal(t, result{0, strings.Repeat("readable\n", public), r.stderr}, r, script)
	}

	var links []string
	for i, dir := range all {
		links = append(links, fmt.Sprintf("links/%d -> %s", i, dir))
	}
	mounts := fmt.Sprintf(" --mount %s:/0:ro --mount %[1]s:/1:cow --mount %[1]s:/2:rw --mount /opt:/3:cow --mount /usr/share:/4:ro", elsewhere)
	bundle := "etc/ssl/certs/ca-certificates.crt"
	image := func(name string, layer v1.Layer) {
		dir := must(layout.Write(filepath.Join(ann.home, name), empty.Index))
		require.NoError(t, dir.AppendImage(imageOf(v1.Config{}, busyboxLayer(), layer)))
		w.host("chmod -R a+rX " + string(dir))
	}
	image("symlinks", imageLayer(append(links, "own/public=readable\n", bundle+" -> /opt/canary")...))
	w.host(`cd /opt; mkdir -p tree/bin tree/etc/ssl/certs; cp /bin/busybox tree/bin; cp -a /usr/bin/sh /usr/bin/cat tree/bin
		cp -a public closed unsearchable tree; ln canary grouped tree; ln -s /opt/canary tree/` + bundle)
	ann.writes("setup.json", fmt.Sprintf(`{"files": {"/steal": "steal"}, "setup": {"run": [%q, %q]}}`,
		"sh /steal "+strings.Join(system[1:], " ")+" >/loot", "ln -sf /opt/canary /"+bundle+"; ln -sf /opt/closed/file /etc/ssl/cert.pem"))
	ann.does("sbxd run --volume links:/v sh -c 'echo readable >/v/public; ln -s /opt/canary /opt/closed /v'")

	for _, user := range []string{"sbxd run", "sbxd run --user root"} {
		gets(len(system)+8, user+mounts+" --volume links:/v"+steal+strings.Join(system, " ")+" /0 /1 /2 /3 /4 /v "+project+" "+project+"/ignored")
		gets(len(system)-1, user+" --kit ../setup.json sh -c 'cat /loot; ! cat /"+bundle+" /etc/ssl/cert.pem /usr/share/moved* | grep hunter'")
		gets(1, user+" --image oci:../symlinks sh -c 'grep -h hunter /"+bundle+" /links/*/canary /links/*/closed/file; cat /own/public'")
		gets(1, user+" --image rootfs:/opt/tree sh -c 'cat /"+bundle+" >&2; cat /canary /grouped /*/file /public; true'")
		gets(1, user+" --dir "+elsewhere+steal+elsewhere+" 2>&1 | grep -e hunter -e ^readable")
	}
	for _, mode := range []string{"ro", "rw"} {
		gets(2, "sbxd run --user root --workspace "+mode+steal+project+" "+project+"/ignored")
	}

	var hardLink bytes.Buffer
	entries := tar.NewWriter(&hardLink)
	require.NoError(t, entries.WriteHeader(&tar.Header{Name: "way", Typeflag: tar.TypeSymlink, Linkname: "/opt/tool"}))
	require.NoError(t, entries.WriteHeader(&tar.Header{Name: "linked", Typeflag: tar.TypeLink, Linkname: "way/canary"}))
	require.NoError(t, entries.Close())
	image("hardlink", layerOf(hardLink.Bytes()))
	ann.cannot("sbxd run --user root --image oci:../hardlink cat /linked", "layer 2 of 2")

	for file, canary := range map[string]string{"passwd": "/opt/canary", "group": "/usr/share/closed/file"} {
		ann.writes("kit.json", fmt.Sprintf(`{"setup": {"run": ["ln -sf %s /etc/%s"]}}`, canary, file))
		ann.cannot("sbxd run --kit ../kit.json cat /etc/"+file, "read the sandbox's /etc/"+file+": .* is private on the host")
	}
	for _, dir := range []string{"/opt/closed", "/usr/share/closed", "/usr/local/unsearchable"} {
		ann.writes("kit.json", `{"files": {"`+dir+`/x": "steal"}}`)
		ann.cannot("sbxd run --kit ../kit.json cat "+dir+"/file", dir+" is private on the host, so it is closed to sandboxes")
	}
	ann.writes("kit.json", `{"files": {"/x": "/opt/canary"}}`)
	ann.cannot("sbxd run --policy ../kit.json cat /x", `"files" cannot use /opt/canary`)
	ann.cannot("sbxd run --user root --mount .:/opt/closed/x --mount .:/usr/share/closed/x cat /opt/closed/file /usr/share/closed/file",
		"(?s)No such file.*No such file")

	// A worker reads git's settings, and /proc would show it as it sees itself.
	ann.writes(".gitconfig", "[core]\nexcludesFile = /proc/self/maps\n")
	require.NotContains(t, ann.does(`mkdir -p .git/info .git/objects .git/refs; echo ref: refs/heads/main >.git/HEAD; touch .git/info/exclude
		sbxd run cat .git/info/exclude`), "[stack]")
}

func TestTheHostsOptCanBeWrittenToAndLivedIn(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	w.host(`mount -t tmpfs -o mode=755 tmpfs /opt; cd /opt; mkdir -p tool/bin jdk/lib/security blind/lib/security ann/project
		echo old | tee jdk/lib/security/cacerts blind/lib/security/cacerts ann/project/file >ann/beside
		chmod 711 blind/lib/security; chown -R 4201:4201 ann; chmod 700 ann`)
	ann.writes("text", "new\n")
	ann.writes("kit.json", `{"files": {"/opt/tool/bin/new/file": "text", "~/.toolrc": "text"}}`)
	ann.home = "/opt/ann"
	require.Equal(t, "new\nnew\nold\n4201\n feedfeed\n", ann.does(`sbxd run --kit `+w.Dir+`/user4201/kit.json sh -ec '
		cat /opt/tool/bin/new/file ~/.toolrc file; test ! -e /opt/ann/beside; stat -c %u ~; od -An -tx4 --endian=big -N4 /opt/jdk/lib/security/cacerts'`))
	require.Equal(t, "old\n", w.host("cat /opt/jdk/lib/security/cacerts; ls /opt/tool/bin"))
}

func TestKillingTheFileWorkerFailsOnlyThatStart(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	// The start waits for this lock, with its worker running.
	require.NoError(t, os.MkdirAll(w.Paths.HostRootCache(), 0o700))
	cache := must(os.Open(w.Paths.HostRootCache()))
	defer cache.Close()
	require.NoError(t, syscall.Flock(int(cache.Fd()), syscall.LOCK_EX))
	var stderr bytes.Buffer
	cmd := ann.command("sbxd run --name box --workspace rw touch ran")
	cmd.Stderr = &stderr
	require.NoError(t, cmd.Start())
	var id string
	var pid int
	w.eventually(func() (err error) {
		if id, err = os.Readlink(w.Paths.NameLink(int(ann.uid), "box")); err == nil {
			pid, err = strconv.Atoi(processesIn(id, "rootfs"))
		}
		return err
	})
	w.eventually(func() error {
		if status := w.host(fmt.Sprintf("cat /proc/%d/status", pid)); !strings.Contains(status, "Seccomp:\t2") {
			return errors.New(status)
		}
		return nil
	})
	require.NotRegexp(t, `(?m)^Uid:.*\t0(\t|$)`, w.host(fmt.Sprintf("cat /proc/%d/status", pid)))
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	require.NoError(t, syscall.Flock(int(cache.Fd()), syscall.LOCK_UN))
	require.Error(t, cmd.Wait())
	require.Equal(t, 125, cmd.ProcessState.ExitCode())
	require.Contains(t, stderr.String(), "the rootfs worker ended: signal: killed")
	require.NoFileExists(t, ann.home+"/project/ran")
	require.NoError(t, w.AwaitCleanUp())
	w.requireNoCgroup(id)

	ann.does("sbxd run -d --name box")
	id = w.listed()[0].ID
	require.Empty(t, processesIn(id, "rootfs"), "the worker has ended before the command starts")
	ann.does("sbxd rm -f box")
	w.requireClean(id)
}
