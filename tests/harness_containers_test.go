//go:build containers

package tests

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

// engineHost is a host with Docker and Podman, whose commands run as root. ann is an ordinary user there.
type engineHost struct {
	world
	ann    person
	cgroup string
}

// engineSlots keeps a few engines from starving each other.
var engineSlots = make(chan struct{}, 2)

func newEngineHost(t *testing.T) engineHost {
	t.Parallel()
	engineSlots <- struct{}{}
	t.Cleanup(func() { <-engineSlots })
	h := engineHost{world: newSerialWorld(t, plain)}
	h.hasDocker()
	h.cgroup = must(h.ForEngines())
	h.ann, _ = h.team()
	h.host(fmt.Sprintf(`echo ann:x:4201:4201::%s:/bin/sh >>/etc/passwd; echo ann:x:4201: >>/etc/group; sed -i 's/^sbxd:.*/&ann/' /etc/group
		echo ann:700000:65536 | tee /etc/subuid >/etc/subgid; mkdir -p /etc/containers /etc/docker; cat >/etc/containers/containers.conf <<END
[containers]
pids_limit = 0
default_ulimits = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "runc"
END`, h.ann.home))
	var applets []string
	for applet := range strings.FieldsSeq("httpd nc nslookup env grep echo ping true mkdir uname sed tee test ip") {
		applets = append(applets, "bin/"+applet+" -> /bin/busybox")
	}
	h.saveImage("base", busyboxImage(append(applets, fetchProgram(), "tmp/", "www/index.html=a page\n")...))
	return h
}

func (h engineHost) saveImage(tag string, image v1.Image) {
	require.NoError(h.t, tarball.WriteToFile(filepath.Join(h.Dir, tag+".tar"), must(name.NewTag("localhost/"+tag)), image))
}

// withDocker starts an engine that has the runtime sbxd with ann's policy agent, and sbxd-none without one.
func (h engineHost) withDocker(settings string) engineHost {
	h.host(fmt.Sprintf(`echo '{%s "cgroup-parent": "%s", "log-level": "error", "storage-driver": "vfs", "shutdown-timeout": 1}' >/etc/docker/daemon.json
		ln -sf sbxd %s-runc; %[3]s setup docker --policy ann/agent; %[3]s setup docker --name sbxd-none`, settings, h.cgroup, plain))
	dockerd := h.Command("sh", "-c", "exec dockerd >"+h.Dir+"/dockerd.log 2>&1")
	defer must(dockerd.InCgroup(h.cgroup + "/dockerd")).Close()
	require.NoError(h.t, dockerd.Start())
	h.t.Cleanup(func() { h.finish(h.Command("sh", "-c", "docker ps -aq | xargs -r docker rm -f")) })
	h.awaitOutput("docker version >/dev/null 2>&1 && echo ready || cat ../dockerd.log", "^ready")
	h.host("docker load -qi ../base.tar; docker tag localhost/base base")
	return h
}

// withPodman returns the start of a command line that makes a guarded container, with that engine run by root or by ann.
func (h engineHost) withPodman(rootless bool) (podman string) {
	script := "podman --storage-driver vfs --runtime " + lab.EngineRuntime
	group := h.cgroup + "/podman"
	if rootless {
		// This is what a user's systemd would delegate.
		h.host(fmt.Sprintf("mkdir -p /sys/fs/cgroup%s/shell /run/user/4201; chown -R ann /sys/fs/cgroup%[1]s /run/user/4201", group))
		script = fmt.Sprintf(`echo $$ >/sys/fs/cgroup%s/shell/cgroup.procs; cd /; exec setpriv --reuid 4201 --regid 4201 --init-groups \
			env HOME=%s XDG_RUNTIME_DIR=/run/user/4201 %s`, group, h.ann.home, script)
	} else {
		script = fmt.Sprintf("mkdir -p /sys/fs/cgroup%s/shell; echo $$ >/sys/fs/cgroup%[1]s/shell/cgroup.procs; exec %s", group, script)
	}
	podman = h.write("podman", fmt.Sprintf(`#!/bin/sh
case $1 in run | create) verb=$1; shift; set -- $verb --cgroup-parent %s "$@" ;; esac
%s "$@"`, group, script))
	h.host("chmod +x " + podman + "; " + podman + " load -qi " + h.Dir + "/base.tar")
	h.t.Cleanup(func() { h.finish(h.Command(podman, "rm", "-af", "-t0")) })
	return podman
}

// cannot runs a script on the host that must fail, and say why.
func (h engineHost) cannot(script, why string) {
	h.t.Helper()
	cmd := h.Command("sh", "-ec", script)
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(plain)+":/usr/local/bin:/usr/bin:/usr/sbin")
	r := h.finish(cmd)
	assert.NotZero(h.t, r.status, script)
	assert.Regexp(h.t, why, r.stdout+r.stderr, script)
}

// launcher starts a probe in a new container in some way, which is a script. That has the container's $name and $flags,
// and the $probe to run, whose streams are FIFOs.
func (h engineHost) launcher(engine, way string) func(flags string) (*lab.Sandbox, error) {
	return func(flags string) (*lab.Sandbox, error) {
		name := "c" + strings.ToLower(rand.Text()[:8])
		dir, runtime := filepath.Join(h.Dir, name), "--annotation sbxd.policy="+name
		h.host(fmt.Sprintf("sbxd policy set %s %s; mkdir -m 777 %s; mkfifo -m 666 %[3]s/in %[3]s/out", name, flags, dir))
		if engine == "docker" { // whose release here has no annotations
			runtime = "--runtime " + name
			h.host(fmt.Sprintf("%s setup docker --name %s --policy root/%[2]s; kill -HUP $(cat /run/docker.pid)", plain, name))
			h.awaitOutput("docker info", name)
		}
		h.host(fmt.Sprintf(`name=%s engine=%s flags="--name %[1]s %[3]s -v %s:/probe:ro -v %s:/io" probe='exec /probe __probe </io/in >/io/out'
			`+way, name, engine, runtime, plain, dir))
		steps, results := must(os.OpenFile(dir+"/in", os.O_WRONLY, 0)), must(os.Open(dir+"/out"))
		return h.Connect(name, steps, results, func() error {
			h.host(engine + " kill " + name + " 2>/dev/null || true")
			return results.Close()
		}), nil
	}
}

// guardOf returns the process of a container's supervisor.
func (h engineHost) guardOf(uid int, container string) int {
	return must(h.Supervisor(must(os.Readlink(h.Paths.NameLink(uid, container)))))
}

func lines(text string) int { return bytes.Count([]byte(text), []byte("\n")) }
