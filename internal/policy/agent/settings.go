// Package agent brings a user's settings for a coding agent into a sandbox, without the tokens in them.
package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/policy/tools"
	"sbxd/internal/sys/lazy"
	"sbxd/internal/sys/subpath"
	"sbxd/internal/sys/textfile"
)

// AddSettings adds those of the paths, which start with ~/, that exist in home. It returns notices of what it left out.
func AddSettings(run *api.Run, home string, paths []string) (notices []string, err error) {
	first := len(run.Mounts)
	if err := addPaths(run, home, paths); err != nil {
		return nil, err
	}
	l := linker{run: run, home: home, private: tools.NewHome(home)}
	for _, folder := range slices.Clone(run.Mounts[first:]) {
		dir, err := filepath.EvalSymlinks(string(folder.Source))
		if err == nil && !subpath.Within(dir, string(run.Dir)) { // the project does not get to choose files of the user's
			l.addLinks(dir, dir, string(folder.Target), 1)
		}
	}
	if slices.Contains(paths, claudeSettings) {
		if err := addClaudeServers(run, home); err != nil {
			l.notices = append(l.notices, err.Error())
		}
	}
	return l.notices, nil
}

func addPaths(run *api.Run, home string, paths []string) error {
	for _, target := range paths {
		source := filepath.Join(home, strings.TrimPrefix(target, "~/"))
		info, err := os.Stat(source)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if info.IsDir() {
			run.Mounts = append(run.Mounts, api.Mount{Source: api.Bytes(source), Target: api.Bytes(target), Mode: api.ReadOnly})
			continue
		}
		text, err := textfile.Read(source)
		if err != nil {
			return err
		}
		if text, err = withoutTokens(filepath.Ext(source), text); err != nil { // the parser's error might quote one
			return fmt.Errorf("%s cannot be parsed, so its tokens cannot be left out; fix it", source)
		}
		if i := slices.IndexFunc(run.Files, func(f policy.Content) bool { return f.Target == target }); i >= 0 && filepath.Ext(target) == ".md" {
			text = slices.Concat(text, []byte("\n"), run.Files[i].Data) // the kit's notes on the sandbox
		}
		run.AddFile(policy.Content{Target: target, Data: text, ReadOnly: true})
	}
	return nil
}

func withoutTokens(extension string, text []byte) ([]byte, error) {
	var settings map[string]any // whatever the agent's format holds
	switch extension {
	case ".json", ".jsonc":
		text, err := hujson.Standardize(append(text, '\n'))
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(text, &settings); err != nil {
			return nil, err
		}
		return json.MarshalIndent(scrub(settings), "", "  ")
	case ".toml":
		if err := toml.Unmarshal(text, &settings); err != nil {
			return nil, err
		}
		if settings["sandbox_mode"] == "workspace-write" { // Codex's own sandbox cannot start inside ours
			delete(settings, "sandbox_mode")
		}
		return toml.Marshal(scrub(settings))
	}
	return text, nil
}

const tokenWord = `(?:key|token|secret|password|passwd|credential|authorization)s?`

var (
	tokenKey  = lazy.Regexp(`(?i)^(env|environment|oauth|set)$|headers$|authrefresh$|` + tokenWord + `(helper|export)?$`)
	tokenFlag = lazy.Regexp(`(?i)^-[\w-]*(` + tokenWord + `|header)$`)
	// The first group is what stays.
	tokenValue = lazy.Regexp(`(?i)([\w-]*` + tokenWord + `=|--[\w-]*` + tokenWord + ` +|bearer +)("[^"]*"|'[^']*'|[^&\s"']+)` +
		`|\b(sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AIza)[\w-]{16,}|[^/\s:]*:[^/\s@]+@`)
)

// scrub drops the settings whose names say that they hold tokens, and blanks what looks like one in the rest.
func scrub(value any) any {
	switch v := value.(type) {
	case string:
		return tokenValue().ReplaceAllString(v, "$1")
	case []any:
		for i := range v {
			if flag, _ := v[max(i-1, 0)].(string); i > 0 && tokenFlag().MatchString(flag) {
				v[i] = ""
			}
			v[i] = scrub(v[i])
		}
	case map[string]any:
		for key, inner := range v {
			switch inner.(type) {
			case bool, float64, int64:
			default:
				if v[key] = scrub(inner); tokenKey().MatchString(key) {
					delete(v, key)
				}
			}
		}
	}
	return value
}
