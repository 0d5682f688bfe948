//go:build agents

package tests

import (
	"encoding/base64"
	byteorder "encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const claudePrompt = `(?m)^─{160}\n❯[^\n]*\n─{160}$`

func newClaudeUser(t *testing.T, hosts ...string) agentUser {
	u := newAgentUser(t, append(hosts, "api.anthropic.com", "platform.claude.com", "github.com", "api.github.com")...)
	u.servesJSON("api.anthropic.com/api/hello", "{}") // without these two, its first screen is an error
	u.servesJSON("platform.claude.com/v1/oauth/hello", "{}")
	return u
}

// claudeEdits takes Claude Code from its start to its end. Until the prompt, nothing is typed.
func (u agentUser) claudeEdits(s agentTerminal) {
	u.t.Helper()
	s.shows(claudePrompt)
	s.says("fix the test")
	s.shows(`● done|Do you want to proceed`)
	if strings.Contains(s.screen(), "Do you want to proceed") {
		s.keys("Enter")
	}
	s.shows(`● done`)
	s.says("/exit")
	s.ends()
	u.hasTheEdit()
}

func TestClaudeStartsAtItsPromptWithAKey(t *testing.T) {
	u := newClaudeUser(t)
	u.modelIsTold("api.anthropic.com/v1/messages", "X-Api-Key", "", anthropic("Bash"))
	u.storesGitHubKey()
	u.claudeEdits(u.starts("anthropic", "--kit claude --kit github"))
	u.sentOnly("api.anthropic.com", "/v1/messages", "X-Api-Key: "+agentKey)

	// The manual's unattended command works as the sandbox's root too.
	require.Contains(t, u.does("sbxd run --user root --kit claude -- claude --dangerously-skip-permissions -p 'fix the test'"), "done")
	u.hasTheEdit()
}

func TestClaudeIsSentOneOfTwoKeys(t *testing.T) {
	u := newClaudeUser(t)
	u.model("api.anthropic.com/v1/messages", "Authorization", "Bearer ", anthropic("Bash"))
	u.does("echo made-up-key-that-is-billed | sbxd secret set anthropic")
	s := u.starts("claude-oauth", "--kit claude")
	u.claudeEdits(s)
	require.Contains(t, u.host("cat "+s.transcript), "the key claude-oauth is sent, and anthropic is not")
	u.sentOnly("api.anthropic.com", "/v1/messages", "Authorization: Bearer "+agentKey)
	require.False(t, u.Origin.Saw("made-up-key-that-is-billed"))
}

func TestClaudesLoginIsFinishedInTheBrowserAndLasts(t *testing.T) {
	u := newClaudeUser(t)
	u.model("api.anthropic.com/v1/messages", "Authorization", "Bearer ", anthropic("Bash"))
	u.Origin.HandleFunc("POST platform.claude.com/v1/oauth/token", func(rw http.ResponseWriter, r *http.Request) {
		// The browser must not have been sent to the sandbox's loopback.
		if body, _ := io.ReadAll(r.Body); !regexp.MustCompile(`code-from-the-browser.*"redirect_uri":"https://`).Match(body) {
			rw.WriteHeader(http.StatusBadRequest)
			return
		}
		rw.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(rw, `{"access_token": %q, "refresh_token": "r", "expires_in": 28800, "scope": "user:inference user:profile",
			"account": {"uuid": "1", "email_address": "ann@a.test"}, "organization": {"uuid": "2"}}`, agentKey)
	})
	u.servesJSON("api.anthropic.com/api/oauth/profile",
		`{"account": {"uuid": "1", "email": "ann@a.test"}, "organization": {"uuid": "2", "organization_type": "claude_max"}}`)
	u.servesJSON("api.anthropic.com/api/oauth/claude_cli/roles", `{"organization_role": "admin"}`)

	s := u.types("sbxd run --kit claude -- claude auth login")
	s.shows(`(?i)paste code`)
	s.shows(`https://claude\S+/oauth/authorize`)
	s.enter("code-from-the-browser#state")
	s.ends()

	u.claudeEdits(u.types("sbxd run --kit claude"))
	u.sentOnly("api.anthropic.com", "/v1/messages", "Authorization: Bearer "+agentKey)

	// A key that is stored later leaves the login as it is, and is not added to its requests.
	const show = "sbxd run --kit claude -- sh -c 'cd ~/.claude; cat .credentials.json .claude.json'"
	before := u.does(show)
	u.does("echo made-up-key-that-is-billed | sbxd secret set anthropic")
	require.Equal(t, before, u.does(show))
	u.does("sbxd run --kit claude -- env -u ANTHROPIC_API_KEY claude -p hello")
	require.False(t, u.Origin.Saw("made-up-key-that-is-billed"))
}

// claudeUsesPolicy makes the example below a heading of the manual the user's own policy.
func (u agentUser) claudeUsesPolicy(heading string) {
	_, section, found := strings.Cut(readFile(u.t, "../docs/agents.md"), heading+"\n")
	require.True(u.t, found, heading)
	u.does("cat >../cloud.json <<'END'\n" + fencedCode.FindStringSubmatch(section)[2] + "END")
}

func TestClaudeOnVertex(t *testing.T) {
	const host = "us-east5-aiplatform.googleapis.com"
	u := newClaudeUser(t, host)
	u.model(host+"/v1/projects/my-project/", "Authorization", "Bearer ", anthropic("Bash"))
	u.claudeUsesPolicy("### On Vertex AI")
	u.does(`mkdir ../bin; printf '#!/bin/sh\n[ "$*" = "auth print-access-token" ] && echo ` + agentKey + `' >../bin/gcloud; chmod +x ../bin/gcloud`)
	u.claudeEdits(u.types("PATH=~/bin:$PATH sbxd run --kit claude --policy ../cloud.json"))
	u.sentOnly(host, "/", "Authorization: Bearer "+agentKey)
}

func TestClaudeOnBedrock(t *testing.T) {
	const host, control = "bedrock-runtime.us-east-1.amazonaws.com", "bedrock.us-east-1.amazonaws.com"
	u := newClaudeUser(t, host, control)
	u.servesJSON(control+"/inference-profiles", `{"inferenceProfileSummaries": []}`)
	u.servesJSON(host+"/model/{id}/invoke",
		`{"id": "m", "type": "message", "role": "assistant", "content": [{"type": "text", "text": "ok"}], "usage": {}}`)
	u.Origin.HandleFunc(host+"/model/{id}/invoke-with-response-stream", func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		rw.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
		for _, event := range anthropic("Bash")(string(body)) {
			rw.Write(bedrockChunk(event))
		}
	})
	u.claudeUsesPolicy("### On Amazon Bedrock")
	u.claudeEdits(u.starts("bedrock", "--kit claude --policy ../cloud.json"))
	u.sentOnly(host, "/", "Authorization: Bearer "+agentKey)
}

// bedrockChunk frames an event as a message of AWS's event stream.
func bedrockChunk(event string) []byte {
	const stringType, framing = 7, 16
	var headers []byte
	for name, value := range map[string]string{":event-type": "chunk", ":message-type": "event", ":content-type": "application/json"} {
		headers = append(append(append(headers, byte(len(name))), name...), stringType, 0, byte(len(value)))
		headers = append(headers, value...)
	}
	payload := fmt.Sprintf(`{"bytes": %q}`, base64.StdEncoding.EncodeToString([]byte(event)))
	number := byteorder.BigEndian.AppendUint32
	message := number(number(nil, uint32(framing+len(headers)+len(payload))), uint32(len(headers)))
	message = append(append(number(message, crc32.ChecksumIEEE(message)), headers...), payload...)
	return number(message, crc32.ChecksumIEEE(message))
}
