//go:build agents

package tests

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// opencodeDone is the command, the model's answer, and how long they took.
const opencodeDone = `(?s)` + agentEdit + `.*\n +done.*▣.* · [\d.]+m?s`

// opencodeEdits takes opencode from its start to its end. Until the prompt, nothing is typed.
func (u agentUser) opencodeEdits(s agentTerminal, provider string) {
	u.t.Helper()
	s.shows(`(?s)Ask anything.*Build.*` + provider)
	s.says("fix the test")
	s.shows(opencodeDone)
	s.keys("C-d")
	s.ends()
	u.hasTheEdit()
	require.False(u.t, u.Origin.Saw("sbxdplaceholder"))
}

// opencodeResponses streams as OpenAI's Responses API does, with the events for each part that opencode insists on.
func opencodeResponses(body string) []string {
	item := `{"type":"message","role":"assistant","id":"m1"}`
	part := `{"type":"response.output_text.delta","item_id":"m1","output_index":0,"delta":"done"}`
	if strings.Contains(body, `"name":"bash"`) && !strings.Contains(body, `"function_call_output"`) {
		item = `{"type":"function_call","id":"f1","call_id":"c1","name":"bash","status":"completed","arguments":` + shellArguments + `}`
		part = `{"type":"response.function_call_arguments.delta","item_id":"f1","output_index":0,"delta":` + shellArguments + `}`
	}
	return []string{
		`{"type":"response.created","response":{"id":"r1","created_at":1,"model":"m"}}`,
		`{"type":"response.output_item.added","output_index":0,"item":` + item + `}`, part,
		`{"type":"response.output_item.done","output_index":0,"item":` + item + `}`,
		`{"type":"response.completed","response":{"usage":{"input_tokens":1,"output_tokens":1}}}`,
	}
}

func TestOpencodeStartsAtItsPromptWithAKey(t *testing.T) {
	u := newAgentUser(t, "api.anthropic.com", "github.com", "api.github.com", "release-assets.githubusercontent.com")
	u.modelIsTold("api.anthropic.com/v1/messages", "X-Api-Key", "", anthropic("bash"))
	u.storesGitHubKey()
	u.opencodeEdits(u.starts("anthropic", "--kit opencode --kit github"), "Anthropic")
	u.sentOnly("api.anthropic.com", "/v1/messages", "X-Api-Key: "+agentKey)

	require.Contains(t, u.does("sbxd run --kit opencode -- opencode run 'fix the test'"), "done")
	u.hasTheEdit()
}

func TestOpencodePrefersAnOpenAIKeyToGitHubsAtEachStart(t *testing.T) {
	u := newAgentUser(t, "api.openai.com", "github.com", "api.github.com", "release-assets.githubusercontent.com")
	u.modelIsTold("api.openai.com/v1/responses", "Authorization", "Bearer ", opencodeResponses)
	u.storesGitHubKey()
	u.does("echo " + agentKey + " | sbxd secret set openai; sbxd run -d -t --name box --kit opencode --kit github")
	s := u.types("sbxd attach box")
	s.shows(`(?s)Ask anything.*Build.*OpenAI`)
	s.says("fix the test")
	s.shows(opencodeDone)
	u.sentOnly("api.openai.com", "/v1/responses", "Authorization: Bearer "+agentKey)

	// What opencode wrote beside the kit's settings is not taken for the user's own.
	u.does("sbxd stop box; sbxd start box")
	u.types("sbxd attach box").shows(`(?s)Ask anything.*Build.*OpenAI`)
	require.Equal(t, "fixed\n", u.does("sbxd exec box sh -ec 'cat test.txt; cd ~/.config/opencode; test -e .npmrc; test -e config.json'"))
	u.does("sbxd stop box")
	require.NotRegexp(t, `npmjs|github`, u.does("sbxd audit --denied box"))
}

func TestOpencodesKitLeavesCopilotAndPluginsToThoseWhoHaveThem(t *testing.T) {
	u := newAgentUser(t)
	u.storesGitHubKey()
	left := func(flags string) string {
		return u.does("sbxd run --kit opencode " + flags + " -- sh -c 'ls -A ~/.config/opencode'")
	}
	require.Equal(t, ".npmrc\nAGENTS.md\nconfig.json\n", left("--kit github"))
	require.Equal(t, ".npmrc\nAGENTS.md\n", left("-e GITHUB_TOKEN=own"))

	u.does(`echo '{"files": {"~/.config/opencode/plugins/own.js": "own.js"}}' >../own.json; touch ../own.js
		sbxd run --kit opencode -- sh -c 'echo {\"github-copilot\": {}} >~/.local/share/opencode/auth.json'`)
	require.Equal(t, "AGENTS.md\nplugins\n", left("--kit github --policy ../own.json"))
}

func TestOpencodesLoginIsFinishedInTheBrowserAndLasts(t *testing.T) {
	u := newAgentUser(t, "auth.openai.com", "chatgpt.com", "github.com", "release-assets.githubusercontent.com")
	u.servesJSON("auth.openai.com/api/accounts/deviceauth/usercode", `{"device_auth_id": "1", "user_code": "ABCD-1234", "interval": "1"}`)
	u.servesJSON("auth.openai.com/api/accounts/deviceauth/token", `{"authorization_code": "code-from-the-browser", "code_verifier": "v"}`)
	u.Origin.HandleFunc("POST auth.openai.com/oauth/token", func(rw http.ResponseWriter, r *http.Request) {
		if r.FormValue("code") != "code-from-the-browser" {
			rw.WriteHeader(http.StatusBadRequest)
			return
		}
		rw.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(rw, `{"access_token": %q, "refresh_token": "r", "expires_in": 3600}`, agentKey)
	})
	u.modelIsTold("chatgpt.com/backend-api/codex/responses", "Authorization", "Bearer ", opencodeResponses)

	s := u.types("sbxd run --kit opencode -- opencode auth login -p openai -m 'ChatGPT Pro/Plus (headless)'")
	s.ends()
	require.Regexp(t, `(?s)https://auth.openai.com/codex/device.*ABCD-1234`, s.screen())

	u.storesGitHubKey()
	u.opencodeEdits(u.types("sbxd run --kit opencode --kit github"), "OpenAI")
	u.sentOnly("chatgpt.com", "/backend-api/codex/responses", "Authorization: Bearer "+agentKey)
}
