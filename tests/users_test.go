package tests

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

const groupID = 4200

// person is a user who is not root, with a private home and a project in it.
type person struct {
	world
	uid    uint32
	groups []uint32
	home   string
}

// team starts a service, and returns two members of its group.
func (w world) team() (ann, bob person) {
	w.host(fmt.Sprintf("grep -v ^sbxd: /etc/group >/etc/new; echo sbxd:x:%d: >>/etc/new; mv /etc/new /etc/group", groupID))
	w.Env = append(w.Env, "GORACE=atexit_sleep_ms=0") // only root could write to the log
	w.serve()
	return w.person(4201, groupID), w.person(4202, groupID)
}

func (w world) person(uid uint32, groups ...uint32) person {
	p := person{w, uid, groups, fmt.Sprint(w.Dir, "/user", uid)}
	w.host(fmt.Sprintf("mkdir -p %s/project; echo hunter2-of-%d >%[1]s/project/file; chown -R %[2]d:%[2]d %[1]s; chmod 700 %[1]s", p.home, uid))
	return p
}

func (p person) command(script string) *lab.Cmd {
	cmd := p.Command("sh", "-ec", strings.ReplaceAll(script, "sbxd ", binary+" "))
	cmd.Dir, cmd.Env = p.home+"/project", append(cmd.Env, "HOME="+p.home)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: p.uid, Gid: p.uid, Groups: p.groups}}
	return cmd
}

// begin starts a command. The function waits for it, and returns all that it printed.
func (p person) begin(script string) (*lab.Cmd, func() string) {
	var output bytes.Buffer
	cmd := p.command("exec " + script)
	cmd.Stdout, cmd.Stderr = &output, &output
	require.NoError(p.t, cmd.Start())
	return cmd, func() string {
		err := cmd.Wait()
		return fmt.Sprint(output.String(), "error: ", err)
	}
}

func (p person) does(script string) string {
	p.t.Helper()
	r := p.finish(p.command(script))
	require.Zero(p.t, r.status, "%s: %s", script, r.stderr)
	return r.stdout
}

func (p person) cannot(script, why string) {
	p.t.Helper()
	r := p.finish(p.command(script))
	require.NotZero(p.t, r.status, script)
	require.Regexp(p.t, why, r.stderr, script)
	require.NotContains(p.t, r.stdout+r.stderr, "hunter2", script)
}

func TestEachUserHasOnlyTheirOwn(t *testing.T) {
	w := newWorld(t)
	ann, bob := w.team()
	w.person(4203).cannot("sbxd ls", "join the group sbxd")
	ann.does(`echo made-up-key | sbxd secret set KEY; sbxd run -d --name box --volume cache:/v; sbxd exec box sh -c 'echo hunter2 | tee new >/v/file'`)

	require.Empty(t, bob.does("sbxd ls --json; sbxd secret ls --json; sbxd volume ls --json"))
	for _, command := range []string{"exec %s true", "logs %s", "stop %s", "rm -f %s", "diff %s", "apply %s", "allow %s a.test", "deny %s a.test", "conns %s", "audit %s"} {
		for _, name := range []string{"box", "4201/box"} {
			bob.cannot("SUDO_UID=4201 sbxd "+fmt.Sprintf(command, name), "no (sandbox|record)|bad sandbox name")
		}
	}
	bob.cannot("sbxd run --secret KEY@a.test true", "none is stored")
	bob.cannot("sbxd secret rm 4201/KEY", "name")
	bob.cannot("sbxd volume rm 4201/cache", "name")
	require.Equal(t, "4202\n", bob.does("sbxd run --keep --name box --volume cache:/v sh -c 'ls /v; id -u'"))
	require.Contains(t, bob.does(fmt.Sprintf(`python3 -c 'import socket; s = socket.socket(socket.AF_UNIX); s.connect("%s")
s.sendall(b"""{"v":1,"for":{"uid":4201,"gid":4201},"list":{}}\n"""); print(s.recv(9999))'`, w.Paths.Socket)), `"uid":4202`)

	require.Regexp(t, `4201/box +running.*\n4202/box +exited`, w.must("ls"))
	require.Contains(t, w.must("secret ls")+w.must("volume ls"), "4201/KEY")
	w.refuses("stop box", "several users")
	require.Contains(t, w.must("diff 4201/box"), "+hunter2")
	w.must("stop 4201/box")
	require.Equal(t, "4201\n", ann.does("sbxd apply box; stat -c %u new; sbxd rm box"))
}

func TestUsingSbxdDoesNotMakeYouRoot(t *testing.T) {
	w := newWorld(t)
	ann, bob := w.team()
	theirs := ann.home + "/project"
	w.host("mkdir ../roots; cd ../roots; echo public >public; echo hunter2 >private; chmod 600 private")
	roots := w.Dir + "/roots"
	ann.does("sbxd run -d --name box")
	pids := strings.Fields(processesIn(w.listed()[0].ID, "workload"))
	pid := pids[len(pids)-1]
	throughProc := "/proc/" + pid + "/root" + theirs
	require.FileExists(t, throughProc+"/file")

	secret := func(source string) string {
		return fmt.Sprintf(`echo '{"credentials": {"k": {"inject": [{"on": "a.test", "header": "K"}]}}, "secrets": {"k": %s}}' >../p.json
			sbxd run --policy ../p.json curl -s https://a.test/`, source)
	}
	const denied = "(?i)permission denied|read-only|too many levels|command cat failed"
	for _, script := range []string{
		"sbxd run --dir " + theirs + " cat file", "sbxd run --mount " + theirs + "/file:/x cat /x", "sbxd run --mount " + throughProc + ":/x cat /x/file",
		"sbxd run --user root --mount " + roots + ":/x cat /x/private", "sbxd run --user root --mount " + roots + ":/x:rw touch /x/new",
		"sbxd run --user root --dir " + roots + " --workspace rw sh -c 'echo >public'", "sbxd run --kit " + theirs + "/file",
		"sbxd run --patch " + roots + "/new touch x", "sbxd run --audit " + roots + "/public true", "sbxd run --learn " + roots + "/new true",
		"sbxd run --image rootfs:" + theirs + " true", "sbxd run -p 80:80 true",
		secret(`{"file": "` + roots + `/private"}`), secret(`{"file": "` + throughProc + `/file"}`), secret(`{"file": "/proc/self/environ"}`),
		secret(`{"command": ["cat", "` + roots + `/private"]}`),
	} {
		bob.cannot(script, denied)
	}
	bob.cannot("sbxd run --mount /proc/sys/net/ipv4/tcp_fastopen_key:/x cat /x", denied)
	bob.cannot(secret(`{"file": "/proc/sys/net/ipv4/tcp_fastopen_key"}`), denied)
	bob.cannot("sbxd run --user root --dir "+roots+" cat private", denied+"|No such file")
	require.False(t, w.Origin.Saw("hunter2"))
	require.Equal(t, "private\npublic\npublic\n", w.host("ls ../roots; cat ../roots/public"))

	// What the service reads for git is read with the caller's rights too.
	require.NotContains(t, bob.does("git init -q; git config -f ~/.gitconfig core.excludesFile "+throughProc+"/file; sbxd run cat .git/info/exclude"), "hunter2")
	require.Equal(t, "public\n", bob.does("sbxd run -p 8080:80 --mount "+roots+":/x cat /x/public"))
	require.Equal(t, "4202 644\n", bob.does("sbxd run --user root --workspace rw sh -c 'touch made; ! chown 1 made; ! chmod 4755 made'; stat -c '%u %a' made"))

	// A name that keeps changing between the caller's own directory and a link to a closed one.
	swapper := bob.command(fmt.Sprintf(`mkdir ../own; echo mine >../own/file; ln -s %s ../link; echo ready; exec python3 -c '
import ctypes, time
libc = ctypes.CDLL(None)
for _ in range(100000): libc.renameat2(-100, b"../own", -100, b"../link", 2); time.sleep(0.0002)'`, theirs))
	w.piped(swapper)
	out := bob.does("for i in $(seq 8); do sbxd run --dir ../own cat file || true; sbxd run --mount ../own/file:/x cat /x || true; done")
	require.NotContains(t, out, "hunter2")
	ann.does("sbxd rm -f box")
}

func TestAProjectOfAnotherOfYourGroups(t *testing.T) {
	w := newWorld(t)
	ann, _ := w.team()
	ann.does(fmt.Sprintf(`mkdir build; echo build >.gitignore; touch build/old; chgrp -R %d .; sbxd run rm -r build; sbxd run --workspace rw sh -c 'echo >file'`, groupID))
}

func TestTheAdministratorsLimits(t *testing.T) {
	w := newWorld(t)
	w.write("config/config.json", `{"ceiling": ["a.test"], "limits": {"sandboxes": 1, "memory": "64m", "pids": 50, "disk": "20m"}}`)
	ann, bob := w.team()
	require.NoError(t, os.Chmod(w.Paths.Config, 0o755))
	ann.does("sbxd run -d --name box --allow a.test,b.test --pids 0; sbxd allow box '**' || true; sbxd exec box sh -c 'curl -fs https://a.test/ && ! curl -fs https://b.test/'")
	require.False(t, w.Origin.Saw("b.test"))
	require.Equal(t, "67108864\n51\n", ann.does("sbxd exec box sh -c 'cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes pids.max pids/pids.max 2>/dev/null; true'"))
	ann.cannot("sbxd run true", "limit on your running sandboxes is 1")
	bob.cannot("sbxd run --memory 1g true", "lower --memory")
	bob.cannot(`echo '{"setup": {"allow": ["b.test"], "run": ["curl -fsS https://b.test/"]}}' >../kit.json; sbxd run --kit ../kit.json true`, "403")
	bob.cannot("sbxd run --volume big:/v sh -c 'head -c 30000000 /dev/zero >/v/file; sleep 100'", "limit of 20MiB of disk")
	bob.cannot("sbxd run true", "sbxd volume rm")
	bob.does("sbxd volume rm big; sbxd run true")
	ann.does("sbxd rm -f box")

	w.write("config/config.json", `{"celing": []}`)
	bob.cannot("sbxd run true", `config.json:1: .*did you mean "ceiling"`)
}

const initRepository = "git init -q -b main; git config user.name A; git config user.email a@example.com; " + commitAll
