package tests

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNestedAllowsBubblewrapAndUncoversNothing(t *testing.T) {
	need(t, "bwrap")
	w := newWorld(t)
	ann, _ := w.team()
	ann.does("echo hunter2 >.env; mkdir ../data; touch ../data/file")
	const bwrap = "bwrap --unshare-all --uid 0 --cap-add ALL --dev-bind / / --proc /proc "
	ann.cannot("sbxd run -- "+bwrap+"true", "permissions|not permitted")
	require.Contains(t, ann.does("sbxd run cat /run/sbxd-info/README.md"), "start this one with --nested")

	r := ann.finish(ann.command(`sbxd run --nested --hide .env --mount ../data:/data --allow allowed.test -- sh -ec '
		` + bwrap + `sh -c "id -u; umount .env; cat .env; mount -o remount,bind,rw /data; echo x >/data/file; curl http://203.0.113.10/; true"
		curl -s https://allowed.test/; unshare -Ur curl -s https://denied.test/ | head -1; unshare -Ur ip link set eth0 down && exit 1
		! grep -e --nested /run/sbxd-info/README.md'`))
	require.Zero(t, r.status, r.stderr)
	require.Regexp(t, `^0\nhello from allowed.test\n# sbxd blocked[^\n]*\n$`, r.stdout)
	require.NotContains(t, r.stderr, "→ 203.0.113.10", "a namespace without a link causes no refusal")
	require.Empty(t, ann.does("cat ../data/file"))
	require.False(t, w.Origin.Saw("denied.test"))

	ann.cannot("sbxd run --nested --workspace rw true", "--nested in a container cannot have an rw workspace.*use cow")
	ann.cannot("sbxd run --isolation jail true", "--isolation is container or vm")
	w.write("config/config.json", `{"nested": false}`)
	ann.cannot("sbxd run --nested true", "the administrator forbids --nested")
	ann.cannot("sbxd run --docker true", "the administrator forbids --docker in a container; add --isolation vm")
}

// An engine can trace init, so init must not wait for the first command to load its filter.
func TestInitHasItsFilterBeforeAnEngineStarts(t *testing.T) {
	w := newWorld(t)
	kit := w.write("kit.json", `{"setup": {"run": [
		"cd /usr/sbin; for name in dockerd containerd runc iptables; do rm -f $name; echo '#!/bin/sh' >$name; chmod +x $name; done",
		"echo 'echo init has $(grep Seccomp_filters /proc/1/status), the engine $(grep Seccomp_filters /proc/self/status)' >>/usr/sbin/containerd"]}}`)
	said := w.run("--docker --kit "+kit, "true").stderr
	counts := regexp.MustCompile(`init has Seccomp_filters: (\d+), the engine Seccomp_filters: (\d+)`).FindStringSubmatch(said)
	require.NotNil(t, counts, said)
	require.Equal(t, counts[2], counts[1])
}

func TestNestedAllowsChromiumsOwnSandbox(t *testing.T) {
	need(t, "chromium")
	w := newWorld(t)
	const browse = "chromium --headless --disable-gpu --dump-dom https://allowed.test/"
	require.NotZero(t, w.run("--allow allowed.test", browse).status)
	require.Contains(t, w.ok("--allow allowed.test --nested", browse), "hello from allowed.test")
}
