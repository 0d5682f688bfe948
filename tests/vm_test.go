//go:build vm

package tests

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

func TestVerifyInAVM(t *testing.T) {
	for _, series := range []string{"6.1", "6.12"} {
		t.Run(series, func(t *testing.T) {
			t.Parallel()
			settings := t.TempDir()
			require.NoError(t, os.WriteFile(settings+"/config.json", []byte("{"+vmSettings(t, series)+"}"), 0o644))
			cmd := exec.Command(plain, "verify", "--isolation", "vm")
			cmd.Env = append(os.Environ(), "SBXD_CONFIG="+settings)
			out, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", out)
			require.Regexp(t, `(?s)no security boundary.*\n\d\d passed, 0 failed\n$`, string(out))
		})
	}
}

func TestAVMDoesWhatAContainerDoes(t *testing.T) {
	ann := newVMUser(t, "6.12")
	ann.host(fmt.Sprintf("echo ann:x:%d:%[1]d::%s:/bin/sh >>/etc/passwd", ann.uid, ann.home)) // for ssh
	ann.does(`mkdir ../data ../out ../.ssh; echo shared >../data/file; echo hunter2 >.env; ssh-keygen -qt ed25519 -N '' -f ../.ssh/id`)
	agent, _ := ann.startSSHAgent("agent", "../.ssh/id")
	require.Contains(t, ann.does(agent+`sbxd run -d --name box --isolation vm --memory 256m --pids 100 --hide .env --ssh-agent --on-deny ask \
		--mount ../data:/data --mount ../out:/out:rw --volume kept:/kept -p 18080:8000 --allow allowed.test,allowed.test:7100 2>&1`),
		"no security boundary")

	for name, check := range map[string]func(p person){
		"kernel, user and shares": func(p person) {
			require.Regexp(t, `^6\.12\.\S+\nbox\n4201\nshared\n$`, p.inBox("", `uname -r; hostname; id -u; cat /data/file; test ! -s .env
				echo new >made; echo direct >/out/file; echo lasting >/kept/file
				for change in 'touch /data/file' 'touch /etc/passwd' 'chmod u+s /out/file'; do if $change 2>/dev/null; then echo $change; fi; done`))
			require.Equal(p.t, "direct\n", p.does("cat ../out/file; test ! -e made"))
			require.Equal(p.t, "0\n", p.inBox("--user root", "id -u; touch /usr/bin/installed"))
		},
		"streams and statuses": func(p person) {
			require.Equal(p.t, "same\n", p.does(`head -c 5000000 /dev/urandom >../big; sbxd exec box cat <../big | cmp - ../big && echo same`))
			r := p.finish(p.command(`sbxd exec box -- sh -c 'echo out; echo err >&2; exit 7'`))
			require.Equal(p.t, result{7, "out\n", "err\n"}, r)
			require.Equal(p.t, 143, p.finish(p.command(`sbxd exec box -- sh -c 'kill $$'`)).status)
			require.Equal(p.t, 127, p.finish(p.command(`sbxd exec box nothing`)).status)
			require.Equal(p.t, 124, p.finish(p.command(`sbxd exec --timeout 1s box sleep 100`)).status)
			require.Equal(p.t, "y\n", p.does(`sbxd exec box yes | head -1`))
			require.Equal(p.t, "left\n", p.does(`sbxd exec box -- sh -c 'sleep 1000 & echo left'`))
		},
		"terminal": func(p person) {
			s := p.openShell("vm", 80, 24)
			s.enter("sbxd exec box -- env PS1='vm> ' sh; echo status $?")
			s.shows(`(?m)^vm>`)
			s.does(s.tmux + "resize-window -x 100 -y 30")
			s.enter("while stty size | grep -q ^2; do sleep 0.1; done; stty size; tty; cat")
			s.shows(`30 100\n/dev/pts/\d`)
			s.enter("typed")
			s.shows(`typed\ntyped`)
			s.keys("C-d")
			s.enter("sh -c 'echo sleeping; exec sleep 1000'")
			s.shows(`(?m)^(vm> )?sleeping`)
			s.keys("C-c")
			s.enter("exit 3")
			s.shows(`status 3`)
			s.enter("clear; sbxd exec box -- sh -c 'echo ready; read line; echo got $line'")
			s.shows(`(?m)^ready`)
			s.keys("C-z")
			s.shows(`Stopped`)
			s.enter("fg")
			s.enter("more")
			s.shows(`got more`)
		},
		"limits": func(p person) {
			p.cannot("sbxd exec box tail /dev/zero", "want of memory")
			require.Equal(p.t, "101\n", p.inBox("", "cat /sys/fs/cgroup/workload/pids.max"))
		},
		"ports": func(p person) {
			p.inBox("", "mkdir www; head -c 3000000 /dev/zero >www/big; busybox httpd -p 127.0.0.1:8000 -h www; busybox httpd -p '[::1]:8001' -h www")
			require.Equal(p.t, "3000000\n3000000\n", p.does(`sbxd publish box 18081:8001 >/dev/null; sbxd publish box 18082:8002 >/dev/null
				for port in 18080 18081; do curl -fsS localhost:$port/big | wc -c; done; ! curl -s localhost:18082`))
			p.inBox("", "rm -r www")
		},
		"cp and ssh": func(p person) {
			require.Equal(p.t, "shared\nshared\n", p.does("sbxd cp ../data/file box:/tmp/in; sbxd exec box cp /tmp/in /tmp/out; sbxd cp box:/tmp/out ../back; cat ../back;"+
				"sbxd ssh-config >../.ssh/config; ssh -F ../.ssh/config 'box.sbxd' cat /tmp/in"))
			require.Contains(p.t, p.inBox("", "ssh-add -L"), "ssh-ed25519 ")
		},
		"ask and deny": func(p person) {
			_, answer := p.begin("sbxd exec box -- curl -sS https://asked.test/")
			p.awaitOutput("sbxd conns --json 4201/box; sbxd logs 4201/box 2>&1", "asked.test")
			require.False(p.t, p.Origin.Saw("asked.test"))
			p.does("sbxd allow box asked.test")
			require.Contains(p.t, answer(), "hello from asked.test")

			for _, family := range []string{"-4", "-6"} {
				p.does("sbxd allow box idle" + family + ".test")
				gate := p.Origin.Gate("idle" + family)
				// Over HTTP/2, curl still has frames to send after its request, so the connection might not be idle.
				_, ended := p.begin(fmt.Sprintf("sbxd exec box -- curl -s --http1.1 %s https://idle%[1]s.test/gate/idle%[1]s", family))
				require.NoError(p.t, gate.Await())
				p.does("sbxd deny box idle" + family + ".test")
				require.Contains(p.t, ended(), "status 56")
				gate.Open()
			}
		},
		"user namespaces": func(p person) { require.Equal(p.t, "0\n", p.inBox("", "unshare -Urn id -u")) },
	} {
		t.Run(name, func(t *testing.T) { p := ann; p.t = t; check(p) })
	}

	ann.does("sbxd stop box; " + agent + "sbxd start box")
	require.Equal(t, "new\nlasting\n", ann.inBox("", "cat made /kept/file; test -e /usr/bin/installed"))
	require.Equal(t, "new\n", ann.does("sbxd stop box; sbxd apply box >/dev/null; cat made; sbxd rm -f box >/dev/null"))
	require.NoError(t, ann.StopService())
	require.Empty(t, must(ann.Leftovers()))
}

func TestAVMRunsAnImageAndAKitsSetup(t *testing.T) {
	ann := newVMUser(t, "6.1")
	image := ann.serveRegistry().push("app", busyboxImage("etc/release=from the image\n", "bin/uname -> /bin/busybox"))
	kit := ann.write("kit.json", `{"setup": {"run": ["uname -r >/built"]}}`)
	r := ann.finish(ann.command("echo typed | sbxd run --isolation vm --kit " + kit + " " + image + " -- sh -c 'kill -TERM -1; cat - /etc/release /built; exit 9'"))
	require.Equal(t, 9, r.status, r.stderr)
	require.Regexp(t, `^typed\nfrom the image\n6\.1\.`, r.stdout)
}

// rawClient sends a hand-made packet of each kind to the address that it is given, past the guest's own stack.
const rawClient = `
import socket, struct, sys
own, target = sys.argv[1:3]
def checksum(data):
    total = sum(struct.unpack("!%dH" % (len(data) // 2), data))
    total = (total & 0xffff) + (total >> 16)
    return struct.pack("!H", ~(total + (total >> 16)) & 0xffff)
def send(source, protocol, body, at):
    ends = socket.inet_aton(source) + socket.inet_aton(target)
    pseudo = ends + struct.pack("!HH", protocol, len(body)) if protocol != 1 else b""
    body = body[:at] + checksum(pseudo + body) + body[at + 2:]
    header = struct.pack("!BBHHHBB", 0x45, 0, 20 + len(body), 1, 0, 64, protocol)
    link.send(link.getsockname()[4] * 2 + b"\x08\x00" + header + checksum(header + ends) + ends + body)
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("eth0", 0))
for source in own, "192.0.2.2":
    send(source, 17, struct.pack("!HHHH", 40000, int(sys.argv[3]), 12, 0) + b"leak", 6)
    send(source, 6, struct.pack("!HHIIBBHHH", 40000, int(sys.argv[4]), 1, 0, 0x50, 2, 1000, 0, 0), 16)
    send(source, 1, b"\x08\0\0\0\0\0\0\0leak", 2)
`

func TestRootInTheGuestReachesNothingMore(t *testing.T) {
	ann := newVMUser(t, "6.1")
	const key = "made-up-key-of-the-vm"
	ann.write("user4201/project/raw.py", rawClient)
	ann.does("echo " + key + " | sbxd secret set TOKEN; sbxd run -d --name box --isolation vm --user root --secret TOKEN@api.test")
	send := fmt.Sprintf(`own=$(ip -o -4 addr show eth0 | grep -o '[0-9.]*/32'); python3 -S raw.py ${own%%/32} %s %d %d; sleep 1`,
		lab.Shared4, lab.EchoPort, lab.BannerPort)
	require.Contains(t, ann.inBox("", `nft add table inet t; nft flush ruleset; curl -sS -H "Authorization: Bearer $TOKEN" https://api.test/`), "hello")
	require.Equal(t, "Bearer "+key, ann.authorization("api.test"))

	before := ann.Origin.Contacts()
	ann.inBox("", send+fmt.Sprintf(`
		busybox ping -c1 -W1 %s && exit 1
		# The ports of the relay and the resolver, on the loopback of the namespace beyond the link.
		sysctl -qw net.ipv4.conf.all.route_localnet=1; ip route add table local 127.0.0.1/32 dev eth0 metric 0 2>/dev/null ||
			ip route replace table local 127.0.0.1/32 dev eth0
		! curl -sm2 http://127.0.0.1:1/`, lab.Gateway4))
	require.Equal(t, before, ann.Origin.Contacts())
	ann.does(fmt.Sprintf("sbxd allow box udp://%s:%d", lab.Shared4, lab.EchoPort))
	ann.inBox("", send)
	ann.until("the datagram arrives", func() bool { return ann.Origin.Contacts() > before })
	require.Equal(t, before+1, ann.Origin.Contacts(), "the same datagram passes once allowed, but only from the sandbox's address")

	// All that the host serves is the sandbox's root and the kernel's modules.
	require.Empty(t, ann.inBox("", `ls -d `+ann.Paths.State+` /share /boot/kernel 2>/dev/null || true; grep -hs 'qemu\|virtiofsd' /proc/[0-9]*/comm || true
		if touch /dev/.sbxd/modules/x 2>/dev/null; then echo the modules can be changed; fi`))
	qemu, virtiofsd := ann.programOf("workload", "qemu"), ann.programOf("virtiofsd", "virtiofsd")
	require.Equal(t, "modules\nroot\n", ann.host(fmt.Sprintf("ls /proc/%d/root", virtiofsd)))
	require.Equal(t, "bin boot dev etc lib lib64 opt proc sbin sys usr\n", ann.host(fmt.Sprintf("echo $(ls /proc/%d/root)", qemu)))
	for _, pid := range []int{qemu, virtiofsd, ann.programOf("vm", "")} {
		status := readFile(t, fmt.Sprintf("/proc/%d/status", pid))
		require.Regexp(t, `(?s)Uid:\t[1-9].*Seccomp:\t2`, status)
	}
	// The guest's memory is one file of QEMU's.
	memory := strings.TrimSpace(ann.host(fmt.Sprintf("find /proc/%d/fd -lname '*memfd*'", qemu)))
	require.Equal(t, "sbxdplaceholder\n", ann.host("grep -aoh -e "+key+" -e sbxdplaceholder "+memory+" | sort -u"))
}

func TestAVMThatBreaksDownEndsTheRunAndTheWorkComesBack(t *testing.T) {
	for says, breakIt := range map[string]func(p person, input io.Writer){
		"its kernel stopped: Kernel panic": func(_ person, input io.Writer) { io.WriteString(input, "\n") },
		"QEMU was killed by SIGKILL":       func(p person, _ io.Writer) { syscall.Kill(p.programOf("workload", "qemu"), syscall.SIGKILL) },
		"virtiofsd was killed by SIGKILL":  func(p person, _ io.Writer) { syscall.Kill(p.programOf("virtiofsd", "virtiofsd"), syscall.SIGKILL) },
		"the vm worker ended":              func(p person, _ io.Writer) { syscall.Kill(p.programOf("vm", ""), syscall.SIGKILL) },
	} {
		t.Run(says, func(t *testing.T) {
			ann := newVMUser(t, "6.1")
			cmd := ann.command(`sbxd run -q --name box --isolation vm --user root --patch ../patch -- sh -c '
				echo work >file; echo ready; read line; echo c >/proc/sysrq-trigger'`)
			var stderr strings.Builder
			cmd.Stderr = &stderr
			input := must(cmd.StdinPipe())
			ann.piped(cmd)
			breakIt(ann, input)
			require.Error(t, cmd.Wait())
			require.Equal(t, 125, cmd.ProcessState.ExitCode())
			require.Contains(t, stderr.String(), says)
			require.Contains(t, ann.does("cat ../patch"), "\n+work\n")
		})
	}
}

func TestAHundredThousandFilesInAVM(t *testing.T) {
	ann := newVMUser(t, "6.12")
	ann.does(`git init -q; echo node_modules >.gitignore; mkdir node_modules; cd node_modules
		for dir in $(seq 100); do mkdir $dir; (cd $dir; seq 1000 | xargs touch); done`)
	require.Equal(t, "100000\n", ann.does("sbxd run --isolation vm -- sh -ec 'find node_modules -type f -size 0 >/tmp/all; wc -l </tmp/all'"))
}

func TestWhatAVMLacksIsNamed(t *testing.T) {
	ann := newVMUser(t, "6.1")
	both := func(pattern string) {
		t.Helper()
		ann.cannot("sbxd run --isolation vm true", pattern)
		require.Regexp(t, pattern, regexp.MustCompile(`\s+→`).ReplaceAllString(ann.sbxd("doctor").stdout, ";"))
	}
	settings := func(text string) { ann.write("config/config.json", text) }
	kernel := guestKernel(t, "6.1")

	ann.host("mkdir ../modules; touch ../modules/modules.dep")
	settings(fmt.Sprintf(`{"vm": {"emulate": true, "kernel": %q, "modules": "%s/modules"}}`, kernel, ann.Dir))
	both(`no module virtio_mmio .*linux-modules-extra`)
	settings(`{"vm": {"emulate": true, "kernel": "/boot/none"}}`)
	both(`no file /boot/none; install .*linux-image`)

	// This stands for QEMU, so that KVM is opened but never used.
	settings(fmt.Sprintf(`{"vm": {"kernel": %q}}`, kernel))
	fake := ann.write("qemu", "#!/bin/sh\n[ -r /dev/kvm -a -w /dev/kvm ] && echo \"$3 $4\" >&2; exit 3\n")
	ann.host(`mount --bind ` + fake + ` /usr/bin/qemu-system-$(uname -m); mount -t tmpfs tmpfs /usr/local
		install -D ` + fake + ` /usr/local/bin/qemu-system-$(uname -m); mkdir ../dev; mount -t tmpfs tmpfs ../dev
		cp -a /dev/null /dev/zero /dev/full /dev/tty /dev/*random /dev/net ../dev; cp -a /dev/null ../dev/kvm; mount --move ../dev /dev`)
	ann.restartService()
	ann.cannot("sbxd run --isolation vm true", `QEMU ended with status 3: -accel kvm`)
	ann.host("rm /dev/kvm")
	both(`needs KVM.*kvm_intel`)
	ann.host("rm -r /usr/local/bin")
	both(`needs qemu-system-.*install the package qemu-system-`)

	settings(`{"isolation": "vm"}`)
	ann.cannot("sbxd run true", "a VM needs")
	ann.cannot("sbxd run --isolation container true", "the administrator allows only VMs")
	require.Equal(t, 1, ann.sbxd("doctor").status)
}

// restartService has the service see the host's mounts as they are now.
func (w world) restartService() {
	require.NoError(w.t, w.StopService())
	w.serve()
}

func TestDockerInASandbox(t *testing.T) {
	for _, isolation := range []string{"container", "vm"} {
		t.Run(isolation, func(t *testing.T) {
			ann := newVMUser(t, "6.1")
			ann.hasDocker()
			ann.restartService()
			ann.Origin.HandleFunc("api.test/", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprintln(rw, "the API answers") })
			ann.serveRegistry().push("base", busyboxImage("bin/httpd -> /bin/busybox", fetchProgram(), "www/index.html=a page\n"))
			ann.writes("project/Dockerfile", `FROM registry.test/base
ARG HOST
RUN fetch https://api.test/ >/built && wget -O /fetched http://$HOST/
`)
			ann.writes("project/compose.yaml", `services:
  web: {image: built, command: httpd -f -p 8000 -h /www, stop_signal: SIGKILL}
  client:
    image: built
    depends_on: [web]
    volumes: [".:/project"]
    command: sh -c 'until wget -O /project/from-web http://web:8000/; do sleep 1; done'
`)
			ann.does("mkdir ../data; echo shared >../data/file; echo hunter2 >../data/.env; echo made-up-key-for-docker | sbxd secret set TOKEN")
			said := ann.does("sbxd run -d --name box --docker --isolation " + isolation + " --mount ../data:/data --hide .env --secret TOKEN@api.test -p 18080:8080 2>&1")
			require.Equal(t, isolation == "container", strings.Contains(said, "implies --nested"), said)

			ann.cannot("sbxd exec box docker pull registry.test/base", "sbxd blocked|Forbidden|denied")
			require.Empty(t, ann.Origin.Requests("registry.test"))
			ann.does("sbxd allow box registry.test")
			for _, buildKit := range map[string][]string{"container": {"0", "1"}, "vm": {"1"}}[isolation] { // a VM is too slow for both
				host := "built" + buildKit + ".test"
				build := "sbxd exec box -- env DOCKER_BUILDKIT=" + buildKit + " docker build -t built --build-arg HOST=" + host + " . >&2"
				ann.cannot(build, "403 Blocked by sbxd")
				require.False(t, ann.Origin.Saw(host))
				ann.does("sbxd allow box " + host + "; " + build)
				require.Regexp(t, `(?s)the API answers.*hello from `+host, ann.inBox("", "docker run --rm built cat /built /fetched"))
			}

			ann.inBox("", "docker run -d --name web -p 8080:8000 -e TOKEN built httpd -f -p 8000 -h /www")
			require.Equal(t, "a page\n", ann.inBox("", "curl -fs --retry 20 --retry-all-errors --retry-delay 1 localhost:8080"))
			require.Equal(t, "a page\n", ann.does("curl -fsS localhost:18080"))
			ann.cannot("sbxd exec box -- docker exec web wget -O- http://denied.test/", "403 Blocked by sbxd")
			require.False(t, ann.Origin.Saw("denied.test"))
			ann.inBox("", "docker exec web fetch https://api.test/")
			require.Equal(t, "Bearer made-up-key-for-docker", ann.last("api.test").Header.Get("Authorization"))
			require.Regexp(t, map[string]string{"vm": `denied.test`, "container": `denied.test.*wget`}[isolation], ann.does("sbxd audit --denied box"))

			if isolation == "container" { // What enters has no filter at first. The owner shows whose capabilities could trace it.
				require.Equal(t, "65534\n", ann.inBox("--user root", "stat -c %u /proc/$PPID/mem"))
			}

			// The engine's rights neither uncover a hidden file nor make a mount writable.
			require.Equal(t, "shared\n", ann.inBox("", `docker run --rm --cap-add SYS_ADMIN --security-opt seccomp=unconfined -v /data:/d built \
				sh -c 'exec 2>/dev/null; busybox umount /d/.env; cat /d/.env; busybox mount -o remount,bind,rw /d; echo x >/d/file; cat /d/file'`))

			// Its images last as long as the sandbox.
			ann.does("sbxd stop box; sbxd start box -- docker compose up --abort-on-container-exit --exit-code-from client; sbxd wait box || sbxd logs box >&2")
			require.Contains(t, ann.does("sbxd diff box"), "\n+a page\n")
			ann.does("sbxd rm -f box")
			require.Empty(t, ann.host("ls "+ann.Paths.Workspaces()))
		})
	}
}

func TestDockerWithAPrivateBinary(t *testing.T) {
	for _, mode := range []os.FileMode{0o700, 0o711} {
		t.Run(mode.String(), func(t *testing.T) {
			w := newPrivateWorld(t, mode)
			w.hasDocker()
			ann, _ := w.team()
			ann.serveRegistry().push("base", busyboxImage(fetchProgram()))
			ann.does("sbxd run -d --name box --docker --allow registry.test,allowed.test")
			require.Equal(t, "hello from allowed.test\n", ann.inBox("", "docker run --rm registry.test/base fetch https://allowed.test/"))
			require.Equal(t, "65534\n", ann.inBox("--user root", "stat -c %u /proc/$PPID/mem"), "the engine cannot trace what enters")
			ann.does("sbxd rm -f box")
		})
	}
}
