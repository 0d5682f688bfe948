package tests

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
	"sbxd/internal/lab/probe"
)

// imageUser makes a user of the lab's host, and returns what runs a script for them under sudo.
func (w world) imageUser(name string, uid int) (as func(flags, script string) result, home string) {
	home = filepath.Join(w.Dir, "homes", name)
	w.host(fmt.Sprintf(`mkdir -p %[3]s; chown %[2]d:%[2]d %[3]s; echo %[1]s:x:%[2]d:%[2]d::%[3]s:/bin/sh >>/etc/passwd`, name, uid, home))
	return func(flags, script string) result {
		cmd := w.shell("--workspace none "+flags, script)
		cmd.Env = append(cmd.Env, fmt.Sprint("SUDO_UID=", uid), fmt.Sprint("SUDO_GID=", uid))
		return w.finish(cmd)
	}, home
}

func requireImageError(t *testing.T, r result, text string) {
	t.Helper()
	require.Contains(t, r.stderr, text)
	require.Equal(t, result{125, "", r.stderr}, r)
}

func TestImageLikeAlpine(t *testing.T) {
	w := newWorld(t)
	need(t, "musl-gcc")
	w.write("lookup.c", `#include <netdb.h>
		#include <stdio.h>
		int main(int, char **);
		int main(int argc, char **argv) { return !gethostbyname(argv[1]) || puts("found") < 0; }`)
	loader := strings.TrimSpace(w.host("musl-gcc -o ../lookup ../lookup.c; ls /lib/ld-musl-*.so.1"))
	flags := w.serveRegistry().push("alpine:3", imageOf(
		v1.Config{Env: []string{"PATH=/opt/tools:/bin", "COLOUR=red", "SHAPE=round"}, WorkingDir: "/opt"},
		busyboxLayer(),
		imageLayer("gone=1", "replaced/old=1", "merged/old=1", "changed=old"),
		layerOf(layerTar(".wh.gone", "replaced/.wh..wh..opq", "replaced/new=1", "merged/new=1", "changed=new\n"), tarball.WithCompression(compression.ZStd)),
		static.NewLayer(layerTar("opt/tools/lookup="+w.read("lookup"), loader+"="+string(must(os.ReadFile(loader)))), types.OCIUncompressedLayer)))

	require.Equal(t, "/merged/new\n/merged/old\n/replaced/new\nnew\nred square\n1000 0\nfound\nhello from web.test\nhi\n",
		w.ok(flags+" -e SHAPE=square --allow web.test --on-deny refuse", `test ! -e /gone; ls /merged/* /replaced/* | cat; cat /changed; echo $COLOUR $SHAPE
			echo $(id -u) $(stat -c %u /changed); lookup web.test; wget -qO- http://web.test/; lookup other.test && exit 9
			test -x probe; test ! -e /usr/bin/git; echo hi >/tmp/t; cat /tmp/t`))
	require.Zero(t, w.DNS.Asked("other.test"))

	w.ok(flags+" --user root", "echo scribble >/changed; rm /merged/old")
	require.Equal(t, "new\n1", w.ok(flags, "cat /changed /merged/old"), "what a sandbox writes must not reach the cache")
	require.Equal(t, "/opt\n", w.ok("--workspace none "+flags, "pwd"))
}

func TestImageLikeDistroless(t *testing.T) {
	w := newWorld(t)
	flags := w.serveRegistry().push("bare", imageOf(v1.Config{Entrypoint: []string{"/echo", "its"}, Cmd: []string{"own"}},
		imageLayer("echo="+string(must(os.ReadFile("/bin/busybox"))))))
	require.Equal(t, "its own\n", w.host("sbxd run "+flags))
	s := w.start(flags + " --allow web.test --inspect")
	require.NotEqual(t, lab.CAName, s.reaches("https://web.test/").Issuer, "an image with no CA bundle trusts the sandbox's CA")
	s.stop()
	w.fails(127, "sh", flags, "true")
}

func TestImageCache(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	first := busyboxImage("version=1")
	flags := r.push("app", first)
	w.fails(125, "not in the cache", flags+" --pull never", "true")
	require.Equal(t, "1", w.ok(flags, "cat /version"))

	r.push("app", busyboxImage("version=2"))
	asked := len(w.Origin.Requests(""))
	require.Equal(t, "1", w.ok(flags+":latest", "cat /version"))
	require.Len(t, w.Origin.Requests(""), asked, "a cached image needs no registry")
	require.Equal(t, "2", w.ok(flags+" --pull always", "cat /version"))
	require.Equal(t, "2", w.ok(flags+" --pull never", "cat /version"))
	require.Equal(t, "1", w.ok(flags+"@"+must(first.Digest()).String(), "cat /version"))
	require.Equal(t, 1, r.downloads(busyboxLayer()), "images share their layers")

	running := w.start(flags)
	w.eventually(func() error { // what the earlier sandboxes held is free once they are cleaned up
		if layers := w.host("sbxd prune; ls " + w.Paths.Cache(0) + "/layers"); strings.Count(layers, "sha256") != 2 {
			return errors.New(layers)
		}
		return nil
	})
	require.Equal(t, "2", running.Do(probe.Step{Op: probe.Read, Target: "/version"}).Text)
	running.stop()
	require.NoError(t, w.AwaitCleanUp())
	w.host("rm -r " + filepath.Join(w.Paths.Cache(0), "layers", "*"+must(busyboxLayer().DiffID()).Hex))
	require.Equal(t, "2", w.ok(flags, "cat /version"), "a layer that was pruned is fetched again")
}

func TestImageIndexAndManyLayers(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	twice := imageLayer("twice=top")
	layers := []v1.Layer{imageLayer("beneath=1"), imageLayer(".wh..wh..opq"), busyboxLayer(), twice, imageLayer("twice=middle"), twice}
	for n := len(layers); n < 127; n++ { // Docker's limit
		layers = append(layers, imageLayer(fmt.Sprintf("many/%d=", n)))
	}
	entry := func(image v1.Image, platform string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: must(v1.ParsePlatform(platform))}}
	}
	other := busyboxImage("twice=another platform")
	foreign := mutate.AppendManifests(empty.Index, entry(other, "linux/s390x"), entry(other, "windows/"+runtime.GOARCH), entry(other, "unknown/unknown"))
	all := mutate.AppendManifests(foreign, entry(other, "linux/"+runtime.GOARCH+"/v9"), entry(imageOf(v1.Config{}, layers...), "linux/"+runtime.GOARCH))
	require.Equal(t, "top121\n", w.ok(r.push("all", all)+"@"+must(all.Digest()).String(), "test ! -e /beneath; cat /twice; ls /many | wc -l"))
	w.fails(125, "only for [linux/s390x, windows/"+runtime.GOARCH+"]", r.push("foreign", foreign), "true")
}

func TestImageErrors(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	honest := imageLayer("file=honest")
	foreign := must(imageOf(v1.Config{}, honest).ConfigFile()).DeepCopy()
	foreign.Architecture = "s390x"
	w.Origin.HandleFunc("noisy.test/", func(rw http.ResponseWriter, _ *http.Request) { http.Error(rw, "\x1b[2Jteapot", http.StatusTeapot) })
	for flags, text := range map[string]string{
		"--image registry.test/absent":                          "registry.test has no such image",
		"--image nowhere.example.com/app":                       "get it from nowhere.example.com",
		"--image noisy.test/app":                                " [2Jteapot",
		"--image 10.99.0.5:8080/app":                            "plain HTTP is used only",
		"--image ./dir":                                         "oci:DIR",
		"--image oci:.":                                         "no OCI layout",
		"--image docker-archive:probe":                          "not an archive",
		"--image rootfs:absent":                                 "no such file",
		"--image rootfs:" + w.Paths.State:                       "sbxd's own files",
		"--image a --dockerfile b":                              "give one of them",
		"--image=":                                              "--image needs",
		"--pull always":                                         "needs --image",
		r.push("escape", busyboxImage("../../../../escaped=1")): "leads out of the image's root",
		r.push("foreign", must(mutate.ConfigFile(imageOf(v1.Config{}, honest), foreign))): `built for "linux/s390x"`,
	} {
		requireImageError(t, w.run(flags, "echo ran"), text)
	}
	require.Empty(t, w.Origin.Requests("10.99.0.5"))
	require.Empty(t, w.host("find .. -name escaped"))

	// An image whose configuration claims another's layer must not put its own files in the cache under that name.
	dir := filepath.Join(w.Dir, "layout")
	require.NoError(t, must(layout.Write(dir, empty.Index)).AppendImage(imageOf(v1.Config{}, busyboxLayer(), honest)))
	blob := filepath.Join("layout/blobs/sha256", must(honest.Digest()).Hex)
	w.write(blob, string(layerTar("file=forged")))
	requireImageError(t, w.run("--image oci:"+dir, "cat /file"), "layer 2 of 2: it does not match its digest")
	flags := r.push("honest", imageOf(v1.Config{}, busyboxLayer(), honest))
	r.onBlob(honest, func(rw http.ResponseWriter, _ *http.Request, _ []byte) { rw.Write(layerTar("file=forged")) })
	requireImageError(t, w.run(flags, "cat /file"), "layer 2 of 2")
	r.override.Store(nil)
	require.Equal(t, "honest", w.ok(flags, "cat /file"))

	config := filepath.Join("layout/blobs/sha256", must(imageOf(v1.Config{}, busyboxLayer(), honest).ConfigName()).Hex)
	w.write(config, w.read(config)+" ")
	requireImageError(t, w.run("--image oci:"+dir, "cat /file"), "configuration does not match its digest")
}

func TestImagePullIsInterrupted(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	slow := imageLayer("first=1", "big="+string(must(io.ReadAll(lab.Content(1<<20)))), "last=whole")
	flags := r.push("app", imageOf(v1.Config{}, busyboxLayer(), slow))
	half := func(rw http.ResponseWriter, data []byte) {
		rw.Header().Set("Content-Length", fmt.Sprint(len(data)))
		rw.Write(data[:len(data)/2])
		http.NewResponseController(rw).Flush()
	}
	halfUnpacked := func() error {
		_, err := os.Stat(filepath.Join(w.Paths.Cache(0), "layers", "v2-sha256-"+must(slow.DiffID()).Hex+".partial/content/root/big"))
		return err
	}

	// Ctrl-C at the progress bar.
	r.onBlob(slow, func(rw http.ResponseWriter, request *http.Request, data []byte) {
		half(rw, data)
		<-request.Context().Done()
	})
	screen, terminal, err := pty.Open()
	require.NoError(t, err)
	defer screen.Close()
	require.NoError(t, pty.Setsize(screen, &pty.Winsize{Rows: 24, Cols: 80}))
	cmd := w.shell(flags, "echo ran")
	cmd.Stderr = terminal
	require.NoError(t, errors.Join(cmd.Start(), terminal.Close()))
	for shown := []byte{}; !bytes.Contains(shown, []byte("app [====")); {
		more := make([]byte, 256)
		n, err := screen.Read(more)
		require.NoError(t, err, "%q", shown)
		shown = append(shown, more[:n]...)
	}
	w.eventually(halfUnpacked)
	require.NoError(t, cmd.Process.Signal(syscall.SIGINT))
	require.Error(t, cmd.Wait())
	require.NoError(t, w.AwaitCleanUp())
	require.Error(t, halfUnpacked())

	// The supervisor is killed, and cannot clean up.
	cmd = w.shell(flags+" --name victim", "echo ran")
	require.NoError(t, cmd.Start())
	w.eventually(halfUnpacked)
	require.NoError(t, syscall.Kill(must(w.Supervisor(must(os.Readlink(w.Paths.NameLink(0, "victim"))))), syscall.SIGKILL))
	require.Error(t, cmd.Wait())
	require.NoError(t, w.AwaitCleanUp())

	// The connection breaks once, and then two pulls run at once.
	var broken atomic.Bool
	r.onBlob(slow, func(rw http.ResponseWriter, request *http.Request, data []byte) {
		if half(rw, data); !broken.Swap(true) {
			panic(http.ErrAbortHandler)
		}
		w.Origin.Gate("rest").Pass(request)
		rw.Write(data[len(data)/2:])
	})
	count := func(part string) int {
		return len(slices.DeleteFunc(w.Origin.Requests(""), func(r lab.Request) bool { return !strings.Contains(r.URI, part) }))
	}
	var pulls sync.WaitGroup
	for range 2 {
		pulls.Go(func() { assert.Equal(t, result{0, "whole1048576\n", ""}, w.run(flags, "cat /last; wc -c </big")) })
	}
	w.eventually(func() error {
		if count("/manifests/") < 4 || r.downloads(slow) < 4 {
			return errors.New("the pulls have not both begun")
		}
		return nil
	})
	w.Origin.Gate("rest").Open()
	pulls.Wait()
	require.Equal(t, 4, r.downloads(slow), "two were interrupted, one broke, and one served both pulls")
}

func TestImageFromFiles(t *testing.T) {
	w := newWorld(t)
	need(t, "busybox")
	one, two := busyboxImage("version=1"), busyboxImage("version=2")
	dir := must(layout.Write(filepath.Join(w.Project, "a:layout"), empty.Index))
	for tag, image := range map[string]v1.Image{"one": one, "two": two} {
		require.NoError(t, dir.AppendImage(image, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": tag})))
	}
	require.Equal(t, "2", w.ok("--image oci:a:layout:two", "cat /version"))
	w.fails(125, "choose one of its images", "--image oci:a:layout", "true")

	require.NoError(t, tarball.MultiWriteToFile(filepath.Join(w.Dir, "home/saved.tar"), map[name.Tag]v1.Image{
		must(name.NewTag("app:1")): one, must(name.NewTag("app:3")): busyboxImage("version=3"),
	}))
	require.Equal(t, "1", w.ok("--image docker-archive:~/saved.tar:app:1", "cat /version"))
	w.host("gzip -1 ~/saved.tar")
	require.Equal(t, "3", w.ok("--image docker-archive:../home/saved.tar.gz:app:3", "cat /version"))

	w.host(`mkdir -p ../tree/bin ../tree/mnt; cd ../tree; cp /bin/busybox bin; ln bin/busybox bin/sh; ln -s /bin/busybox bin/cat; printf a >version
		mount -t tmpfs tmpfs mnt; touch mnt/elsewhere`)
	defer w.host("umount ../tree/mnt")
	require.Equal(t, "a", w.ok("--image rootfs:../tree", "test ! -e /mnt/elsewhere; test /bin/sh -ef /bin/busybox; cat /version"))
	w.host("cp -p ../tree/version ../old; printf b >../tree/version; touch -r ../old ../tree/version")
	require.Equal(t, "b", w.ok("--image rootfs:../tree", "cat /version"), "a change that keeps size and mtime")
}

func TestImageUsesOnlyTheCallersRights(t *testing.T) {
	w := newWorld(t)
	r := w.serveRegistry()
	ann, annHome := w.imageUser("ann", 4242)
	bob, bobHome := w.imageUser("bob", 4243)
	private := busyboxImage("secret=hush")
	flags := r.push("private", private)
	r.requireLogin("sesame")
	w.write("home/.docker/config.json", fmt.Sprintf(`{"auths": {"registry.test": {"auth": %q}}}`, base64.StdEncoding.EncodeToString([]byte("ann:sesame"))))
	require.Equal(t, "hush", w.ok(flags, "cat /secret"))

	w.write("homes/ann/.docker/config.json", `{"credHelpers": {"registry.test": "lab"}}`)
	helper := w.write("bin/docker-credential-lab", "#!/bin/sh\necho $(id -u) $(id -G) $MOOD >~/helper-ran\n"+`echo '{"Username": "ann", "Secret": "sesame"}'`)
	require.NoError(t, os.Chmod(helper, 0o755))
	w.Env = append(w.Env, "PATH=/usr/bin:/bin:"+filepath.Dir(helper), "MOOD=calm")
	require.Equal(t, result{0, "hush", ""}, ann(flags, `cat /secret; test -z "$MOOD"`))
	require.Equal(t, "4242 4242 calm\n", string(must(os.ReadFile(annHome+"/helper-ran"))))

	// Neither root's login nor the others' caches serve bob, even if he knows the digests.
	requireImageError(t, bob(flags, "cat /secret"), "log in with `docker login registry.test`")
	require.NoError(t, must(layout.Write(bobHome+"/layout", empty.Index)).AppendImage(private))
	require.NoError(t, tarball.WriteToFile(w.Dir+"/saved.tar", must(name.NewTag("private")), private))
	blob := bobHome + "/layout/blobs/sha256/" + must(must(private.Layers())[1].Digest()).Hex
	w.host(fmt.Sprintf(`cd ..; chmod -R a+rX %[1]s; mv %[2]s blob; ln -s $PWD/blob %[2]s; mkdir -p tree/bin tree/closed; cp /bin/busybox tree/bin/sh
		echo hush | tee tree/secret >tree/closed/secret; ln -s $PWD/blob tree/link; chmod go= blob saved.tar tree/secret tree/closed`, bobHome, blob))
	requireImageError(t, bob("--image oci:~/layout", "cat /secret"), "permission denied")
	requireImageError(t, bob("--image docker-archive:../saved.tar", "cat /secret"), "permission denied")
	requireImageError(t, bob("--image rootfs:../tree/closed", "true"), "permission denied")
	seen := bob("--user root --image rootfs:../tree", "for f in /secret /closed/secret /link; do test ! -e $f; done")
	require.Zero(t, seen.status, seen.stderr)
	require.Contains(t, seen.stderr, "you may not read them: 2 of its files")

	w.host("cd ..; chmod a+rX blob saved.tar tree/secret tree/closed")
	for _, image := range []string{"oci:~/layout", "docker-archive:../saved.tar", "rootfs:../tree"} {
		require.Equal(t, result{0, "hush\n", ""}, bob("--image "+image, "read -r word </secret || true; echo $word"))
	}
}

func TestImageFromDockerfile(t *testing.T) {
	w := newWorld(t)
	need(t, "buildah")
	w.serveRegistry().push("base", imageOf(v1.Config{Env: []string{"PATH=/bin"}}, busyboxLayer()))
	// Whatever buildah stores at fixed paths stays in the lab.
	w.host("mkdir -m 1777 ../tmp; for dir in /var/lib /run; do mount --bind $(mktemp -dp ../tmp) $dir; chmod 755 $dir; done")
	w.Env = append(w.Env, "BUILDAH_ISOLATION=chroot", "STORAGE_DRIVER=vfs", "TMPDIR="+w.Dir+"/tmp")
	w.write("app/Dockerfile", "FROM registry.test/base\nCOPY note /note\nRUN rm /bin/wget && cat /proc/sys/kernel/random/uuid >/stamp\nENV FROM=dockerfile\n")
	w.write("app/note", "first\n")
	const script = "test ! -e /bin/wget; echo $FROM; cat /note /stamp"
	built := w.ok("--dockerfile ../app/Dockerfile", script)
	require.Regexp(t, "^dockerfile\nfirst\n.{36}\n$", built)
	require.Equal(t, built, w.ok("--context ../app", script), "the builder's cache is used")

	// Docker and podman take the same arguments. This stands in for them, since Docker needs its daemon.
	docker := w.write("bin/docker", `#!/bin/sh
		echo $1 >>~/docker-ran
		test $1 = save && exec buildah push $2 docker-archive:/dev/stdout
		shift; exec buildah build --layers "$@"`)
	require.NoError(t, os.Chmod(docker, 0o755))
	w.Env = append(w.Env, "PATH="+filepath.Dir(docker)+":/usr/bin:/bin")
	w.write("app/note", "second\n")
	for range 2 {
		require.Contains(t, w.ok("--context ../app --builder docker", script), "second")
	}
	require.Equal(t, "build\nsave\nbuild\n", w.read("home/docker-ran"), "an image that is cached is not saved again")

	ann, home := w.imageUser("ann", 4244)
	w.host("install -d -m 700 -o 4244 /run/user/4244; chmod 755 /run/user; chmod 600 ../app/note")
	w.write("Containerfile", "FROM registry.test/base\nCOPY note /note\n")
	// buildah does not always name the cause. That the mode alone fixes it shows what it was.
	requireImageError(t, ann("--dockerfile ../Containerfile --context ../app", "cat /note"), "`buildah build` failed")
	w.host("chmod 644 ../app/note")
	require.Equal(t, result{0, "second\n", ""}, ann("--dockerfile ../Containerfile --context ../app", "cat /note"))
	require.Empty(t, w.host("find ../tmp -name 'sbxd-*'"))

	w.Env = append(w.Env, "PATH="+home)
	requireImageError(t, ann("--context ../app", script), "install buildah, podman or docker")
}
