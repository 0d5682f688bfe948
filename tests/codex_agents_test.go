//go:build agents

package tests

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func newCodexUser(t *testing.T) agentUser {
	return newAgentUser(t, "api.openai.com", "auth.openai.com", "chatgpt.com", "github.com", "api.github.com", "raw.githubusercontent.com")
}

// codexEdits takes Codex from its start to its end. Until the prompt, nothing is typed.
func (u agentUser) codexEdits(s agentTerminal) {
	u.t.Helper()
	s.shows(`(?s)› Ask Codex.*(GPT|gpt)-\S+ \w+ · `) // it draws the box before it has started, and the model's name after
	s.says("fix the test")
	s.shows(`• done`)
	s.says("/exit")
	s.ends()
	u.hasTheEdit()
}

func TestCodexStartsAtItsPromptWithAKey(t *testing.T) {
	u := newCodexUser(t)
	u.modelIsTold("api.openai.com/v1/responses", "Authorization", "Bearer ", openAI)
	u.storesGitHubKey()
	u.codexEdits(u.starts("openai", "--kit codex --kit github"))
	u.sentOnly("api.openai.com", "/v1/responses", "Authorization: Bearer "+agentKey)
	require.False(t, u.Origin.Saw("sbxdplaceholder"))
	require.Empty(t, u.host("grep -rl "+agentKey+" "+u.Paths.State+"/volumes || true"))

	require.Contains(t, u.does("sbxd run --kit codex -- codex exec 'fix the test'"), "done")
	u.hasTheEdit()

	// The placeholder's login goes with the key, so that Codex offers its own again.
	u.does("sbxd secret rm openai")
	u.cannot("sbxd run --kit codex -- codex login status", "Not logged in")
}

func TestCodexWithTheUsersSettingsInAnOddPlaceAndWithoutGitHub(t *testing.T) {
	u := newCodexUser(t)
	u.model("api.openai.com/v1/responses", "Authorization", "Bearer ", openAI)
	u.does(`mkdir ~/.codex; printf 'model_reasoning_effort = "low"\nsandbox_mode = "workspace-write"\n' >~/.codex/config.toml
		cp -a . '../a "b\é'; echo ` + agentKey + " | sbxd secret set openai")
	s := u.types(`sbxd run --name box --kit codex --agent-settings --dir '../a "b\é' --patch sandbox-diff-1.patch`)
	s.shows(` low · `)
	u.awaitOutput("sbxd audit --denied --json 4201/box", `"github.com".*"/openai/plugins.git`)
	u.awaitOutput("sbxd audit --denied --json 4201/box", `"api.github.com".*"/repos/openai/plugins`)
	u.codexEdits(s)
	require.Empty(t, u.Origin.Requests("github.com"))

	// Anything else on those hosts still causes a notice.
	u.cannot("sbxd run --kit codex curl -f https://github.com/ann/project", "blocked curl → github.com .*sbxd allow")
}

func TestCodexsLoginIsFinishedInTheBrowserAndLasts(t *testing.T) {
	u := newCodexUser(t)
	claims := `{"email": "ann@a.test", "exp": 9999999999, "https://api.openai.com/auth": {"chatgpt_plan_type": "pro", "chatgpt_account_id": "1"}}`
	idToken := "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
	u.Origin.HandleFunc("POST auth.openai.com/oauth/token", func(rw http.ResponseWriter, r *http.Request) {
		if r.FormValue("code") != "code-from-the-browser" {
			rw.WriteHeader(http.StatusBadRequest)
			return
		}
		rw.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(rw, `{"id_token": %q, "access_token": %q, "refresh_token": "r"}`, idToken, agentKey)
	})
	u.servesJSON("auth.openai.com/api/accounts/deviceauth/usercode", `{"device_auth_id": "1", "user_code": "ABCD-1234", "interval": "1"}`)
	u.servesJSON("auth.openai.com/api/accounts/deviceauth/token",
		`{"authorization_code": "code-from-the-browser", "code_challenge": "c", "code_verifier": "v"}`)
	u.servesJSON("chatgpt.com/backend-api/wham/accounts/check", `{"default_account_id": "1", "account_ordering": ["1"], "accounts": [
		{"id": "1", "structure": "personal", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}]}`)
	u.model("chatgpt.com/backend-api/codex/responses", "Authorization", "Bearer ", openAI)
	const status = "sbxd run --kit codex -- codex login status 2>&1"

	require.Contains(t, u.does("sbxd run --kit codex -- codex login --device-auth"), "ABCD-1234")
	require.Contains(t, u.does(status), "ChatGPT")
	u.does("sbxd run --kit codex -- codex logout")

	// curl stands for the browser, which the login page sends to the host's port 1455.
	s := u.types("sbxd run --kit codex -p 1455:1455 -- codex login")
	s.shows(`(?s)auth.openai.com.*state=.*device-auth`)
	address, err := url.Parse(regexp.MustCompile(`https://auth\S+`).FindString(s.screen()))
	require.NoError(t, err)
	query := address.Query()
	u.does("curl -sL '" + query.Get("redirect_uri") + "?code=code-from-the-browser&state=" + query.Get("state") + "' || true")
	s.ends()

	u.codexEdits(u.types("sbxd run --kit codex"))
	u.sentOnly("chatgpt.com", "/backend-api/codex/responses", "Authorization: Bearer "+agentKey)

	u.does("echo made-up-key-that-is-billed | sbxd secret set openai")
	require.Regexp(t, `(?s)has your ChatGPT login.*Logged in using ChatGPT`, u.does(status))
}
