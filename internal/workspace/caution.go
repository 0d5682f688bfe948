package workspace

import (
	"path"
	"regexp"
	"slices"
	"sync"

	"sbxd/internal/api"
	"sbxd/internal/gitfiles"
)

// runByTheHost lists files that tools on the host run or obey without being asked to.
var runByTheHost = []struct{ what, patterns string }{
	{"a git hook or setting", "**/.husky/**\n**/.githooks/**\n**/githooks/**\n.pre-commit-config.y*ml\n*lefthook*.y*ml\n.gitattributes\n.gitmodules"},
	{"CI", "**/.github/workflows/**\n**/.github/actions/**\n.gitlab-ci.yml\nazure-pipelines*.y*ml\nJenkinsfile\n.travis.yml\n" +
		"bitbucket-pipelines.yml\n**/.circleci/**\n**/.buildkite/**\n**/.ci/**"},
	{"run by the shell", ".envrc\n.mise.toml\nmise.toml\n.autoenv*"},
	{"run by an editor", "**/.vscode/**\n*.code-workspace\n**/.idea/**\n**/.devcontainer/**\n**/.zed/**\n.dir-locals.el\n.nvim.lua\n.exrc"},
	{"an agent's settings or hooks", "**/.claude/**\n**/.codex/**\n**/.gemini/**\n**/.cursor/**\n**/.opencode/**\nopencode.json*\n.mcp.json"},
	{"run by a package manager", ".npmrc\n.yarnrc.yml\n.pnpmfile.cjs\n**/.cargo/config*"},
	{isPolicy, "*sbxd*.json*\n**/.sbxd/**"},
}

const isPolicy = "an sbxd policy"

var policyKey = regexp.MustCompile(`"(allow|allowFrom|deny|kits)"\s*:\s*\[|"inject"\s*:\s*\[\s*\{`)

// caution says why a change deserves a look before it is applied, or returns "".
func (w *Workspace) caution(c change) string {
	for i, rules := range cautionRules() {
		if rules.Matches(c.path, false) {
			return runByTheHost[i].what
		}
	}
	if ext := path.Ext(c.path); slices.Contains(w.Policies, api.Bytes(c.path)) ||
		(ext == ".json" || ext == ".jsonc") && policyKey.MatchString(c.before.text()+c.after.text()) {
		return isPolicy
	}
	return ""
}

var cautionRules = sync.OnceValue(func() (all []*gitfiles.Ignore) {
	for _, kind := range runByTheHost {
		all = append(all, gitfiles.Patterns(kind.patterns))
	}
	return all
})
