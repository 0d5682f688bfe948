package gitfiles

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sbxd/internal/sys/lazy"
)

// Config is git's configuration, as it applies to a user in one repository.
type Config struct {
	env        Environment
	repository Repository
	all        settings
}

// ReadConfig reads the system's, the user's and the repository's configuration. The repository may be the zero one.
func ReadConfig(env Environment, r Repository) Config { return Config{env, r, readSettings(env, r)} }

// IgnoreCase reports whether ignore rules and attributes match without regard to case.
func (c Config) IgnoreCase() bool { return c.all.get("core.ignorecase").isTrue() }

// NamedFile is a file that the configuration names.
type NamedFile struct {
	Key  string // of the setting
	Path string
	Text string

	// Local is set if the repository's configuration names it. An earlier sandbox may have written that, to get any of
	// the user's files, so the text must not go inside.
	Local bool
}

// ExcludesFile returns the ignore file that applies to every repository.
func (c Config) ExcludesFile() NamedFile { return c.namedFile("core.excludesFile", "ignore") }

// AttributesFile returns the attribute file that applies to every repository.
func (c Config) AttributesFile() NamedFile { return c.namedFile("core.attributesFile", "attributes") }

func (c Config) namedFile(key, standardName string) NamedFile {
	file := NamedFile{Key: key, Path: c.env.xdg(standardName)}
	if s, ok := c.all.lookup(strings.ToLower(key)); ok {
		file.Path, file.Local = c.env.expand(c.repository.Root, s.value), s.origin != fromUser
	}
	file.Text = ReadFile(file.Path)
	return file
}

// SystemAttributes returns the text of the attribute file that applies to every user.
func SystemAttributes() string { return ReadFile("/etc/gitattributes") }

// AttributeSources returns what decides attributes from outside the working tree.
func (c Config) AttributeSources() AttributeSources {
	s := AttributeSources{
		Global:     JoinFiles(SystemAttributes(), c.AttributesFile().Text),
		CRLF:       strings.EqualFold(c.all.get("core.eol").value, "crlf"),
		IgnoreCase: c.IgnoreCase(),

		StrictWhitespace: !slices.Contains([]string{"", "warn", "nowarn"}, c.all.get("apply.whitespace").value),
		NoFileMode:       c.isOff("core.filemode"),
		NoSymlinks:       c.isOff("core.symlinks"),
	}
	if c.repository.Common != "" {
		s.Info = ReadFile(c.repository.Common + "/info/attributes")
	}
	switch autoCRLF := c.all.get("core.autocrlf"); {
	case strings.EqualFold(autoCRLF.value, "input"):
		s.AutoCRLF = "input"
	case autoCRLF.isTrue():
		s.AutoCRLF = "true"
	}
	return s
}

// isOff reads a setting that is on by default.
func (c Config) isOff(key string) bool {
	s, ok := c.all.lookup(key)
	return ok && !s.isTrue()
}

// JoinFiles returns one ignore or attribute file in which the rules of the second override those of the first.
func JoinFiles(first, second string) string {
	if first == "" {
		return second
	}
	return first + "\n" + withoutBOM(second)
}

// signingKeys are the settings with which git fails if it has no key to sign with.
var signingKeys = []string{"commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign"}

// Signing returns the settings that have git sign in the repository or in one of its submodules. Those in local come
// from a repository's own configuration, which git reads inside a sandbox too.
func (c Config) Signing() (all, local []string) {
	lists := []settings{c.all}
	for _, dir := range c.repository.submoduleDirs() {
		lists = append(lists, parseConfig(ReadFile(dir+"/config")))
	}
	for _, key := range signingKeys {
		var signs, isLocal bool
		for i, list := range lists {
			if s := list.get(key); s.isTrue() {
				signs, isLocal = true, isLocal || i > 0 || s.origin != fromUser
			}
		}
		if signs {
			all = append(all, key)
		}
		if isLocal {
			local = append(local, key)
		}
	}
	return all, local
}

// carried lists the settings that decide what git stores and ignores. A star stands for any subsection.
var carried = strings.Fields(`
	user.name user.email author.name author.email committer.name committer.email
	core.autocrlf core.eol core.safecrlf core.checkroundtripencoding core.ignorecase core.precomposeunicode
	core.filemode core.symlinks core.protecthfs core.protectntfs core.whitespace core.commentchar core.commentstring
	init.defaultbranch init.defaultobjectformat i18n.commitencoding commit.cleanup add.ignoreerrors
	apply.whitespace apply.ignorewhitespace am.keepcr
	merge.renormalize merge.ff merge.conflictstyle merge.default merge.*.driver merge.*.recursive
	pull.rebase pull.ff rebase.autosquash rebase.autostash rebase.updaterefs submodule.recurse
	filter.*.clean filter.*.smudge filter.*.process filter.*.required
	lfs.storage lfs.fetchinclude lfs.fetchexclude lfs.skipdownloaderrors lfs.setlockablereadonly
	lfs.*.clean lfs.*.smudge lfs.*.priority`)

func (s setting) isCarried() bool {
	const longest = 4096
	if len(s.subsection)+len(s.value) > longest || s.origin == fromRepository { // git reads that one itself
		return false
	}
	if s.subsection != "" {
		s.subsection = "*"
	}
	return slices.Contains(carried, s.key())
}

func (s setting) isCommand() bool {
	return s.subsection != "" && slices.Contains([]string{"clean", "smudge", "process", "driver"}, s.name)
}

// keyInCommand matches the usual ways to give a program a key on its command line.
var keyInCommand = lazy.Regexp(
	`(?i)(pass(word|wd|phrase|in)?|secret|token|key)["']?[=:]|\s--?[\w-]*(pass(word|wd|phrase|in)?|secret|token|key)\s|` +
		`\s-k\s|authorization:|://[^/\s]+@`)

func (s setting) mayHoldKey() bool { return s.isCommand() && keyInCommand().MatchString(s.value) }

// Inside returns the configuration for a sandbox, in which the user's ignore and attribute files are at the given
// paths. A path is "" if there is no such file.
func (c Config) Inside(excludesFile, attributesFile string) string {
	const most = 1 << 20
	var text strings.Builder
	text.WriteString("[user]\n\tname = sbxd\n\temail = sbxd@localhost\n[safe]\n\tdirectory = *\n")
	// The repository's other worktrees are not inside, so git would take them for deleted.
	text.WriteString("[gc]\n\tworktreePruneExpire = never\n")
	for _, s := range []setting{{name: "excludesFile", value: excludesFile}, {name: "attributesFile", value: attributesFile}} {
		if s.section = "core"; s.value != "" {
			text.WriteString(s.String())
		}
	}
	for _, s := range c.all {
		switch {
		case !s.isCarried() || text.Len() > most, s.section == "user" && s.value == "":
		case !s.mayHoldKey():
			text.WriteString(s.String())
		case s.section == "filter": // Otherwise git would store what the filter was to encrypt.
			text.WriteString(setting{section: "filter", subsection: s.subsection, name: "required", value: "true"}.String())
		}
	}
	return text.String()
}

// Filter is a filter that a repository uses.
type Filter struct {
	Name     string
	Program  string // a name or an absolute path, or "" if that takes a shell to find out
	Withheld bool   // its command may hold a key, so a sandbox does not get it
}

var plainProgram = lazy.Regexp(`^\s*["']?(/[\w./+-]+|\w[\w.+-]*)["']?(\s|$)`)

// Filters returns the configured filters that the repository's attributes name. The tracked paths are the index's.
func (c Config) Filters(tracked map[string]bool) (filters []Filter) {
	const mostFiles, mostFilters, mostText = 1000, 16, 1 << 20
	if c.repository.Root == "" || !slices.ContainsFunc(c.all, func(s setting) bool { return s.section == "filter" }) {
		return nil
	}
	files := []string{".gitattributes"}
	for file := range tracked {
		if strings.HasSuffix(file, "/.gitattributes") && len(files) < mostFiles {
			files = append(files, file)
		}
	}
	attributes, size := NewAttributes(c.AttributeSources()), 0
	for _, file := range files {
		text := ReadFile(filepath.Join(c.repository.Root, file))
		if size += len(text); size > mostText {
			break
		}
		dir, _ := path.Split(file)
		attributes = attributes.Push(strings.TrimSuffix(dir, "/"), text)
	}
	names := attributes.Filters()
	for _, name := range names[:min(len(names), mostFilters)] {
		filter := Filter{Name: name}
		for _, command := range []string{"smudge", "clean", "process"} { // git prefers the last
			s := c.all.get("filter." + name + "." + command)
			filter.Withheld = filter.Withheld || s.isCarried() && s.mayHoldKey()
			if match := plainProgram().FindStringSubmatch(s.value); match != nil && len(match[1]) < longestPattern {
				filter.Program = match[1]
			}
		}
		if filter.Withheld || filter.Program != "" {
			filters = append(filters, filter)
		}
	}
	return filters
}

var (
	urlUserInfo = lazy.Regexp(`(?i)(https?://)[^/@\s"]+@`)
	keyNames    = []string{"extraheader", "password", "helper", "token", "smtppass"}
	keyLine     = lazy.Regexp(`(?im)^[ \t]*(` + strings.Join(keyNames, "|") + `)[ \t]*=.*\n?`)
)

// WithoutKeys returns a repository's configuration without the credentials that tools tend to leave in it.
func WithoutKeys(config string) string {
	var text strings.Builder
	done := 0
	for _, s := range parseConfig(config) { // A setting may follow a header on its line, or go on over several.
		if slices.Contains(keyNames, s.name) {
			text.WriteString(strings.TrimRight(config[done:s.start], " \t"))
			done = s.end
		}
	}
	text.WriteString(config[done:]) // What follows a syntax error is left to the patterns.
	return keyLine().ReplaceAllString(urlUserInfo().ReplaceAllString(text.String(), "$1"), "")
}
