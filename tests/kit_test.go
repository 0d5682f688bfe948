package tests

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const installingKit = `{
	"env": {"npm_config_registry": "https://npm.test/", "npm_config_update_notifier": "false"},
	"setup": {"allowFrom": ["echo $npm_config_registry"], "run": ["npm install -g --prefix /usr/local --no-audit greeter", "test ! -e ../project; echo one >/etc/made"]},
	"command": ["greet"]
}`

func TestSetupInstallsOnceBehindItsOwnRules(t *testing.T) {
	w := newWorld(t)
	need(t, "npm")
	w.serveNpm("npm.test", "", "greeter")
	w.write("team/kit.json", installingKit)
	r := w.sbxd("run --kit ../team")
	require.Equal(t, "greetings\n", r.stdout, r.stderr)
	require.Contains(t, r.stderr, "setting up ../team/kit.json")
	seen := len(w.Origin.Requests("npm.test"))
	require.NotZero(t, seen)

	r = w.run("--kit ../team", "greet; cat /etc/made; curl -s https://npm.test/greeter | head -1")
	require.Equal(t, "greetings\none\n# sbxd blocked this request to npm.test (no rule).\n", r.stdout)
	require.NotContains(t, r.stderr, "setting up")
	require.Len(t, w.Origin.Requests("npm.test"), seen)
	w.fails(127, "not found", "", "greet")
	require.NoFileExists(t, "/usr/local/bin/greet")
}

func TestSetupIsRebuiltWhenItsInputsChange(t *testing.T) {
	w := newWorld(t)
	w.host("mount -t tmpfs -o mode=755 tmpfs /opt")
	w.write("first.json", `{"setup": {"run": ["cat /etc/input >/opt/made; rm /usr/bin/yes"]}, "files": {"/etc/input": "input"}}`)
	w.write("second.json", `{"kits": ["./first.json"], "setup": {"run": ["cp /opt/made /usr/share/made"]}}`)
	setups := func(want string) int {
		r := w.run("--kit ../second.json", "cat /usr/share/made; test ! -e /usr/bin/yes")
		require.Equal(t, result{0, want, r.stderr}, r)
		return strings.Count(r.stderr, "setting up")
	}
	w.write("input", "one")
	require.Equal(t, []int{2, 0}, []int{setups("one"), setups("one")})
	w.write("input", "two")
	require.Equal(t, 2, setups("two"))
	w.host("mkdir /opt/installed")
	require.Equal(t, 2, setups("two"))
	require.NoError(t, w.AwaitCleanUp())
	require.Regexp(t, `^freed [1-9]`, w.must("prune"))
	require.Equal(t, 2, setups("two"))
}

func TestAFailedSetupCachesNothing(t *testing.T) {
	w := newWorld(t)
	w.write("kit.json", `{"setup": {"allow": ["a.test"], "run": ["test ! -e /half; touch /half; curl -fsS https://a.test/ https://b.test/", "true"]}}`)
	for range 2 {
		r := w.fails(125, "the setup of ../kit.json failed", "--kit ../kit.json --allow b.test", "echo ran")
		require.Contains(t, r.stderr, "403")
		require.Empty(t, r.stdout)
	}
	require.Len(t, w.Origin.Requests("a.test"), 2)
	require.False(t, w.Origin.Saw("b.test"))
	require.Empty(t, w.must("ls --json"))
}

func TestAnInterruptedSetupEnds(t *testing.T) {
	w := newWorld(t)
	w.write("kit.json", `{"setup": {"allow": ["a.test"], "run": ["curl -fsS https://a.test/gate/setup"]}}`)
	cmd := w.shell("--kit ../kit.json", "true")
	require.NoError(t, cmd.Start())
	require.NoError(t, w.Origin.Gate("setup").Await())
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.Error(t, cmd.Wait())
	w.requireClean()
	w.Origin.Gate("setup").Open()
	w.fails(0, "setting up", "--kit ../kit.json", "true")
}

func TestToolKitsOpenTheFeedsThatTheirToolsName(t *testing.T) {
	w := newWorld(t)
	w.host(`rm -rf /etc/apt/sources.list*; echo 'deb http://apt.test/debian stable main' >/etc/apt/sources.list`)
	policy := w.write("feeds.json", `{"env": {"npm_config_registry": "https://npm.test:8443/path", "GOPROXY": "https://go.test,direct", "GOSUMDB": "sum.test+abc"}}`)
	w.Env = append(w.Env, "PATH="+os.Getenv("PATH"))
	require.Equal(t, "hello from npm.test:8443\nhello from go.test\nhello from sum.test\nhello from apt.test\n",
		w.ok("--kit node --kit go --kit apt --policy "+policy, "curl -fsS https://npm.test:8443 https://go.test https://sum.test http://apt.test; ! curl -fs https://npm.test"))
}

func TestAKitThatIsNotBuiltInGetsVolumesOfItsOwn(t *testing.T) {
	w := newWorld(t)
	w.write("kit/kit.json", `{"volumes": {"login": "~/.tool"}, "files": {"~/.tool/notes.md": "notes", "~/bin": "bin"}}`)
	w.write("kit/notes", "notes\n")
	w.host(`mkdir ../kit/bin; printf '#!/bin/sh\necho tool' >../kit/bin/tool; chmod +x ../kit/bin/tool`)
	w.ok("--volume login:/v", "echo hunter2 >/v/token")
	require.Equal(t, "notes\ntool\n", w.ok("--kit ../kit", "cat ~/.tool/*; ~/bin/tool; echo own >~/.tool/token"))
	require.Equal(t, "own\n", w.ok("--kit ../kit/kit.json", "cat ~/.tool/token"))
}

func TestAgentSettingsComeWithoutTokens(t *testing.T) {
	w := newWorld(t)
	w.host(`mount -t tmpfs -o mode=755 tmpfs /opt; mkdir /opt/bin; ln -s /bin/true /opt/bin/claude; ln -s /bin/true /opt/bin/codex`)
	w.Env = append(w.Env, "PATH=/opt/bin:/usr/bin:/bin")
	w.write("home/.claude/settings.json", `{"model": "chosen", "env": {"X": "hunter2"}, "apiKeyHelper": "echo hunter2", 
		"mcp": {"url": "https://a.test/?api_key=hunter2", "args": ["--api-key", "hunter2"], "command": "SLACK_TOKEN=hunter2 notify", "access_key": "hunter2"}}`)
	w.write("home/.claude/.credentials.json", "hunter2")
	w.write("home/.claude/hooks/stop.sh", "hook\n")
	w.write("home/.codex/config.toml", "model = 'chosen'\nmax_tokens = 5\n[mcp_servers.a]\nbearer_token = 'hunter2'\nhttp_headers = {A = 'hunter2'}\n")
	w.write("home/.codex/AGENTS.md", "be brief\n")
	out := w.ok("--kit claude --kit codex --agent-settings",
		`cd; grep -rh . .claude .codex /etc/claude-code; echo kept >$CLAUDE_CONFIG_DIR/login
		for file in settings.json hooks/stop.sh; do if touch .claude/$file 2>/dev/null; then exit 1; fi; done`)
	require.NotContains(t, out, "hunter2")
	for _, text := range []string{`"model": "chosen"`, "model = 'chosen'", "max_tokens = 5", "hook\n", "be brief"} {
		require.Contains(t, out, text)
	}
	require.Equal(t, 2, strings.Count(out, "/run/sbxd-info/README.md"))
	require.Equal(t, "kept\n{}\n", w.ok("--kit claude --kit codex", "cat ~/.claude/login ~/.claude/settings.json"))
}

func TestACommandInTheCallersHome(t *testing.T) {
	w := newWorld(t)
	w.host(`mkdir -p ~/.local/bin; for c in mytool opencode; do printf '#!/bin/sh\necho ran' >~/.local/bin/$c; chmod +x ~/.local/bin/$c; done`)
	bin := w.Dir + "/home/.local/bin"
	r := w.sbxd("run mytool")
	require.Equal(t, 127, r.status)
	require.Contains(t, r.stderr, "add --mount "+bin+" and run "+bin+"/mytool\n")
	require.Equal(t, "ran\n", w.must("run --mount "+bin+" "+bin+"/mytool"))
	require.Contains(t, w.sbxd("run "+bin+"/opencode").stderr, "--kit opencode")
}

func TestABuiltInKitInstallsWhatIsMissingWithApt(t *testing.T) {
	w := newWorld(t)
	need(t, "dpkg-deb", "apt-get")
	w.write("deb/DEBIAN/control", "Package: gh\nVersion: 999\nArchitecture: all\nMaintainer: A <a@example.com>\nDescription: stand-in\n")
	w.write("deb/DEBIAN/postinst", "#!/bin/sh -e\nuseradd --system daemonic\nldconfig\ninstall -d -o daemonic /var/lib/daemonic\n")
	w.write("deb/usr/bin/gh", "#!/bin/sh\necho installed\n")
	w.host(`cd ..; chmod 755 deb/DEBIAN/postinst deb/usr/bin/gh; mkdir apt; dpkg-deb -b deb apt/gh.deb; cd apt
		{ cat ../deb/DEBIAN/control; echo Filename: gh.deb; echo Size: $(stat -c %s gh.deb); echo SHA256: $(sha256sum <gh.deb | cut -c-64); } >Packages
		rm -rf /etc/apt/sources.list* /etc/apt/apt.conf.d/*; echo 'deb [trusted=yes] http://apt.test/ ./' >/etc/apt/sources.list`)
	w.Origin.Handle("apt.test/", http.FileServer(http.Dir(w.Dir+"/apt")))
	w.write("without.json", `{"setup": {"run": ["rm -f /usr/bin/gh /usr/local/bin/gh"]}}`)
	require.Equal(t, "installed\ndaemonic\n", w.ok("--kit ../without.json --kit github", "gh; stat -c %U /var/lib/daemonic; ! curl -fs http://apt.test/Packages"))
}

func TestAnAgentsKitInstallsItFromTheRegistryThatNpmNames(t *testing.T) {
	w := newWorld(t)
	w.serveNpm("npm.test", "", "@anthropic-ai/claude-code")
	w.write("home/.config/sbxd/policy.json", `{"env": {"npm_config_registry": "https://npm.test/"}, "setup": {"run": ["rm -f /usr/bin/claude /usr/local/bin/claude"]}}`)
	require.Equal(t, "greetings\n", w.ok("--kit claude", "greet; ! curl -fs https://npm.test/package.tgz"))
}
