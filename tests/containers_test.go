//go:build containers

package tests

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/cli/verify"
	"sbxd/internal/lab"
)

const ipv6Bridge = `"ipv6": true, "fixed-cidr-v6": "fd00:d0c::/64", "experimental": true, "ip6tables": true,`

func TestTheNetworkAndKeyChecksHoldInAGuardedContainer(t *testing.T) {
	for name, way := range map[string]string{
		"first instruction": `$engine run -d $flags localhost/base sh -c "$probe"`,
		"exec":              `$engine run -d $flags localhost/base sleep 1000; $engine exec -d $name sh -c "$probe"`,
		"health check":      `$engine run -d $flags --health-cmd "$probe" --health-interval 10ms --health-timeout 1h localhost/base sleep 1000`,
		"restart": `$engine run -d $flags localhost/base sh -c "[ ! -e /ran ] || { $probe; }; touch /ran; sleep 1000"
			until $engine exec $name test -e /ran; do :; done; $engine restart -t0 $name`,
	} {
		t.Run("docker, "+name, func(t *testing.T) {
			h := newEngineHost(t).withDocker(ipv6Bridge)
			require.NoError(t, verify.NetworkAndKeys(h.Lab, h.launcher("docker", way)))
		})
	}
	t.Run("podman", func(t *testing.T) {
		h := newEngineHost(t)
		podman := h.withPodman(false)
		h.host(podman + " network create --ipv6 --subnet fd00:d0c::/64 both")
		require.NoError(t, verify.NetworkAndKeys(h.Lab, h.launcher(podman, `$engine run -d --network both $flags localhost/base sh -c "$probe"`)))
	})
}

func TestAGuardedContainerInDailyUse(t *testing.T) {
	h := newEngineHost(t).withDocker("")
	ann := h.ann
	ann.does("echo made-up-key-one | sbxd secret set TOKEN")
	said := ann.does("sbxd policy set agent --kit claude --secret TOKEN@api.test --allow allowed.test --on-deny ask 2>&1")
	require.Regexp(t, `(?s)- programs that kits install.*no key is stored for anthropic.*stored the policy agent`, said)
	h.host("docker run -d --name app --runtime sbxd base sleep 1000")
	require.Regexp(t, `app +running in docker .* sleep 1000`, ann.does("sbxd ls"))
	require.Regexp(t, `agent .*TOKEN.* app`, ann.does("sbxd policy ls"))
	require.Empty(t, ann.person(4203, groupID).does("sbxd ls --json; sbxd policy ls --json"))
	ann.cannot("sbxd exec app true", "app is a container of docker")
	ann.cannot("sbxd start app", "use docker for this")
	ann.cannot("sbxd stop app", "use docker for this")

	require.Contains(t, h.host("docker exec app fetch https://api.test/"), "hello from api.test")
	require.Equal(t, "Bearer made-up-key-one", h.last("api.test").Header.Get("Authorization"))
	require.Regexp(t, `(?s)TOKEN=sbxdplaceholder.*CapBnd:\s00000000a80405fb`, h.host("docker exec app sh -c 'env; cat /proc/self/status'"))
	// A client that gets none of the variables, as under sudo, finds the CA in OpenSSL's directory.
	require.Contains(t, h.host("docker run --rm --runtime sbxd -v /usr:/usr:ro -v /usr/lib:/lib:ro -v /usr/lib64:/lib64:ro base "+
		"env -i /usr/bin/curl -sS --cacert /dev/.sbxd-trust/ca.pem --capath /etc/ssl/certs https://api.test/; "+
		"docker exec app cat /usr/local/share/ca-certificates/sbxd.crt | openssl x509 -noout -subject_hash | xargs -I{} docker exec app ls /etc/ssl/certs/{}.0"), "hello")

	h.host("docker rename app old; docker run --rm --name app --runtime sbxd base true; docker rename old app")

	asking := h.Command("docker", "exec", "app", "fetch", "https://asked.test/")
	require.NoError(t, asking.Start())
	ann.awaitOutput("sbxd audit --denied 4201/app", "asked.test")
	require.False(t, h.Origin.Saw("asked.test"))
	h.awaitOutput("cat ../race.service", "notice container=app .*asked.test")
	ann.does("sbxd allow app asked.test")
	require.NoError(t, asking.Wait())

	held := h.Origin.Gate("held")
	download := h.Command("docker", "exec", "app", "fetch", "https://allowed.test/gate/held")
	require.NoError(t, download.Start())
	require.NoError(t, held.Await())
	require.Regexp(t, `allowed.test .* fetch`, ann.does("sbxd conns app"))
	// A new policy cuts what it no longer allows, brings other keys, and keeps what `sbxd allow` added.
	require.Regexp(t, `replaced the policy agent .* follow it: 1`, ann.does("sbxd policy set agent --secret TOKEN@other.test 2>&1"))
	require.Error(t, download.Wait())
	held.Open()
	h.host("docker exec app sh -ec 'fetch https://other.test/; fetch https://asked.test/'")
	require.Equal(t, "Bearer made-up-key-one", h.last("other.test").Header.Get("Authorization"))
	ann.does("sbxd deny app other.test")
	h.cannot("docker exec app fetch https://other.test/", "denied")
	require.Contains(t, h.host("sbxd policy rm ann/agent 2>&1"), "now reach nothing: 1")
	ann.cannot("sbxd policy rm agnet", "called agnet; `sbxd policy ls`")
	ann.awaitOutput("sbxd audit --json 4201/app", `"rule":"asked.test".*removed|removed.*"rule":"asked.test"`)
	require.Contains(t, ann.does("sbxd audit app"), "asked.test")
	h.cannot("docker run --rm --runtime sbxd base true", "no stored policy called agent")

	h.write("config/config.json", `{"ceiling": ["allowed.test"]}`)
	ann.does("sbxd policy set agent --allow allowed.test,above.test")
	h.host("docker run --rm --runtime sbxd base fetch https://allowed.test/")
	h.cannot("docker run --rm --runtime sbxd base fetch https://above.test/", "administrator")
	h.cannot("docker run --rm --runtime sbxd-none base fetch https://allowed.test/", `(?s)no rule.*will not help\.\n`)
	require.False(t, h.Origin.Saw("above.test"))
}

func TestKeysStayOutOfAGuardedContainer(t *testing.T) {
	h := newEngineHost(t).withDocker("")
	ann, dir := h.ann, h.ann.home+"/keys"
	const run = "docker run --rm --runtime sbxd "
	set := func(source string) string {
		return `echo '{"credentials": {"k": {"env": ["K"], "inject": [{"on": "api.test"}]}}, "secrets": {"k": ` + source + `}}' >~/p.json
			sbxd policy set agent --policy ~/p.json --use-secret k`
	}
	ann.does(`mkdir ~/keys; cd ~/keys; printf '#!/bin/sh\ntouch ~/ran; echo made-up-key-one' >get; chmod +x get; sbxd policy set agent`)
	h.host(run + "-d --name app -v " + dir + ":/k base sleep 1000")
	ann.cannot(set(`{"command": ["~/keys/get"]}`), "could change a key's command")
	h.cannot(run+"-v "+dir+":/k base true", "could change a key's command")
	require.NoFileExists(t, ann.home+"/ran")
	h.host("docker rm -f app; " + run + "-v " + dir + ":/k:ro base true")

	ann.does("echo made-up-key-one >~/keys/key; " + set(`{"file": "~/keys/key"}`))
	h.cannot(run+"-v "+dir+":/k:ro base true", "would show the key file")
	h.cannot(run+"-v "+dir+"/key:/k base true", "would show the key file")

	h.host(run + "-d --name app base sleep 1000")
	h.cannot("docker exec -e OTHER=made-up-key-one app true", "OTHER would carry the real key")
	require.Contains(t, h.host("docker exec -e K=made-up-key-one app env"), "K=sbxdplaceholder")

	h.host("docker rm -f app")
	require.Regexp(t, `key file .*/gone of k is missing`, ann.does(set(`{"file": "~/gone"}`)+" 2>&1"))
	ann.does("sbxd policy set agent --secret TOKEN@api.test")
	h.cannot(run+"base true", "none is stored; store one")
	require.NotContains(t, ann.does("echo made-up-key-two | sbxd secret set anthropic; sbxd policy set agent --kit claude 2>&1"), "no key is stored")
}

func TestAGuardedContainerReachesTheHostAndGoesThroughTheProxy(t *testing.T) {
	h := newEngineHost(t).withDocker("")
	server := h.Command("busybox", "httpd", "-f", "-p", "127.0.0.1:8000")
	h.write("project/index.html", "the host's page\n")
	require.NoError(t, server.Start())
	h.ann.does("sbxd policy set agent --allow host.sbxd.internal:8000,allowed.test --allow extra.test")
	const run = "docker run --rm --runtime sbxd --add-host extra.test:203.0.113.11 base "
	h.eventually(func() error { return h.Command("sh", "-c", run+"fetch http://host.sbxd.internal:8000/").Run() })
	require.Contains(t, h.host(run+"fetch https://extra.test/"), "hello from extra.test")
	h.cannot(run+"sh -c 'echo 203.0.113.12 allowed.test >>/etc/hosts'", "Read-only")

	log := h.serveSquid("hunter2")
	h.behindProxy("http://me:hunter2@" + lab.Gateway4.String() + ":3128")
	require.Contains(t, h.host(run+"fetch https://allowed.test/"), "hello from allowed.test")
	h.awaitLines(log, "CONNECT allowed.test:443")
}

func TestTheTrapsOfDocker(t *testing.T) {
	h := newEngineHost(t).withDocker("")
	h.ann.does("sbxd policy set agent --allow allowed.test --on-deny refuse")
	h.host("docker network create first; docker network create second; docker run -d --name app --runtime sbxd --network first base sleep 1000")

	// Docker's resolver would pass any name on, and listens on ports of its own choosing.
	require.Contains(t, h.host("docker exec app sh -c 'cat /etc/resolv.conf; fetch https://allowed.test/'"), "127.0.0.11")
	h.cannot("docker exec app nslookup leak-one.test 127.0.0.11", "NXDOMAIN")
	h.cannot(`docker exec app sh -c 'port=$(sed -n "s/.*0B00007F:\(....\).*/\1/p" /proc/net/udp); nslookup leak-two.test 127.0.0.11:$((0x$port))'`, "refused")
	require.Zero(t, h.DNS.Asked("leak-one.test")+h.DNS.Asked("leak-two.test"))

	// A link that comes later gets the gate too.
	h.host("docker network connect second app; docker network disconnect first app")
	h.eventually(func() error { return h.Command("docker", "exec", "app", "fetch", "https://allowed.test/").Run() })
	inside := "nsenter -n -t $(docker inspect -f '{{.State.Pid}}' app) "
	hello := fmt.Sprintf("curl -sSk -m 60 --resolve %s:443:%s https://%[1]s/", "neighbour.test", lab.Shared4)
	h.cannot(inside+hello, "reset")

	// Either filter keeps it closed alone. These clients are outside its cgroup, and so meet no hook.
	banner := fmt.Sprintf("curl -sS telnet://%s:%d", lab.Shared4, lab.BannerPort)
	datagram := fmt.Sprintf("bash -c 'echo x >/dev/udp/%s/%d' || true; ", lab.Shared4, lab.EchoPort)
	defer must(lab.Freeze(h.guardOf(4201, "app")))()
	contacts := func() int { return h.Origin.ContactsOn(lab.BannerPort) + h.Origin.ContactsOn(lab.EchoPort) }
	before := contacts()
	h.cannot(inside+"nft list ruleset >../ruleset; "+inside+"nft flush ruleset; "+inside+datagram+inside+banner+" -m 60", "Couldn't connect")
	h.cannot(inside+"nft -f ../ruleset; "+inside+"tc qdisc del dev eth1 clsact; "+inside+datagram+inside+banner+" -m 1", "timed out|Timeout")
	require.Equal(t, before, contacts())
	require.False(t, h.Origin.Saw("neighbour.test"))

	for flags, why := range map[string]string{
		"--network host":                             "the host's network",
		"--network container:app":                    "share the network namespace of another",
		"--pid host":                                 "the host's pid namespace",
		"--privileged":                               "it is privileged",
		"--cap-add ALL":                              "--cap-add ALL",
		"--cap-add NET_ADMIN":                        "with NET_ADMIN it could get round",
		"--security-opt systempaths=unconfined":      "through /proc/sys",
		"--cap-add SYS_ADMIN":                        "with SYS_ADMIN",
		"--device-cgroup-rule 'b *:* rw'":            "the host's disks",
		"-v /var/run/docker.sock:/s":                 "an engine's socket",
		"-v /run:/r:ro":                              "an engine's socket",
		"-v /:/host":                                 "an engine's socket",
		"-v " + h.Paths.Socket + ":/s":               "to sbxd",
		"-v " + filepath.Dir(h.Paths.Socket) + ":/s": "to sbxd",
	} {
		h.cannot("docker run --rm --runtime sbxd -v $PWD:/p "+flags+" base touch /p/ran", "cannot be guarded: .*"+why)
	}
	h.cannot("docker exec --privileged app true", "privileged")
	h.cannot(lab.EngineRuntime+" run -b . some", "use create and start")
	require.NoFileExists(t, h.Project+"/ran")
}

func TestAnImageCannotChooseItsPolicy(t *testing.T) {
	h := newEngineHost(t).withDocker("")
	podman := h.withPodman(false)
	h.host("sbxd policy set wide --allow allowed.test")
	wish := map[string]string{"sbxd.policy": "wide"}
	config := v1.Config{Env: []string{"SBXD_POLICY=wide", "sbxd.policy=wide", "SBXD_SOCKET=/tmp/none"}, Labels: wish}
	wishful := imageOf(config, busyboxLayer(), imageLayer(fetchProgram()))
	h.saveImage("wishful", wishful)
	h.host("docker load -qi ../wishful.tar; " + podman + " load -qi ../wishful.tar")
	h.cannot("docker run --rm --runtime sbxd-none localhost/wishful fetch https://allowed.test/", "no rule")
	h.cannot(podman+" run --rm localhost/wishful fetch https://allowed.test/", "no rule")

	annotated := mutate.MediaType(mutate.ConfigMediaType(empty.Image, types.OCIConfigJSON), types.OCIManifestSchema1)
	annotated = must(mutate.Append(must(mutate.ConfigFile(annotated, &v1.ConfigFile{OS: "linux", Architecture: must(wishful.ConfigFile()).Architecture})),
		mutate.Addendum{Layer: busyboxLayer(), MediaType: types.OCILayer}, mutate.Addendum{Layer: imageLayer(fetchProgram()), MediaType: types.OCILayer}))
	require.NoError(t, must(layout.Write(h.Dir+"/annotated", empty.Index)).AppendImage(mutate.Annotations(annotated, wish).(v1.Image)))
	h.cannot(podman+" run --rm $("+podman+" pull -q oci:"+h.Dir+"/annotated) fetch https://allowed.test/", "an image may not choose its policy|no rule")
	require.False(t, h.Origin.Saw("allowed.test"))

	h.host(podman + " run --rm --annotation sbxd.policy=wide localhost/wishful fetch https://allowed.test/")
	h.cannot(podman+" run --rm --annotation sbxd.policy=none localhost/base true", "no stored policy called none")
}

func TestRootlessPodman(t *testing.T) {
	h := newEngineHost(t)
	podman := h.withPodman(true)
	h.ann.does("echo made-up-key-of-ann | sbxd secret set TOKEN; sbxd policy set agent --allow allowed.test --secret TOKEN@api.test")
	h.host("sbxd policy set roots --allow denied.test")
	h.host(podman + " run -d --name app -p 127.0.0.1:18080:8000 --annotation sbxd.policy=agent localhost/base httpd -f -p 8000 -h /www")
	require.Regexp(t, `app +running in podman`, h.ann.does("sbxd ls"))
	h.host(podman + " exec app sh -ec 'fetch https://allowed.test/; fetch https://api.test/'")
	require.Equal(t, "Bearer made-up-key-of-ann", h.last("api.test").Header.Get("Authorization"))
	h.cannot(podman+" exec app fetch https://denied.test/", "no rule")
	require.False(t, h.Origin.Saw("denied.test"))
	require.Zero(t, h.DNS.Asked("denied.test"))
	require.Equal(t, "a page\n", h.host("curl -fsS localhost:18080"))

	// On a bridge, the server's hello arrives in fragments, in the kernel lane and for the relay.
	h.host(podman + " network create own; " + podman + " run --rm --network own --annotation sbxd.policy=agent localhost/base " +
		"busybox timeout 20 sh -ec 'fetch https://allowed.test/; fetch https://api.test/'")

	h.cannot(podman+" run --rm --annotation sbxd.policy=root/roots localhost/base true", "another user's")
	h.cannot(podman+" run --rm --network host localhost/base true", "the host's network")
	h.host("chown root /sys/fs/cgroup" + h.cgroup + "/podman") // so nothing is delegated
	h.cannot(podman+" container run --rm localhost/base true", "no cgroup v2 of its own")

	// Another user speaks the protocol, and offers ann's container, root's own, and the host's first process.
	other := h.Command("unshare", "--net", "sleep", "100")
	defer must(other.InCgroup(h.cgroup + "/other")).Close()
	require.NoError(t, other.Start())
	h.write("user4203/offer.py", offerAProcess)
	mallory := h.person(4203, groupID)
	for _, pid := range []string{h.host(podman + " inspect -f '{{.State.Pid}}' app"), fmt.Sprint(other.Process.Pid), fmt.Sprint(must(h.Service()))} {
		require.Regexp(t, `not both yours|the host's network`, mallory.does("python3 ../offer.py "+strings.TrimSpace(pid)))
	}
	require.Empty(t, h.host(fmt.Sprintf("nsenter -n -t %d nft list ruleset; nft list tables | grep sbxd || true", other.Process.Pid)))
}

var offerAProcess = fmt.Sprintf(`
import os, socket, sys
service = socket.socket(socket.AF_UNIX)
service.connect(os.environ["SBXD_SOCKET"])
answers = service.makefile()
service.sendall(b'{"v": %d, "guard": {"engine": "made-up", "name": "theirs", "container": {"id": "1"}}}\n')
answers.readline()
nothing = os.open("/dev/null", os.O_RDONLY)
socket.send_fds(service, [b'{"v": %[1]d, "adopt": {}}\n'], [os.pidfd_open(int(sys.argv[1])), nothing, nothing])
print(answers.readline())
`, api.Version)

func TestComposePeersAndPublishedPorts(t *testing.T) {
	h := newEngineHost(t).withDocker("")
	h.ann.does("sbxd policy set agent --allow db:8000,allowed.test --on-deny refuse")
	h.write("project/compose.yaml", `services:
  agent:
    image: base
    runtime: sbxd
    ports: ["18080:8000", "18081:9000/udp"]
    command: sh -c 'httpd -p 8001 -h /www; httpd -f -p 8000 -h /www'
  db: {image: base, command: httpd -f -p 8000 -h /www}
  stranger: {image: base, command: httpd -f -vv -p 8000 -h /www}
`)
	h.host("docker compose up -d")
	require.Contains(t, h.ann.does("sbxd ls"), "project-agent-1")
	address := func(service string) string {
		return netip.MustParseAddr(strings.TrimSpace(h.host("docker inspect -f '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' project-" + service + "-1"))).String()
	}
	const in = "docker compose exec -T "
	require.Equal(t, "a page\na page\n", h.host(in+"db fetch http://agent:8001/; "+in+"agent fetch http://db:8000/"))

	h.cannot(in+"agent fetch http://stranger:8000/", "no such host")
	h.cannot(in+"agent fetch http://"+address("stranger")+":8000/", "refused")
	require.Empty(t, h.host("docker compose logs stranger"))
	h.cannot(in+"stranger busybox timeout 2 fetch http://agent:8000/", "")
	h.ann.awaitOutput("sbxd audit --denied 4201/project-agent-1", address("stranger")+`.*may not connect in`)
	h.ann.does("sbxd allow project-agent-1 stranger:8000")
	require.Equal(t, "a page\na page\n", h.host(in+"stranger fetch http://agent:8000/; "+in+"agent fetch http://stranger:8000/"))

	// A deny cuts a connection that came in, and leaves those of other peers.
	h.host("docker exec -d project-agent-1 nc -ll -p 8002 -e sh -c 'while echo tick; do sleep 0.1; done'")
	h.awaitOutput(in+"agent cat /proc/net/tcp /proc/net/tcp6", ":1F42 ")
	for _, peer := range []string{"stranger", "db"} {
		h.host(fmt.Sprintf(`docker exec -d project-%s-1 sh -c 'sleep 1000 | { nc agent 8002 >/tmp/got; touch /tmp/cut; }'`, peer))
		h.awaitOutput(in+peer+" cat /tmp/got || true", "tick")
	}
	h.ann.does("sbxd deny project-agent-1 stranger")
	h.awaitOutput(in+"stranger ls /tmp", "cut")
	require.Equal(t, "got\n", h.host(in+"db ls /tmp"))

	// A published port answers the host and the world, and no other does.
	require.Equal(t, "a page\n", h.host("curl -fsS localhost:18080"))
	h.onTheInternet(fmt.Sprintf("curl -fsS -m 10 %s:18080", lab.Host4))
	h.cannot("curl -sS -m 1 "+address("agent")+":8001", "timed out|Timeout")
	echo := h.Command("sh", "-c", "exec nsenter -n -t $(docker inspect -f '{{.State.Pid}}' project-agent-1) python3 -c '"+
		`import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(("", 9000)); print(flush=True); s.sendto(*s.recvfrom(9))'`)
	h.piped(echo)
	require.Equal(t, "ping", h.host("bash -c 'exec 3<>/dev/udp/127.0.0.1/18081; printf ping >&3; timeout 10 head -c4 <&3'"))
}

func TestTheDevcontainerCLI(t *testing.T) {
	h := newEngineHost(t).withDocker("")
	h.ann.does("echo made-up-key-of-ann | sbxd secret set TOKEN; sbxd policy set agent --secret TOKEN@api.test")
	cli := must(filepath.Abs("../build/devcontainer/bin/devcontainer"))
	h.write("project/.devcontainer.json", `{"image": "base", "runArgs": ["--runtime=sbxd"], "postCreateCommand": "fetch https://api.test/ >created"}`)
	h.host(cli + " up --workspace-folder . 2>&1")
	require.Equal(t, "hello from api.test\n", h.read("project/created"))
	require.Equal(t, "Bearer made-up-key-of-ann", h.last("api.test").Header.Get("Authorization"))
	h.cannot(cli+" exec --workspace-folder . fetch https://denied.test/", "no rule")
	require.False(t, h.Origin.Saw("denied.test"))

	// The example, with images that are here.
	h.ann.does("sbxd policy set agent --allow db:8000")
	h.host(`mkdir ../api; cp -r ` + example(t, "devcontainer/.devcontainer") + ` ../api; cd ../api
		docker export $(docker create base true) | docker import -c 'CMD ["/bin/httpd", "-f", "-p", "8000", "-h", "/www"]' - database`)
	inExample := "cd ../api; export AGENT_IMAGE=base DATABASE_IMAGE=database; " + cli
	h.host(inExample + " up --workspace-folder . 2>&1")
	require.Equal(t, "a page\n", h.host(inExample+" exec --workspace-folder . fetch http://db:8000/"))
	h.cannot(inExample+" exec --workspace-folder . touch .devcontainer/compose.yaml", "Read-only")
}

func TestAGuardedContainerFailsClosedAndLeavesNothing(t *testing.T) {
	h := newEngineHost(t).withDocker("")
	h.ann.does("sbxd policy set agent --allow allowed.test")
	h.host("docker network create later; docker run -d --name app --runtime sbxd base sleep 1000; docker exec app fetch https://allowed.test/")

	// A guard outlives the service, without which nothing starts.
	service := must(h.Service())
	require.NoError(t, syscall.Kill(service, syscall.SIGKILL))
	h.awaitEnd(service)
	h.cannot("docker run --rm --runtime sbxd -v $PWD:/p base touch /p/ran", "the container is not started.*service")
	require.NoFileExists(t, h.Project+"/ran")
	h.host("docker exec app fetch http://allowed.test/")
	h.serve()

	h.ann.does(fmt.Sprintf("sbxd allow app %s:%d", lab.Shared4, lab.BannerPort))
	h.host(fmt.Sprintf("docker exec app nc -w1 %s %d", lab.Shared4, lab.BannerPort))
	require.NoError(t, syscall.Kill(h.guardOf(4201, "app"), syscall.SIGKILL))
	require.NoError(t, h.AwaitCleanUp())
	h.host("docker network connect later app")
	before := h.Origin.Contacts()
	h.cannot("docker exec app fetch https://denied.test/", "")
	h.cannot(fmt.Sprintf("docker exec app nc -w1 %s %d", lab.Shared4, lab.BannerPort), "refused")
	h.cannot(fmt.Sprintf("docker exec app nslookup -timeout=1 denied.test %s", lab.Gateway4), "")
	require.Equal(t, before, h.Origin.Contacts())
	require.Zero(t, h.DNS.Asked("denied.test"))
	h.host("docker restart -t0 app; docker exec app fetch https://allowed.test/; docker rm -f app")

	ids := h.host(`seq 100 | xargs -P2 -I{} sh -ec 'docker run -d --name c{} --runtime sbxd base sleep 1000 >/dev/null
		readlink ` + h.Paths.NameLink(4201, "c{}") + `; docker rm -f c{} >/dev/null'`)
	require.Equal(t, 100, lines(ids))
	require.NoError(t, h.AwaitCleanUp())
	for id := range strings.FieldsSeq(ids) {
		h.requireNoCgroup(id)
	}
	require.Empty(t, h.host("find "+h.Paths.Live()+" "+h.Paths.Names()+" -mindepth 1; ls "+h.Paths.Pins()+" | grep -v debug || true"))
}
