//go:build daily

package tests

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"sbxd/internal/audit"
	"sbxd/internal/lab"
)

// sshInBackground starts a command whose input stays open, and returns that with its output.
func (p person) sshInBackground(command string) (*lab.Cmd, io.WriteCloser, *bufio.Reader) {
	cmd := p.command(strings.ReplaceAll(command, ".sbxd ", ".sbxd\t"))
	input, output := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	require.NoError(p.t, cmd.Start())
	return cmd, input, bufio.NewReader(output)
}

const sshCommand = "exec ssh -F ../.ssh/config "

func TestSSHForwardsInsideAndObeysTheFirewall(t *testing.T) {
	ann, _ := sshUser(t)
	var onHost net.Listener
	require.NoError(t, ann.OnHost(func() (err error) { onHost, err = net.Listen("tcp", "127.0.0.1:7000"); return err }))
	defer onHost.Close()
	ann.does("sbxd run -d --name box --on-deny refuse --allow a.test")

	// This is what VS Code does.
	editor, input, output := ann.sshInBackground(sshCommand + "-T -D 1080 -L 8001:localhost:8000 box.sbxd bash")
	fmt.Fprintln(input, `echo $$ >shell; echo inside >page; python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 & echo ready`)
	require.Equal(t, "ready\n", must(output.ReadString('\n')))
	const socks = "curl -fsS --noproxy '' --socks5-hostname 127.0.0.1:1080 "
	ann.eventually(func() error { return ann.command(socks + "http://localhost:8000/page").Run() })
	require.Equal(t, "inside\ninside\nhello from a.test\n",
		ann.does(socks+"http://127.0.0.1:8000/page; curl -fsS http://127.0.0.1:8001/page; "+socks+"http://a.test/"))

	for _, url := range []string{"http://b.test/", "http://127.0.0.1:7000/", "http://host.sbxd.internal:7000/", "http://203.0.113.10:3306/"} {
		ann.cannot(socks+url, "curl")
	}
	require.False(t, ann.Origin.Saw("b.test"))
	require.Zero(t, ann.DNS.Asked("b.test"))
	require.Equal(t, "hello from b.test\n", ann.does("sbxd allow box b.test; "+socks+"http://b.test/"))
	var own net.Conn
	require.NoError(t, ann.OnHost(func() (err error) { own, err = net.Dial("tcp", "127.0.0.1:7000"); return err }))
	defer own.Close()
	first := must(onHost.Accept())
	defer first.Close()
	require.Equal(t, own.LocalAddr(), first.RemoteAddr(), "nothing came to the host's loopback before")

	require.NoError(t, editor.Process.Signal(syscall.SIGTERM))
	editor.Wait()
	ann.eventually(func() error { return ann.command("sbxd exec box sh -c 'test ! -e /proc/$(cat ~/shell)'").Run() })
	require.Equal(t, "inside\n", ann.withSSH("ssh box.sbxd curl -fsS http://127.0.0.1:8000/page"), "the server outlives the connection")
	require.Contains(t, ann.trySSH("ssh -W localhost:9 box.sbxd </dev/null").stderr, "connection refused")

	ann.does("sbxd stop box")
	records := ann.sshRecords("box")
	for name, verdict := range map[string]audit.Verdict{"a.test": audit.Allow, "b.test": audit.Deny} {
		require.True(t, slices.ContainsFunc(records, func(r audit.Record) bool {
			return r.Name == name && r.Verdict == verdict && r.Comm == "ssh-forward"
		}), "%s: %+v", name, records)
	}
}

func TestSSHCopiesFilesAndGivesTheSandboxNothingOfYours(t *testing.T) {
	ann, _ := sshUser(t)
	ann.does(`ssh-keygen -qt ed25519 -N '' -f ../.ssh/id; echo made-up-key | sbxd secret set KEY
		sbxd run -d --name box --secret KEY@a.test -e PATH=/chosen:/usr/bin:/bin`)
	agent, _ := ann.startSSHAgent("agent", "../.ssh/id")

	ann.withSSH(`mkdir -p ../tree/sub; head -c 5000000 /dev/urandom >../tree/sub/big; echo >../tree/run; chmod 750 ../tree/run
		scp -rp ../tree box.sbxd:'~/new'; scp -O -rp box.sbxd:new ../back; diff -r ../tree ../back; test $(stat -c %a ../back/run) = 750`)
	require.Contains(t, ann.withSSH(`printf 'mkdir d\nput file d/a\nrename d/a d/b\nln -s b d/link\nls -l d\n' | sftp -b - box.sbxd`), "link")
	require.Equal(t, "hunter2-of-4201\n4201\n", ann.withSSH(`ssh box.sbxd 'cat d/link; stat -c %u d/b'`))
	require.Contains(t, ann.trySSH("scp file box.sbxd:/etc/new").stderr, "Permission denied")
	require.Equal(t, "0\n0\n", ann.withSSH("scp file root@box.sbxd:/etc/new; ssh root@box.sbxd 'id -u; stat -c %u /etc/new'"))

	require.Equal(t, "/chosen:/usr/bin:/bin\n", ann.withSSH(`echo 'echo $PATH' | ssh -T box.sbxd`), "in a login shell")
	require.Equal(t, ann.does("sbxd exec box printenv KEY"), ann.withSSH("ssh box.sbxd printenv KEY"))
	require.Equal(t, "y\n", ann.withSSH("ssh box.sbxd yes | head -1"))
	require.Equal(t, "C\n", ann.withSSH(agent+`export LC_TIME=C TOKEN=x DISPLAY=:9
		ssh -A -o 'SendEnv *' box.sbxd 'echo $LC_TIME$TOKEN$DISPLAY$SSH_AUTH_SOCK'`))
	r := ann.trySSH("ssh -o ExitOnForwardFailure=yes -R 7000:localhost:7000 box.sbxd true")
	require.Contains(t, r.stderr, "remote port forwarding failed")
}

func TestSSHGivesATerminal(t *testing.T) {
	ann, _ := sshUser(t)
	ann.does("sbxd run -d --name box")
	script := "stty intr ^G; export TERM=vt100; exec ssh -F ../.ssh/config box.sbxd"
	term := ann.inTerminal(ann.command(script))
	term.await("$ ")
	term.press("echo $TERM $0 $PWD $(stty size) $(stty -a | grep -o 'intr = ..')\r")
	term.await("vt100 -bash " + ann.home + "/project 31 101 intr = ^G")
	require.NoError(t, pty.Setsize(term.master, &pty.Winsize{Rows: 40, Cols: 90}))
	term.press("until stty size | grep 40; do sleep 0.01; done; sh -c 'echo sleep$((1))ng; exec sleep 1000'\r")
	term.await("40 90\r\nsleep1ng")
	term.press("\a")
	term.await("^G")
	term.press("echo status $?; echo $$ >~/shell; echo last$((1)); exec sleep 1000\r")
	term.await("status 130\r\nlast1")
	require.NoError(t, term.cmd.Process.Kill()) // which hangs the terminal inside up
	ann.eventually(func() error { return ann.command("sbxd exec box sh -c 'test ! -e /proc/$(cat ~/shell)'").Run() })
}

// OpenSSH's client cannot send a signal, so Go's does.
func TestSSHPassesSignalsOn(t *testing.T) {
	ann, _ := sshUser(t)
	ann.does("sbxd run -d --name box")
	near, far := net.Pipe()
	_, input, output := ann.sshInBackground("exec sbxd ssh-proxy box.sbxd")
	go io.Copy(input, far)
	go io.Copy(far, output)
	conn, channels, requests, err := ssh.NewClientConn(near, "box", &ssh.ClientConfig{HostKeyCallback: ssh.InsecureIgnoreHostKey()})
	require.NoError(t, err)
	defer conn.Close()
	session := must(ssh.NewClient(conn, channels, requests).NewSession())
	lines := bufio.NewReader(must(session.StdoutPipe()))
	require.NoError(t, session.Start("echo ready; exec sleep 1000"))
	must(lines.ReadString('\n'))
	require.NoError(t, session.Signal(ssh.SIGTERM))
	var exit *ssh.ExitError
	require.ErrorAs(t, session.Wait(), &exit)
	require.Equal(t, 128+int(syscall.SIGTERM), exit.ExitStatus())
}

func TestSSHAgentIsTheCallersOwnAndKeepsItsLimits(t *testing.T) {
	ann, bob := sshUser(t)
	repository, _ := ann.serveGitOverSSH()
	agent, _ := ann.startSSHAgent("agent", "-H ../.ssh/known_hosts -h guest@ssh.test ../.ssh/id")
	ann.cannot("sbxd run --ssh-agent true", "SSH_AUTH_SOCK is not set; start one")
	ann.cannot("SSH_AUTH_SOCK=/nowhere sbxd run --ssh-agent true", "does not answer at /nowhere .*start one")
	bob.cannot(agent+"sbxd run --ssh-agent ssh-add -l", "permission denied")
	require.Equal(t, "\n", ann.does(agent+`sbxd run sh -c 'echo $SSH_AUTH_SOCK; ! grep -s ssh.test /etc/ssh/ssh_known_hosts'`))

	// The key is only for logins to one host, which the agent knows from session-bind.
	ann.does(agent + "sbxd run --ssh-agent --allow ssh.test:22 git ls-remote guest@ssh.test:" + repository)
	ann.cannot(agent+`sbxd run --ssh-agent sh -c 'ssh-add -L >/tmp/key; ssh-keygen -Y sign -n git -f /tmp/key <file'`, "refused")
}

func TestSSHAgentSignsWithTheRepositorysOwnKey(t *testing.T) {
	ann, _ := sshUser(t)
	ann.does(`ssh-keygen -qt ecdsa -N '' -f ../.ssh/id; git init -q; git config gpg.format ssh; git config commit.gpgsign true
		git config user.signingkey ~/.ssh/id.pub; git config gpg.ssh.program /opt/signer`)
	agent, _ := ann.startSSHAgent("agent", "../.ssh/id")
	const commit = `sh -ec 'git commit -q --allow-empty -m one; git cat-file commit HEAD' 2>&1`
	require.Contains(t, ann.does(agent+"sbxd run --ssh-agent "+commit), "BEGIN SSH SIGNATURE")
	unsigned := ann.does(agent + "sbxd run " + commit)
	require.NotContains(t, unsigned, "SIGNATURE")
	require.Contains(t, unsigned, "signing needs --ssh-agent")
}

func TestSSHAgentOfANewLoginTakesOver(t *testing.T) {
	ann, _ := sshUser(t)
	ann.does(`for key in first second third; do ssh-keygen -qt ed25519 -N '' -C $key -f ../.ssh/$key; done`)
	first, logOut := ann.startSSHAgent("agent1", "../.ssh/first")
	ann.does(first + "sbxd run -d --name box --ssh-agent")
	require.Contains(t, ann.does("sbxd exec box ssh-add -l"), "first")
	logOut()
	ann.cannot("sbxd exec box ssh-add -l", "refused")
	require.Regexp(t, "does not answer .* sbxd start box", ann.does("sbxd logs box 2>&1"))

	second, _ := ann.startSSHAgent("agent2", "../.ssh/second")
	require.Contains(t, ann.does(second+"sbxd start box; sbxd exec box ssh-add -l"), "second")
	third, _ := ann.startSSHAgent("agent3", "../.ssh/third")
	require.Contains(t, ann.does(third+"sbxd stop box; sbxd start box; sbxd exec box ssh-add -l"), "third")

	require.Contains(t, ann.does("sbxd stop box; sbxd start box 2>&1"), "SSH_AUTH_SOCK is not set", "a start needs no agent")
	require.Contains(t, ann.does(second+"sbxd start box; sbxd exec box ssh-add -l"), "second")
}

func TestSSHAgentFollowsOpenAndAttach(t *testing.T) {
	ann, _ := sshUser(t)
	ann.does(`for key in first second third; do ssh-keygen -qt ed25519 -N '' -C $key-key -f ../.ssh/$key; done`)
	for _, login := range [][2]string{{"first", "open --ssh-agent --name box"}, {"second", "open"}, {"third", "attach box"}} {
		agent, logOut := ann.startSSHAgent(login[0], "../.ssh/"+login[0])
		term := ann.inTerminal(ann.command(agent + "exec sbxd " + login[1]))
		term.await("$ ")
		term.press("ssh-add -l\r")
		term.await(login[0] + "-key")
		require.NoError(t, term.cmd.Process.Kill())
		logOut()
	}
}

func TestSSHAgentSurvivesBadMessagesAndItsWorkersEnd(t *testing.T) {
	ann, _ := sshUser(t)
	ann.does(`ssh-keygen -qt ed25519 -N '' -C my-key -f ../.ssh/id`)
	agent, _ := ann.startSSHAgent("agent", "../.ssh/id")
	ann.does(agent + "sbxd run -d --name box --ssh-agent")
	require.Equal(t, "b''\n", ann.does(`sbxd exec box python3 -c 'import os, socket; s = socket.socket(socket.AF_UNIX)
s.connect(os.environ["SSH_AUTH_SOCK"]); s.sendall(b"\xff" * 4); print(s.recv(9))'`))
	require.Equal(t, "100\n", ann.does(`sbxd exec box sh -c 'for i in $(seq 100); do ssh-add -l & done; wait' | grep -c my-key`))

	pid := processesIn(ann.listed()[0].ID, "ssh-agent")
	require.Regexp(t, `Uid:\t\d{10}\t4201\t(?s:.*)Seccomp:\t2`, ann.host("cat /proc/"+pid+"/status"))
	ann.host("kill -9 " + pid)
	ann.eventually(func() error { return ann.command("sbxd exec box ssh-add -l").Run() })
}

func TestSSHForwardEndsEachDirectionByItself(t *testing.T) {
	ann, _ := sshUser(t)
	ann.serveTCP(7000, func(conn *net.TCPConn) { fmt.Fprintln(conn, must(io.Copy(io.Discard, conn))) })
	ann.does("sbxd run -d --name box --allow sink.test:7000")
	require.Equal(t, "20000000\n", ann.withSSH("head -c 20000000 /dev/zero | ssh -W sink.test:7000 box.sbxd"))
	ann.eventually(func() error {
		return ann.command("sbxd exec box sh -c '! grep -q ssh-forward /proc/[0-9]*/comm'").Run()
	})
}

func TestSSHIntoAnImageThatHasOnlyBusybox(t *testing.T) {
	ann, _ := sshUser(t)
	agent, _ := ann.startSSHAgent("agent", "-D")
	ann.host(`mkdir -p ../image/bin; cp /bin/busybox ../image/bin; for name in sh cat id grep; do ln -s busybox ../image/bin/$name; done`)
	ann.does(agent + "sbxd run -d --name box --ssh-agent --allow db.test:3306 --image rootfs:" + ann.Dir + "/image")
	require.Equal(t, "4201\nhunter2-of-4201\n0\n220 lab\n", ann.withSSH(`scp file box.sbxd:copy
		ssh box.sbxd 'id -u; cat copy; grep -q SSH_AUTH_SOCK /run/sbxd-info/README.md'; ssh root@box.sbxd id -u
		ssh -W db.test:3306 box.sbxd </dev/null | head -1`))
}
