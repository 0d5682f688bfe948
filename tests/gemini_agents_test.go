//go:build agents

package tests

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	geminiHost = "generativelanguage.googleapis.com"
	geminiEdge = `[▀─\s]*workspace \(` // what follows its input box
)

// geminiChoice answers the request with which Gemini CLI picks a model for the task.
const geminiChoice = `{"candidates": [{"finishReason": "STOP", "content": {"role": "model", "parts": [
	{"text": "{\"complexity_reasoning\": \"small\", \"complexity_score\": 1, \"reasoning\": \"small\", \"model_choice\": \"flash\"}"}]}}]}`

// geminiEdits takes Gemini CLI from its start to its end. Until the prompt, nothing is typed.
func (u agentUser) geminiEdits(s agentTerminal) {
	u.t.Helper()
	s.shows(`Type your message`)
	s.insists("fix the test", geminiEdge, "Allow once")
	s.presses("Enter", `✦ done`)
	s.does(s.tmux + "send-keys C-d; sleep 0.3; " + s.tmux + "send-keys C-d")
	s.ends()
	u.hasTheEdit()
}

func TestGeminiStartsAtItsPromptWithAKey(t *testing.T) {
	u := newAgentUser(t, geminiHost, "github.com", "api.github.com")
	u.modelIsTold("stream.test/", "X-Goog-Api-Key", "", google)
	u.Origin.HandleFunc(geminiHost+"/v1beta/models/", func(rw http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("alt") == "sse" {
			r.Host = "stream.test"
			u.Origin.ServeHTTP(rw, r)
			return
		}
		rw.Header().Set("Content-Type", "application/json")
		fmt.Fprint(rw, geminiChoice)
	})
	u.storesGitHubKey()
	u.geminiEdits(u.starts("gemini", "--kit gemini --kit github"))
	u.sentOnly(geminiHost, "/", "X-Goog-Api-Key: "+agentKey)

	require.Contains(t, u.does("sbxd run --kit gemini -- gemini --yolo -p 'fix the test'"), "done")
	u.hasTheEdit()

	// The kit's choice of the key goes with the key, so that Gemini CLI offers its login again.
	const settings = "sbxd run --kit gemini -- sh -c 'cat ~/.gemini/settings.json'"
	require.Contains(t, u.does(settings), "gemini-api-key")
	u.does("sbxd secret rm gemini")
	require.NotContains(t, u.does(settings), "gemini-api-key")
}

func TestGeminisLoginIsFinishedInTheBrowserAndLasts(t *testing.T) {
	const assist = "cloudcode-pa.googleapis.com"
	u := newAgentUser(t, assist, "oauth2.googleapis.com", "www.googleapis.com")
	u.Origin.HandleFunc("POST oauth2.googleapis.com/token", func(rw http.ResponseWriter, r *http.Request) {
		if r.FormValue("code") != "code-from-the-browser" {
			rw.WriteHeader(http.StatusBadRequest)
			return
		}
		rw.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(rw, `{"access_token": %q, "refresh_token": "r", "expires_in": 3600, "token_type": "Bearer"}`, agentKey)
	})
	u.servesJSON("oauth2.googleapis.com/tokeninfo", `{"expires_in": 3600, "scope": "openid"}`)
	u.servesJSON("www.googleapis.com/oauth2/v2/userinfo", `{"email": "ann@a.test"}`)
	u.servesJSON(assist+"/v1internal:loadCodeAssist", `{"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "p"}`)
	u.servesJSON(assist+"/v1internal:generateContent", `{"response": `+geminiChoice+`}`)
	u.modelIsTold(assist+"/v1internal:streamGenerateContent", "Authorization", "Bearer ", func(body string) []string {
		return []string{`{"response":` + google(body)[0] + `}`}
	})

	s := u.types("sbxd run --kit gemini")
	s.shows(`● 1\. \w+ (in )?with Google`)
	s.keys("Enter")
	s.shows(`Enter the authorization code`)
	address, err := url.Parse(regexp.MustCompile(`https://accounts\S+`).FindString(s.screen()))
	require.NoError(t, err)
	require.Contains(t, address.Query().Get("redirect_uri"), "https://", "the browser must not be sent to the sandbox's loopback")
	s.enter("code-from-the-browser")
	s.shows(`Type your message`)
	s.does(s.tmux + "send-keys C-d; sleep 0.3; " + s.tmux + "send-keys C-d")
	s.ends()

	u.geminiEdits(u.types("sbxd run --kit gemini"))
	u.sentOnly(assist, "/", "Authorization: Bearer "+agentKey)
}

func TestGeminisKitNamesTooOldANode(t *testing.T) {
	u := newAgentUser(t)
	u.does(`mkdir old; printf '#!/bin/sh\necho v18.19.0\n' >old/node; chmod +x old/node`)
	const run = "sbxd run --kit gemini -e PATH=$PWD/old:" + agentPath
	u.cannot(run, `needs Node.js 20 or later, and the sandbox has v18.19.0.*--image node:22`)
	require.Equal(t, "ran\n", u.does(run+" echo ran"))
}
