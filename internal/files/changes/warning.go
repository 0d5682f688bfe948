package changes

import (
	"path"
	"slices"
	"strings"
	"sync"

	"sbxd/internal/api"
	"sbxd/internal/files/gitfiles"
	"sbxd/internal/sys/lazy"
)

// runByTheHost lists files that tools on the host run or obey without being asked to: by a part of their path, and by
// patterns for their name. A pattern for the whole path would cost more for each directory above a file.
var runByTheHost = []struct{ what, parts, names string }{
	{
		"a git hook or setting", "/.husky/ /.githooks/ /githooks/",
		".pre-commit-config.y*ml *lefthook*.y*ml .gitattributes .gitmodules",
	},
	{
		"CI", "/.github/workflows/ /.github/actions/ /.circleci/ /.buildkite/ /.ci/",
		".gitlab-ci.yml azure-pipelines*.y*ml Jenkinsfile .travis.yml bitbucket-pipelines.yml",
	},
	{"run by the shell", "", ".envrc .mise.toml mise.toml .autoenv*"},
	{"run by an editor", "/.vscode/ /.idea/ /.devcontainer/ /.zed/", "*.code-workspace .dir-locals.el .nvim.lua .exrc"},
	{"an agent's settings or hooks", "/.claude/ /.codex/ /.gemini/ /.cursor/ /.opencode/", "opencode.json* .mcp.json"},
	{"run by a package manager", "/.cargo/config", ".npmrc .yarnrc.yml .pnpmfile.cjs"},
	{isPolicy, "/.sbxd/", "*sbxd*.json*"},
}

const isPolicy = "an sbxd policy"

var policyKey = lazy.Regexp(`"(allow|allowFrom|deny|kits)"\s*:\s*\[|"inject"\s*:\s*\[\s*\{`)

// warning says why a change deserves a look before it is applied, or returns "".
func warning(c change, policies []api.Bytes) string {
	rooted := "/" + c.path
	// Slashes are frequent in a path, so the search without the first one is much faster.
	isPart := func(part string) bool { return strings.Contains(rooted, part[1:]) && strings.Contains(rooted, part) }
	for i, rule := range warningRules() {
		if rule.names.Matches(nameOf(c.path), false) || slices.ContainsFunc(rule.parts, isPart) {
			return runByTheHost[i].what
		}
	}
	isJSON := path.Ext(c.path) == ".json" || path.Ext(c.path) == ".jsonc"
	if slices.Contains(policies, api.Bytes(c.path)) || isJSON && (hasPolicyKey(c.before) || hasPolicyKey(c.after)) {
		return isPolicy
	}
	return ""
}

func hasPolicyKey(n *node) bool {
	const largest = 64 << 20
	text, _ := n.text(largest) // what cannot be read is no policy
	return policyKey().MatchString(text)
}

type warningRule struct {
	parts []string
	names *gitfiles.Ignore
}

var warningRules = sync.OnceValue(func() (all []warningRule) {
	for _, kind := range runByTheHost {
		all = append(all, warningRule{strings.Fields(kind.parts), gitfiles.Patterns(strings.Fields(kind.names)...)})
	}
	return all
})
