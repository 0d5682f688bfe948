//go:build agents

package tests

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestClaudeFindsItsConversationAndItsFilesAfterAReboot(t *testing.T) {
	ann := newClaudeUser(t)
	w := ann.world
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%q", w.sbxd("logs 4201/project").stdout)
		}
	})
	var continued atomic.Bool
	w.model("api.anthropic.com/v1/messages", "X-Api-Key", "", func(body string) []string {
		if strings.Contains(body, "mend the walrus") && strings.Contains(body, "toolu_1") && strings.Contains(body, "and the next day") {
			continued.Store(true)
		}
		return anthropic("Bash")(body)
	})
	ann.does("echo " + agentKey + " | sbxd secret set anthropic")
	require.Contains(t, ann.does("sbxd init"), "`sbxd open` starts claude")

	// A bare open starts the agent, whose first screen outlasts the terminal.
	first := ann.lastingInTerminal("exec sbxd open")
	first.await("❯")
	require.NoError(t, first.cmd.Process.Signal(syscall.SIGHUP))
	require.NoError(t, first.cmd.Wait())
	require.Regexp(t, `\nproject +running `, ann.does("sbxd ls"))
	require.Contains(t, ann.does("sbxd open -- claude --allowedTools=Bash -p 'mend the walrus' </dev/null"), "done")

	w.lastingReboot()
	second := ann.lastingInTerminal(`exec sbxd open -- sh -ec "claude --continue -p 'and the next day'; cat test.txt"`)
	require.NoError(t, second.cmd.Wait(), second.text())
	second.await("done")
	second.await("fixed")
	require.True(t, continued.Load(), "the model was not sent the earlier conversation")
	require.Equal(t, "broken\nfixed\n", ann.does("cat test.txt; sbxd apply project >/dev/null; cat test.txt"))
	w.lastingRequireNotStored(agentKey)
}
