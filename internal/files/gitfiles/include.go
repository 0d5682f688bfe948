package gitfiles

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/user"
)

// Environment says where a user's configuration is. Each field is empty if its variable is not set.
type Environment struct {
	Home       string
	ConfigHome string // XDG_CONFIG_HOME
	Global     string // GIT_CONFIG_GLOBAL
	System     string // GIT_CONFIG_SYSTEM
	SSHAgent   bool   // SSH_AUTH_SOCK is set inside the sandbox, too
}

// xdg returns the path of one of git's files in the user's configuration directory.
func (e Environment) xdg(name string) string {
	if e.ConfigHome == "" && e.Home == "" {
		return ""
	}
	return cmp.Or(e.ConfigHome, e.Home+"/.config") + "/git/" + name
}

// expand returns the file that a setting names, relative to dir. It is "" if there can be none.
func (e Environment) expand(dir, file string) string {
	first, rest, _ := strings.Cut(file, "/")
	switch {
	case file == "" || filepath.IsAbs(file):
		return file
	case first == "%(prefix)":
		dir, file = "/usr", rest
	case first == "~":
		dir, file = e.Home, rest
	case first[0] == '~':
		dir, file = homeOf(first[1:]), rest
	}
	if dir == "" {
		return ""
	}
	return dir + "/" + file
}

func homeOf(name string) string {
	named := func(u user.User) bool { return u.Name == name }
	users, _ := user.ParsePasswdFilter(strings.NewReader(ReadFile("/etc/passwd")), named)
	if len(users) == 0 {
		return ""
	}
	return users[0].Home
}

// configReader reads configuration files with those that they include.
type configReader struct {
	env        Environment
	repository Repository
	urls       []string // of remotes
	needsURLs  bool     // a condition asked for them
	files      int      // that were read
	all        settings
}

// readSettings returns the configuration that git has in a repository, which may be the zero one.
func readSettings(env Environment, r Repository) settings {
	first := configReader{env: env, repository: r}
	first.readAll()
	if !first.needsURLs {
		return first.all
	}
	second := configReader{env: env, repository: r}
	for _, s := range first.all {
		if s.section == "remote" && s.name == "url" {
			second.urls = append(second.urls, s.value)
		}
	}
	second.readAll()
	return second.all
}

func (c *configReader) readAll() {
	files := []string{cmp.Or(c.env.System, "/etc/gitconfig"), c.env.Global}
	if c.env.Global == "" {
		files = append(files, c.env.xdg("config"), c.env.expand("", "~/.gitconfig"))
	}
	for _, file := range files {
		c.read(file, fromUser, 0)
	}
	if c.repository.Dir == "" {
		return
	}
	start := len(c.all)
	c.read(c.repository.Common+"/config", fromRepository, 0)
	if c.all[start:].get("extensions.worktreeconfig").isTrue() {
		c.read(c.repository.Dir+"/config.worktree", fromRepository, 0)
	}
}

func (c *configReader) read(file string, from origin, depth int) {
	const deepest, mostFiles = 10, 100 // The first is git's limit.
	if file == "" || depth > deepest || c.files > mostFiles || len(c.all) > mostSettings {
		return
	}
	c.files++
	dir, included := filepath.Dir(file), from
	if from == fromRepository {
		included = fromInclude
	}
	for _, s := range parseConfig(ReadFile(file)) {
		s.origin = from
		c.all = append(c.all, s)
		if s.key() == "include.path" || s.section == "includeif" && s.name == "path" && c.holds(s.subsection, file) {
			c.read(c.env.expand(dir, s.value), included, depth+1)
		}
	}
}

// holds reports whether the condition of an includeIf section in file is true.
func (c *configReader) holds(condition, file string) bool {
	if len(condition) > longestPattern {
		return false
	}
	if glob, ok := strings.CutPrefix(condition, "hasconfig:remote.*.url:"); ok {
		c.needsURLs = true
		return slices.ContainsFunc(c.urls, func(url string) bool { return matchGlob(glob, url) })
	}
	if c.repository.Dir == "" {
		return false
	}
	kind, glob, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(glob, "/") {
		glob += "**"
	}
	switch kind {
	case "onbranch":
		branch, ok := strings.CutPrefix(ReadFile(c.repository.Dir+"/HEAD"), "ref: refs/heads/")
		return ok && matchGlob(glob, strings.TrimSpace(branch))
	case "gitdir":
		return matchGlob(c.gitDirGlob(glob, file), c.repository.Dir)
	case "gitdir/i":
		return matchGlob(foldGlob(c.gitDirGlob(glob, file)), foldCase(c.repository.Dir))
	}
	return false
}

// gitDirGlob makes the pattern of a gitdir condition absolute.
func (c *configReader) gitDirGlob(glob, file string) string {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace
	switch {
	case strings.HasPrefix(glob, "./"):
		return literal(filepath.Dir(resolve("/", file))) + glob[1:]
	case strings.HasPrefix(glob, "~/") && c.env.Home != "":
		return literal(resolve("/", c.env.Home)) + glob[1:]
	}
	return c.env.expand("**", glob)
}

// Includes returns the settings that have git read these files.
func Includes(paths []string) string {
	var text strings.Builder
	for _, path := range paths {
		text.WriteString(setting{section: "include", name: "path", value: path}.String())
	}
	return text.String()
}
