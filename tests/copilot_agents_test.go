//go:build agents

package tests

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func newCopilotUser(t *testing.T) agentUser {
	u := newAgentUser(t, "github.com", "api.github.com", "api.githubcopilot.com", "api.individual.githubcopilot.com",
		"telemetry.individual.githubcopilot.com")
	u.servesJSON("api.github.com/user", `{"login": "ann"}`)
	u.servesJSON("api.github.com/copilot_internal/user",
		`{"login": "ann", "chat_enabled": true, "is_mcp_enabled": true, "copilot_plan": "individual",
		"endpoints": {"api": "https://api.githubcopilot.com"}}`)
	u.servesJSON("api.githubcopilot.com/models", `{"data": [{
		"id": "claude-sonnet-4.6", "object": "model", "version": "1", "name": "Mock Model", "vendor": "Anthropic", "preview": false,
		"supported_endpoints": ["/chat/completions"], "billing": {"is_premium": false, "multiplier": 0},
		"model_picker_enabled": true, "is_chat_default": true, "policy": {"state": "enabled"},
		"capabilities": {
			"type": "chat", "object": "model_capabilities", "tokenizer": "o200k_base", "family": "claude-sonnet-4.6",
			"limits": {"max_context_window_tokens": 128000, "max_prompt_tokens": 128000, "max_output_tokens": 4096},
			"supports": {"tool_calls": true, "streaming": true}
		}}]}`)
	u.modelIsTold("api.githubcopilot.com/chat/completions", "Authorization", "Bearer ", chat)
	return u
}

// copilotEdits takes Copilot from its start to its end. Until the prompt, nothing is typed.
func (u agentUser) copilotEdits(s agentTerminal) {
	u.t.Helper()
	s.shows(`Mock Model|Auto`)
	s.insists("fix the test", `─+\n.*Manual Approval`, "Do you want to")
	s.presses("Enter", `● done`)
	s.says("/exit")
	s.ends()
	u.hasTheEdit()
	u.sentOnly("api.githubcopilot.com", "/chat/completions", "Authorization: Bearer "+agentKey)
	u.sentOnly("api.github.com", "/copilot_internal/user", "Authorization: Bearer "+agentKey)
	require.False(u.t, u.Origin.Saw("sbxdplaceholder"))
}

func TestCopilotStartsAtItsPromptWithAKey(t *testing.T) {
	u := newCopilotUser(t)
	u.storesGitHubKey()
	u.copilotEdits(u.starts("copilot", "--kit copilot --kit github"))

	// What it unpacked is there at the next start.
	require.NotEmpty(t, strings.TrimSpace(u.does("sbxd run --kit copilot -- sh -c 'ls ~/.cache/copilot/pkg'")))

	require.Contains(t, u.does("sbxd run --kit copilot -- copilot --allow-all -p 'fix the test'"), "done")
	u.hasTheEdit()
}

func TestCopilotsLoginIsFinishedInTheBrowserAndOutranksGitHubsKey(t *testing.T) {
	u := newCopilotUser(t)
	u.servesJSON("POST github.com/login/device/code",
		`{"device_code": "1", "user_code": "ABCD-1234", "verification_uri": "https://github.com/login/device", "expires_in": 900, "interval": 1}`)
	u.servesJSON("POST github.com/login/oauth/access_token", `{"access_token": "`+agentKey+`", "token_type": "bearer", "scope": "read:user"}`)

	s := u.types("sbxd run --kit copilot -- copilot login --device-code")
	s.shows(`(?s)github.com/login/device.*ABCD-1234`)
	s.shows(`y/N`)
	s.enter("y")
	s.ends()

	u.copilotEdits(u.types("sbxd run --kit copilot"))
	u.storesGitHubKey()
	u.copilotEdits(u.types("sbxd run --kit copilot --kit github"))
}
