package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/audit"
)

// sshAccounts are the users of a team. ssh refuses to work for a user who has no account.
const sshAccounts = "ann:x:4201:4201::/:/bin/sh\nbob:x:4202:4202::/:/bin/sh\n"

// sshUser returns an ordinary user who has an account, and the block of `sbxd ssh-config`.
func sshUser(t *testing.T) (ann, bob person) {
	need(t, "ssh", "scp", "sftp", "ssh-agent")
	w := newWorld(t)
	w.host("(grep -v :420[12]: /etc/passwd; printf '" + sshAccounts + "') >/etc/new; mv /etc/new /etc/passwd")
	ann, bob = w.team()
	ann.does("mkdir ../.ssh; sbxd ssh-config >../.ssh/config")
	return ann, bob
}

// sshScript has OpenSSH's clients read the user's configuration, which they would look for by /etc/passwd.
func sshScript(script string) string {
	for _, program := range []string{"ssh", "scp", "sftp"} {
		script = fmt.Sprintf("%s() { command %[1]s -F \"$HOME/.ssh/config\" -o BatchMode=yes \"$@\"; }\n%s", program, script)
	}
	return script
}

// withSSH runs a script that must succeed with no warning. The person's own methods would rewrite "box.sbxd ".
func (p person) withSSH(script string) string {
	p.t.Helper()
	r := p.trySSH(script)
	require.Zero(p.t, r.status, "%s: %s", script, r.stderr)
	require.Empty(p.t, r.stderr, script)
	return r.stdout
}

func (p person) trySSH(script string) result {
	p.t.Helper()
	return p.finish(p.command(sshScript(strings.ReplaceAll(script, ".sbxd ", ".sbxd\t"))))
}

// startSSHAgent runs an agent with these keys until the test ends, or stop is called. It returns the line that selects it.
func (p person) startSSHAgent(name, addArgs string) (export string, stop func()) {
	socket := p.home + "/" + name
	agent := p.command("exec ssh-agent -D -a " + socket)
	require.NoError(p.t, agent.Start())
	stop = func() { agent.Process.Kill(); agent.Process.Wait() }
	p.t.Cleanup(stop)
	export = "export SSH_AUTH_SOCK=" + socket + "\n"
	p.eventually(func() error { return p.command(export + "ssh-add " + addArgs).Run() })
	return export, stop
}

// serveGitOverSSH gives the user a key, and serves the repository that it returns to that key, with a real sshd.
func (p person) serveGitOverSSH() (repository string, connections chan struct{}) {
	need(p.t, "sshd")
	repository = p.Dir + "/served.git"
	p.does(`ssh-keygen -qt ed25519 -N '' -f ../.ssh/id`)
	p.host(fmt.Sprintf(`ssh-keygen -qt ed25519 -N '' -f ../host-key; echo "ssh.test $(cat ../host-key.pub)" >%s/.ssh/known_hosts
		cp %[1]s/.ssh/id.pub ../authorized; git init -q --bare -b main %s; chown -R 4242:4242 %[2]s`, p.home, repository))
	config := p.write("sshd_config", fmt.Sprintf(
		"HostKey %s/host-key\nAuthorizedKeysFile %[1]s/authorized\nStrictModes no\nUsePAM no\nPermitUserRC no\n", p.Dir))
	return repository, p.serveSSHD(config)
}

func (p person) sshRecords(sandbox string) []audit.Record {
	return decodeRecords(p.t, p.does("sbxd audit --json "+sandbox))
}

func TestSSHAgentPushesASignedCommit(t *testing.T) {
	ann, _ := sshUser(t)
	repository, connections := ann.serveGitOverSSH()
	agent, _ := ann.startSSHAgent("agent", "../.ssh/id")
	ann.does(`git config --global user.name Ann; git config --global user.email ann@a.test; git config --global gpg.format ssh
		git config --global commit.gpgsign true; git config --global user.signingkey '~/.ssh/id'; rm ../.ssh/id.pub
		git config --global gpg.ssh.allowedSignersFile '~/signers'; echo "ann@a.test $(ssh-keygen -yf ../.ssh/id)" >../signers
		git init -q -b main; git remote add origin guest@ssh.test:` + repository)
	keys := ann.does(agent + "ssh-add -l")

	ann.does(agent + "sbxd run -d --name box --ssh-agent")
	require.Equal(t, keys+"G\n", ann.does(`sbxd exec box sh -ec 'ssh-add -l; git add file; git commit -qm one; git log --format=%G?
		ssh-keygen -qt ed25519 -N "" -f /tmp/new
		for change in /tmp/new -D; do if ssh-add $change; then exit 1; fi; done
		test ! -e ~/.ssh/id; ! grep -rs "PRIVATE KEY" ~ /etc/ssh /etc/gitconfig* /run/sbxd-info'`))
	require.Equal(t, keys, ann.does(agent+"ssh-add -l"))

	ann.cannot("sbxd exec box git push origin main", "ssh.test")
	ann.eventually(func() error { return ann.command("sbxd logs box 2>&1 | grep -q 'allow box ssh.test:22'").Run() })
	require.Empty(t, connections)
	ann.does("sbxd allow box ssh.test:22; sbxd exec box git push origin main; sbxd stop box")
	require.Equal(t, "G one\n", ann.does("git config --global safe.directory '*'; git -C "+repository+" log '--format=%G? %s'"))

	key, hostKey := strings.Fields(keys)[1], strings.Fields(ann.host("ssh-keygen -lf ../host-key"))[1]
	uses := map[audit.SSHUse]string{}
	for _, r := range only(ann.sshRecords("box"), audit.SSH, "") {
		uses[*r.SSH] = string(r.Verdict) + " " + r.Comm + r.Error
	}
	require.Equal(t, "allow ssh-keygen", uses[audit.SSHUse{Action: audit.SSHSign, Key: key, Namespace: "git"}])
	require.Equal(t, "allow ssh", uses[audit.SSHUse{Action: audit.SSHLogin, Key: key, User: "guest", HostKey: hostKey}])
	require.Equal(t, "deny ssh-add", uses[audit.SSHUse{Action: audit.SSHAdd}])
	require.Equal(t, "deny ssh-add", uses[audit.SSHUse{Action: audit.SSHRemove}])
	require.Contains(t, uses, audit.SSHUse{Action: audit.SSHList})
	require.Regexp(t, `\(ssh agent\) +- +2 `, ann.does("sbxd audit box"))
}

func TestSSHReachesASandbox(t *testing.T) {
	ann, bob := sshUser(t)
	ann.does("sbxd run -d --name Box --allow a.test -e CHOSEN=yes")
	require.Equal(t, "4201 yes "+ann.home+"\nhello from a.test\ninput\n7\n", ann.withSSH(
		`echo input | ssh Box.sbxd 'echo $(id -u) $CHOSEN $PWD; curl -sS https://a.test/; cat; exit 7' || echo $?`))
	require.Equal(t, "hunter2-of-4201\n", ann.withSSH(`scp file box.sbxd:copy; scp -O box.sbxd:copy back; cat back`))
	require.NoFileExists(t, ann.home+"/copy")
	require.Equal(t, "220 lab\n", ann.withSSH(`sbxd allow Box db.test:3306; ssh -W db.test:3306 Box.sbxd </dev/null | head -1`))

	bob.cannot("sbxd ssh-proxy Box.sbxd", "no sandbox called Box")
	r := ann.trySSH("sbxd stop Box; ssh box.sbxd true")
	require.Equal(t, 255, r.status)
	require.Contains(t, r.stderr, "sbxd start Box")
}
