//go:build agents

package tests

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const (
	agentKey  = "made-up-key-0123456789-abcdefghij"
	agentEdit = "echo fixed >test.txt"
)

// model answers each request with the events that reply returns for its body, if it has the key.
func (w world) model(pattern, header, prefix string, reply func(body string) []string) {
	w.Origin.HandleFunc(pattern, func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			rw.WriteHeader(http.StatusUpgradeRequired)
			return
		}
		if r.Header.Get(header) != prefix+agentKey {
			rw.WriteHeader(http.StatusUnauthorized)
			return
		}
		content := io.Reader(r.Body)
		switch r.Header.Get("Content-Encoding") {
		case "gzip":
			content, _ = gzip.NewReader(r.Body)
		case "zstd":
			content, _ = zstd.NewReader(r.Body)
		}
		body, _ := io.ReadAll(content)
		rw.Header().Set("Content-Type", "text/event-stream")
		for _, event := range reply(string(body)) {
			if kind, ok := strings.CutPrefix(event, `{"type":"`); ok {
				fmt.Fprintf(rw, "event: %s\n", kind[:strings.IndexByte(kind, '"')])
			}
			fmt.Fprintf(rw, "data: %s\n\n", event)
		}
	})
}

var shellArguments = fmt.Sprintf("%q", fmt.Sprintf(`{"command":%q,"description":"edit"}`, agentEdit))

func anthropic(tool string) func(string) []string {
	return func(body string) []string {
		block, delta, stop := `{"type":"text","text":""}`, `{"type":"text_delta","text":"done"}`, "end_turn"
		if strings.Contains(body, `"name":"`+tool+`"`) && !strings.Contains(body, `"type":"tool_result"`) {
			block, stop = `{"type":"tool_use","id":"toolu_1","name":"`+tool+`","input":{}}`, "tool_use"
			delta = `{"type":"input_json_delta","partial_json":` + shellArguments + `}`
		}
		return []string{
			`{"type":"message_start","message":{"id":"msg_1","type":"message","role":"assistant","model":"m","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
			`{"type":"content_block_start","index":0,"content_block":` + block + `}`, `{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
			`{"type":"content_block_stop","index":0}`, `{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}}`, `{"type":"message_stop"}`,
		}
	}
}

func openAI(body string) []string {
	item := fmt.Sprintf(`{"type":"function_call","call_id":"c1","name":"exec_command","arguments":%q}`, fmt.Sprintf(`{"cmd":%q}`, agentEdit))
	if strings.Contains(body, `"function_call_output"`) {
		item = `{"type":"message","role":"assistant","id":"m1","content":[{"type":"output_text","text":"done"}]}`
	}
	return []string{`{"type":"response.created","response":{"id":"r1"}}`, `{"type":"response.output_item.done","item":` + item + `}`, `{"type":"response.completed","response":{"id":"r1"}}`}
}

func google(body string) []string {
	part := fmt.Sprintf(`{"functionCall":{"name":"run_shell_command","args":{"command":%q}}}`, agentEdit)
	if strings.Contains(body, `"functionResponse"`) {
		part = `{"text":"done"}`
	}
	return []string{`{"candidates":[{"content":{"role":"model","parts":[` + part + `]},"finishReason":"STOP"}]}`}
}

func chat(body string) []string {
	delta, stop := `"tool_calls":[{"index":0,"id":"c1","type":"function","function":{"name":"bash","arguments":`+shellArguments+`}}]`, "tool_calls"
	if strings.Contains(body, `"tool_call_id"`) {
		delta, stop = `"content":"done"`, "stop"
	}
	return []string{`{"id":"1","object":"chat.completion.chunk","model":"gpt-4.1","choices":[{"index":0,"delta":{"role":"assistant",` + delta + `},"finish_reason":"` + stop + `"}]}`, "[DONE]"}
}
