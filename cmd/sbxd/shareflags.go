package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"sbxd/internal/agent"
	"sbxd/internal/api"
	"sbxd/internal/caller"
	"sbxd/internal/gitfiles"
	"sbxd/internal/outfile"
	"sbxd/internal/policy"
)

// shareFlags are the flags of `run` that say which of the caller's files a sandbox gets.
type shareFlags struct {
	workspace             string
	hide, mounts, volumes []string
	agentSettings         bool
}

func (f *shareFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.workspace, "workspace", "", "`HOW` the project is shared: cow, rw, ro or none (default: cow; in / or a home directory, none)")
	flags.StringArrayVar(&f.hide, "hide", nil, "keep files that match a `GLOB`, written as in .gitignore, out of the sandbox")
	flags.StringArrayVar(&f.mounts, "mount", nil, "share a file or directory, `SRC[:DST][:ro|rw|cow]` (default: ro, at the same path)")
	flags.StringArrayVar(&f.volumes, "volume", nil, "keep a directory between runs, `NAME:DST`")
	flags.BoolVar(&f.agentSettings, "agent-settings", false, "bring in your settings and hooks for the kit's agent, read-only and without tokens")
}

func (f *shareFlags) addShares(who caller.Caller, loaded *policy.Loader, run *api.Run) error {
	switch mode := api.WorkspaceMode(f.workspace); {
	case loaded.Project != "":
		run.Workspace = cmp.Or(mode, api.CopyOnWrite)
	case mode != "" && mode != api.NoWorkspace:
		return errors.New("this is / or a home directory, which holds more than a project; to share it all the same, name it with --dir")
	default:
		run.Workspace = api.NoWorkspace
	}
	for _, glob := range f.hide {
		if inside, ok := strings.CutPrefix(glob, loaded.Project+"/"); ok {
			glob = "/" + inside
		} else if strings.HasPrefix(glob, "./") {
			glob = glob[1:]
		}
		if err := gitfiles.CheckPattern(glob); err != nil {
			return fmt.Errorf("--hide %.80q: %w", glob, err)
		}
		run.Hide = append(run.Hide, glob)
	}
	if f.agentSettings {
		if len(loaded.AgentSettings) == 0 {
			return errors.New("--agent-settings needs an agent's kit, such as --kit claude")
		}
		if err := who.Do(func() error { return agent.AddSettings(run, who.Home, loaded.AgentSettings) }); err != nil {
			return fmt.Errorf("--agent-settings: %w", err)
		}
	}
	for _, text := range f.volumes {
		name, target, ok := strings.Cut(text, ":")
		if !ok {
			return fmt.Errorf("--volume takes NAME:DST, as in cache:~/.cache, not %q", text)
		}
		run.AddVolume(policy.Volume{Name: name, Target: place(target, loaded.Project)})
	}
	return forEach(f.mounts, func(text string) error {
		m, err := parseMount(who, text, loaded.Project)
		run.Mounts = append(run.Mounts, m)
		return err
	})
}

// place takes a relative path in the sandbox to be in the project.
func place(target, project string) string {
	if project == "" || target == "" || filepath.IsAbs(target) || strings.HasPrefix(target, "~") {
		return target
	}
	return filepath.Join(project, target)
}

func parseMount(who caller.Caller, text, project string) (api.Mount, error) {
	parts, mode := strings.Split(text, ":"), api.ReadOnly
	if last := api.WorkspaceMode(parts[len(parts)-1]); len(parts) > 1 && slices.Contains([]api.WorkspaceMode{api.ReadOnly, api.ReadWrite, api.CopyOnWrite}, last) {
		parts, mode = parts[:len(parts)-1], last
	}
	if len(parts) > 2 || slices.Contains(parts, "") {
		return api.Mount{}, fmt.Errorf("--mount takes SRC[:DST][:ro|rw|cow], not %q", text)
	}
	source, err := filepath.Abs(who.Expand(parts[0]))
	target := source
	if len(parts) == 2 {
		target = place(parts[1], project)
	}
	return api.Mount{Source: api.Bytes(source), Target: api.Bytes(target), Mode: mode}, cmp.Or(err, outfile.CheckPath(project, source))
}

// adviseOnMissing says how to get a command that the caller has in their home, which no sandbox sees.
func adviseOnMissing(who caller.Caller, args []string) (advice string) {
	if len(args) == 0 || !filepath.IsAbs(who.Home) {
		return ""
	}
	name := filepath.Base(args[0])
	kit := cmp.Or(map[string]string{"npm": "node", "npx": "node", "cargo": "rust", "rustc": "rust", "mvn": "java", "gh": "github", "pip": "python"}[name], name)
	if kit != "shell" && slices.Contains(policy.BuiltInKits(), kit) {
		advice = "--kit " + kit + " installs it"
	}
	candidates := []string{args[0]}
	if !strings.Contains(args[0], "/") {
		// sudo has replaced PATH, so the usual places are tried too.
		versions, _ := filepath.Glob(who.Home + "/.nvm/versions/node/*/bin")
		for _, dir := range slices.Concat(filepath.SplitList(os.Getenv("PATH")), versions, strings.Fields("~/.local/bin ~/bin ~/.cargo/bin ~/go/bin ~/.npm-global/bin ~/.bun/bin")) {
			candidates = append(candidates, filepath.Join(who.Expand(dir), name))
		}
	}
	for _, path := range candidates {
		if resolved, err := filepath.EvalSymlinks(path); err == nil && strings.HasPrefix(path, who.Home+"/") {
			advice = strings.TrimSuffix(fmt.Sprintf("yours is in your home, which is not shared: add --mount %s and run %s, or %s", filepath.Dir(resolved), resolved, advice), ", or ")
			break
		}
	}
	return advice
}
