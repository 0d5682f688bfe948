//go:build agents

package tests

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// agentUser is an ordinary user on a host that has the real agents. Their project is a git repository with test.txt.
type agentUser struct{ person }

const agentPath = "/opt/bin:/usr/local/bin:/usr/bin:/bin"

// agentSlots keeps the agents, which are heavy, from starving each other until their own timeouts strike.
var agentSlots = make(chan struct{}, 2)

// newAgentUser also makes the hosts exist. They answer 404 to whatever the test adds no handler for.
func newAgentUser(t *testing.T, hosts ...string) agentUser {
	installed, err := filepath.Abs("../build/agents")
	require.NoError(t, err)
	require.DirExists(t, installed, "run `make test-agents`")
	t.Parallel()
	agentSlots <- struct{}{}
	t.Cleanup(func() { <-agentSlots })
	w := newSerialWorld(t, binary)
	for _, host := range hosts {
		w.DNS.Set(host, "60 A 203.0.113.10")
		w.Origin.Handle(host+"/", http.NotFoundHandler())
	}
	w.host("mount --bind " + installed + " /opt")
	w.Env = append(w.Env, "PATH="+agentPath, "LANG=C.UTF-8")
	ann, _ := w.team()
	ann.does(`rm file; echo broken >test.txt; git init -q; git add .; git -c user.name=Ann -c user.email=ann@a.test commit -qm start`)
	return agentUser{ann}
}

// storesGitHubKey gives the github kit a key, and so sets the variables that some agents take for a key of their own.
func (u agentUser) storesGitHubKey() {
	u.does("echo made-up-key-for-the-github-kit | sbxd secret set github")
}

// servesJSON answers the requests that match a pattern of http.ServeMux.
func (u agentUser) servesJSON(pattern, text string) {
	u.Origin.HandleFunc(pattern, func(rw http.ResponseWriter, _ *http.Request) {
		rw.Header().Set("Content-Type", "application/json")
		io.WriteString(rw, text)
	})
}

// modelIsTold is model, and also fails the test unless the agent passed on the kit's notes about the sandbox.
func (u agentUser) modelIsTold(pattern, header, prefix string, reply func(body string) []string) {
	var told atomic.Bool
	u.t.Cleanup(func() { assert.True(u.t, told.Load(), "the agent was not told of its sandbox") })
	u.model(pattern, header, prefix, func(body string) []string {
		told.CompareAndSwap(false, strings.Contains(body, "/run/sbxd-info"))
		return reply(body)
	})
}

// agentTerminal is the user's terminal. All that it was ever sent is kept, since an agent draws over notices.
type agentTerminal struct {
	userShell
	transcript string
}

// types opens a terminal, and enters a command line at its shell.
func (u agentUser) types(line string) agentTerminal {
	u.t.Helper()
	dir, err := os.MkdirTemp(u.home, "terminal")
	require.NoError(u.t, err)
	require.NoError(u.t, os.Chmod(dir, 0o777))
	s := agentTerminal{u.openShell(filepath.Base(dir), 160, 50), dir + "/transcript"}
	s.does(s.tmux + "pipe-pane 'cat >" + s.transcript + "'")
	s.enter(fmt.Sprintf("PATH=%s:%s; clear; %s; echo status $?", filepath.Dir(binary), agentPath, line))
	return s
}

// starts types the two commands that the manual gives, and then the key. flags follow `sbxd run`.
func (u agentUser) starts(secret, flags string) agentTerminal {
	u.t.Helper()
	s := u.types("sbxd secret set " + secret + " && sbxd run " + flags)
	s.shows(`(?m)^[^>\n]*` + secret + `[^\n]*:$`)
	s.awaitOutput(`stty -a -F "$(`+s.tmux+`display -p '#{pane_tty}')"`, ` -echo `)
	s.enter(agentKey)
	return s
}

// shows pauses between its looks at the screen, which would otherwise take a processor away from the agent.
func (s agentTerminal) shows(pattern string) {
	s.t.Helper()
	s.awaitOutput(`sleep 0.1; printf %s "$(`+s.tmux+`capture-pane -p)"`, pattern)
}

func (s agentTerminal) screen() string { return s.does(s.tmux + "capture-pane -p -J") }

// says enters text at the agent's prompt. Agents take an Enter that comes together with text for part of a paste, and
// so it is pressed only once the text is drawn.
func (s agentTerminal) says(text string) {
	s.t.Helper()
	s.does(s.tmux + "set-buffer '" + text + "'; " + s.tmux + "paste-buffer -p")
	s.shows(regexp.QuoteMeta(text))
	s.keys("Enter")
}

// insists is says for an agent that draws its prompt before it takes input, and ignores Enter until then. It presses Enter
// again only while the text is still in the input box, whose lower edge is a pattern. So it answers no question.
// It goes on until the screen shows the answer, because an agent may empty the box and then put the text back.
func (s agentTerminal) insists(text, edge, answer string) {
	s.t.Helper()
	s.says(text)
	unsent := regexp.MustCompile(`[>❯] ` + regexp.QuoteMeta(text) + `\s+` + edge)
	s.eventually(func() error {
		time.Sleep(time.Second)
		screen := s.screen()
		if strings.Contains(screen, answer) {
			return nil
		}
		if unsent.MatchString(screen) {
			s.keys("Enter")
		}
		return fmt.Errorf("the agent has not answered %q:\n%s", answer, screen)
	})
}

// presses repeats a key until the screen shows a pattern. Agents ignore keys for a moment after they draw a question.
func (s agentTerminal) presses(key, pattern string) {
	s.t.Helper()
	s.eventually(func() error {
		s.keys(key)
		time.Sleep(500 * time.Millisecond)
		if screen := s.screen(); !regexp.MustCompile(pattern).MatchString(screen) {
			return fmt.Errorf("%s did not lead to %s:\n%s", key, pattern, screen)
		}
		return nil
	})
}

// ends waits for the command line to succeed. No notice of a refusal may have been shown since the terminal was opened.
func (s agentTerminal) ends() {
	s.t.Helper()
	s.shows(`status \d+\s+outside>$`)
	require.Regexp(s.t, `status 0\s+outside>`, s.screen())
	s.awaitOutput("cat "+s.transcript, `status 0`)
	require.Empty(s.t, regexp.MustCompile(`(?i).{0,80}\bblocked .{0,160}`).FindAllString(s.host("cat "+s.transcript), -1))
}

// hasTheEdit checks that the project is as it was, and that the run's patch holds agentEdit and nothing else.
func (u agentUser) hasTheEdit() {
	u.t.Helper()
	const script = "cat test.txt; git apply sandbox-diff-*.patch; rm sandbox-diff-*.patch; git status -s; cat test.txt; git checkout -q ."
	require.Equal(u.t, "broken\n M test.txt\nfixed\n", u.does(script))
}

// sentOnly checks which credentials the requests with a path prefix had, as "Header: value". There must have been some.
func (u agentUser) sentOnly(host, path string, want ...string) {
	u.t.Helper()
	count := 0
	for _, request := range u.Origin.Requests(host) {
		if !strings.HasPrefix(request.URI, path) {
			continue
		}
		var got []string
		for _, header := range []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key"} {
			for _, value := range request.Header.Values(header) {
				got = append(got, header+": "+value)
			}
		}
		require.Equal(u.t, want, got, request.URI)
		count++
	}
	require.NotZero(u.t, count, "no request to %s%s", host, path)
}
