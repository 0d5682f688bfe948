package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/sys/lazy"
)

const claudeSettings = "~/.claude/settings.json"

// mcpConfig lists MCP servers, as ~/.claude.json, each of its projects, and .mcp.json do.
type mcpConfig struct {
	Servers map[string]map[string]any `json:"mcpServers"`
}

// opaque matches a part of a URL that is long enough to be a key, as hosted servers have in their paths.
var opaque = lazy.Regexp(`([^/]/|=)[\w%=+-]{24,}`)

// addClaudeServers brings in the user's MCP servers, and those that the user added for this project.
//
// Claude Code keeps them in a file that also has its login, and that it rewrites. So they go into a .mcp.json above the
// project, which it reads beside the project's own, and its settings say that they are approved.
func addClaudeServers(run *api.Run, home string) error {
	path := filepath.Join(home, ".claude.json")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var state struct {
		mcpConfig
		Projects map[string]mcpConfig
	}
	if json.Unmarshal(text, &state) != nil {
		return fmt.Errorf("%s cannot be parsed, so its MCP servers are left out; fix it", path)
	}
	servers := map[string]map[string]any{}
	maps.Copy(servers, state.Servers)
	maps.Copy(servers, state.Projects[string(run.Dir)].Servers)
	if len(servers) == 0 {
		return nil
	}
	for _, server := range servers {
		scrub(server)
		blankOpaqueURLs(server)
	}
	text, err = json.MarshalIndent(mcpConfig{servers}, "", "  ")
	if err != nil {
		return err
	}
	target := filepath.Join(filepath.Dir(string(run.Dir)), ".mcp.json")
	switch {
	case run.Workspace == api.NoWorkspace:
		target = "~/.mcp.json"
	case target == "/.mcp.json": // which it does not read
		target = "/etc/claude-code/managed-mcp.json"
	}
	run.AddFile(policy.Content{Target: target, Data: text, ReadOnly: true})
	return approveServers(run, slices.Sorted(maps.Keys(servers)))
}

var isURL = lazy.Regexp(`^\w+://`)

func blankOpaqueURLs(server map[string]any) {
	blank := func(value any) any {
		if text, ok := value.(string); ok && isURL().MatchString(text) {
			return opaque().ReplaceAllString(text, "$1")
		}
		return value
	}
	if url, ok := server["url"]; ok {
		server["url"] = blank(url)
	}
	args, _ := server["args"].([]any)
	for i := range args {
		args[i] = blank(args[i])
	}
}

func approveServers(run *api.Run, names []string) error {
	const key = "enabledMcpjsonServers"
	var settings map[string]any
	if i := slices.IndexFunc(run.Files, func(f policy.Content) bool { return f.Target == claudeSettings }); i >= 0 {
		if err := json.Unmarshal(run.Files[i].Data, &settings); err != nil {
			return fmt.Errorf("%s: %w", claudeSettings, err)
		}
	}
	if settings == nil {
		settings = map[string]any{}
	}
	approved, _ := settings[key].([]any)
	for _, name := range names {
		approved = append(approved, name)
	}
	settings[key] = approved
	text, err := json.MarshalIndent(settings, "", "  ")
	run.AddFile(policy.Content{Target: claudeSettings, Data: text, ReadOnly: true})
	return err
}
