package tests

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/policy/config"
	"sbxd/internal/sys/install"
)

// manual returns the text of the README, the docs and the examples that end in one of the extensions, by path.
func manual(t *testing.T, extensions ...string) map[string]string {
	paths, err := filepath.Glob("../*.md")
	require.NoError(t, err)
	for _, dir := range []string{"../docs", "../examples"} {
		require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error { paths = append(paths, path); return err }))
	}
	pages := map[string]string{}
	for _, path := range paths {
		if slices.Contains(extensions, filepath.Ext(path)) && path != schemaFile {
			pages[path] = readFile(t, path)
		}
	}
	require.NotEmpty(t, pages)
	return pages
}

var (
	fencedCode = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	inlineCode = regexp.MustCompile("`([^`]+)`")
)

func prose(page string) string { return fencedCode.ReplaceAllString(page, "") }

func TestEveryPolicyInTheManualParses(t *testing.T) {
	validate := policySchema(t)
	for path, page := range manual(t, ".md") {
		for _, block := range fencedCode.FindAllStringSubmatch(page, -1) {
			if block[1] != "jsonc" {
				continue
			}
			paths := install.Paths{Config: t.TempDir()}
			require.NoError(t, os.WriteFile(config.Path(paths), []byte(block[2]), 0o600))
			if _, asSettings := config.Load(paths); asSettings != nil {
				assert.NoError(t, parsePolicy(block[2]), "%s; as the administrator's settings: %v", path, asSettings)
				assert.NoError(t, validate(block[2]), path)
			}
		}
	}
}

// help is what --help says of a command.
type help struct {
	flags    map[string]bool // whether each takes a value
	commands map[string]*help
}

var (
	helpFlag     = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \S)?`)
	helpCommands = regexp.MustCompile(`(?s)\nAvailable Commands:\n(.*?)\n\n`)
)

func readHelp(t *testing.T, words ...string) *help {
	out, err := exec.Command(plain, append(words, "--help")...).Output()
	require.NoError(t, err)
	h := &help{flags: map[string]bool{}, commands: map[string]*help{}}
	for _, m := range helpFlag.FindAllStringSubmatch(string(out), -1) {
		h.flags[m[1]], h.flags[m[2]] = m[3] != "", m[3] != ""
	}
	if m := helpCommands.FindStringSubmatch(string(out)); m != nil {
		for line := range strings.Lines(m[1]) {
			name := strings.Fields(line)[0]
			h.commands[name] = readHelp(t, append(slices.Clone(words), name)...)
		}
	}
	return h
}

func (h *help) anyHas(flag string) bool {
	_, has := h.flags[flag]
	for _, command := range h.commands {
		has = has || command.anyHas(flag)
	}
	return has
}

var (
	invocation = regexp.MustCompile(`(?m)(?:^|[|&;(:$]|sudo(?: -\S+)*|exec) *(?:build/)?sbxd +([^\n|&;()#` + "`" + `]*)`)
	shellWord  = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|[^\s\[\]])+`)
	flagWord   = regexp.MustCompile(`^(--[a-z][\w-]*|-[a-zA-Z]$)`)
	plainWord  = regexp.MustCompile(`^[a-z][a-z-]*$`)
)

// unknown returns the first word of a command line that the help does not have, or "".
func (h *help) unknown(line string) string {
	words := shellWord.FindAllString(line, -1)
	for i, operands := 0, false; i < len(words) && words[i] != "--"; i++ {
		word := words[i]
		if flag := flagWord.FindString(word); flag != "" {
			takesValue, known := h.flags[flag]
			if !known {
				return flag
			} else if takesValue && flag == word {
				i++
			}
		} else if len(h.commands) > 0 && !operands && plainWord.MatchString(word) {
			if h = h.commands[word]; h == nil {
				return word
			}
		} else {
			operands = true
		}
	}
	return ""
}

// othersFlags are those of other programs, which the manual names on their own.
var othersFlags = strings.Fields("--preserve-env --no-local --profile --privileged --dns --security-opt --sbxd-policy --sbxd-runtime --no-hooks " +
	"--cap-add --runtime")

func TestEveryCommandAndFlagInTheManualExists(t *testing.T) {
	t.Parallel()
	root := readHelp(t)
	require.Equal(t, []string{"", "--alow", "chek", "-f"}, []string{
		root.unknown("run -q --allow 'GET -x' --name=a -- ls --all"), root.unknown("run --alow a"), root.unknown("policy chek"), root.unknown("conns NAME [-f]"),
	})
	checked := 0
	for path, page := range manual(t, ".md", ".sh", ".yml", ".json") {
		code := []string{page}
		if filepath.Ext(path) == ".md" {
			code = nil
			for _, block := range fencedCode.FindAllStringSubmatch(page, -1) {
				if block[1] == "sh" || block[1] == "console" {
					code = append(code, block[2])
				}
			}
			for _, span := range inlineCode.FindAllStringSubmatch(prose(page), -1) {
				code = append(code, strings.ReplaceAll(span[1], "\n", " "))
				if flag := flagWord.FindString(span[1]); strings.HasPrefix(flag, "--") && !slices.Contains(othersFlags, flag) {
					assert.True(t, root.anyHas(flag), "%s: no command has %s", path, flag)
				}
			}
		}
		for _, m := range invocation.FindAllStringSubmatch(strings.ReplaceAll(strings.Join(code, "\n"), "\\\n", " "), -1) {
			assert.Empty(t, root.unknown(m[1]), "%s: sbxd %s", path, m[1])
			checked++
		}
	}
	require.Greater(t, checked, 20)
}

func TestEveryTestThatTheManualNamesExists(t *testing.T) {
	var sources strings.Builder
	for _, pattern := range []string{"../*/*_test.go", "../*/*/*_test.go", "../*/*/*/*_test.go", "../*/*/*/*/*_test.go"} {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, path := range paths {
			sources.WriteString(readFile(t, path))
		}
	}
	name := regexp.MustCompile(`\b(Test|Fuzz)[A-Z]\w+`)
	pages := manual(t, ".md")
	require.Regexp(t, name, pages["../docs/security.md"])
	for path, page := range pages {
		for _, test := range name.FindAllString(prose(page), -1) {
			assert.True(t, strings.Contains(sources.String(), "\nfunc "+test+"("), "%s: there is no %s", path, test)
		}
	}
}

func TestEveryRelativeLinkLeadsSomewhere(t *testing.T) {
	link, heading, notInAnchor := regexp.MustCompile(`(?:\]\(|src=")([^:)"\s]+)[)"]`), regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\pL\d _-]`)
	for path, page := range manual(t, ".md") {
		for _, m := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(prose(page), ""), -1) {
			file, anchor, _ := strings.Cut(m[1], "#")
			target := path
			if file != "" {
				target = filepath.Join(filepath.Dir(path), file)
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, path) || anchor == "" {
				continue
			}
			var anchors []string
			for _, h := range heading.FindAllStringSubmatch(prose(readFile(t, target)), -1) {
				anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
			}
			assert.Contains(t, anchors, anchor, "%s links to %s", path, m[1])
		}
	}
}

func TestEveryMessageAmongTheProblemsIsInTheSource(t *testing.T) {
	source := []string{readFile(t, "../deploy/chart/templates/admission.yaml")}
	for _, dir := range []string{"../client", "../cmd", "../internal", "../runtime"} {
		require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				source = append(source, readFile(t, path))
			}
			return err
		}))
	}
	all := strings.Join(source, "\n")
	messages := regexp.MustCompile("(?m)^\\| `([^`]+)` \\|").FindAllStringSubmatch(readFile(t, "../docs/problems.md"), -1)
	require.Greater(t, len(messages), 20)
	// A message is put together where it has a value, and where one error wraps another.
	joints := regexp.MustCompile(`…|[:;] |[()]`)
	for _, message := range messages {
		for _, words := range joints.Split(message[1], -1) {
			assert.True(t, strings.Contains(all, strings.TrimSpace(words)), "%q, of %q, is not in the source", words, message[1])
		}
	}
}
