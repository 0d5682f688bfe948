package changes

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/config"
	"golang.org/x/sys/unix"

	"sbxd/internal/sys/lazy"
)

// understood matches the paths in a git directory that hold no work, or whose work the inventory finds by other means.
// The list follows gitrepository-layout(5). Whatever else changes there keeps the workspace.
var understood = lazy.Regexp(`^(` + strings.Join([]string{
	// History, the index, and other git directories.
	`HEAD|refs|logs|packed-refs|shallow|index|sharedindex\.\w+|modules|worktrees|commondir|gitdir|locked`,
	`objects/([0-9a-f]{2}|pack|tmp_\w+|info/(packs|commit-graphs?))`,
	`lfs/(objects|tmp|cache|incomplete|logs)`,
	// What commands leave behind.
	`(ORIG|FETCH|REBASE)_HEAD|AUTO_MERGE|(COMMIT|TAG|NOTES)_EDITMSG|(MERGE|SQUASH)_MSG|MERGE_(MODE|RR)|EDIT_DESCRIPTION`,
	`BISECT_\w+|gc\.(log|pid)|info/refs|rr-cache|hooks/[\w-]+\.sample|[\w./-]+\.lock`,
}, "|") + `)$`)

// operations names the command that is in progress while a path exists in a git directory.
var operations = map[string]string{
	"rebase-merge": "a rebase", "rebase-apply": "a rebase or `git am`", "MERGE_HEAD": "a merge", "BISECT_LOG": "a bisect",
	"CHERRY_PICK_HEAD": "a cherry-pick", "REVERT_HEAD": "a revert", "sequencer": "a series of cherry-picks or reverts",
}

// templates matches the files that `git init` and `git lfs install` write, by path.
var templates = map[string]func() *regexp.Regexp{
	"description":         lazy.Regexp(`^Unnamed repository;.*\n$`),
	"info/exclude":        lazy.Regexp(`^(#.*\n)*$`),
	"hooks/pre-push":      lfsHook,
	"hooks/post-checkout": lfsHook,
	"hooks/post-commit":   lfsHook,
	"hooks/post-merge":    lfsHook,
}

var lfsHook = lazy.Regexp(`^#!/bin/sh\ncommand -v git-lfs .*exit 2; }\ngit lfs [\w-]+ "\$@"\n$`)

// routineSetting matches the settings that everyday commands write, and that nobody would miss.
var routineSetting = lazy.Regexp(`^(` + strings.Join([]string{
	`user\.(name|email)|safe\.directory|branch\..*\.(remote|merge|rebase)|submodule\.(.*\.)?(url|active)`,
	`core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|worktree)`,
	`extensions\.(objectformat|relativeworktrees)|filter\.lfs\..*|lfs\.(repositoryformatversion|.*\.(access|locksverify))`,
}, "|") + `)$`)

// gitFile is something in a git directory that nothing but a copy takes out.
type gitFile struct {
	name      string // in the git directory
	reason    string
	operation bool
}

// unknownGitFiles returns what has changed at or below a path of a git directory, and is not understood.
func unknownGitFiles(gitDir location, dir string) (found []gitFile) {
	written := gitDir.below(dir).written()
	for _, entry := range slices.Sorted(maps.Keys(written)) {
		name, now := path.Join(dir, entry), written[entry]
		switch {
		case operations[name] != "":
			if now.isDir() || now.isFile() {
				found = append(found, gitFile{name, operations[name] + " is in progress", true})
			}
		case understood().MatchString(name):
		case now.isDir() && len(name) < unix.PathMax:
			found = append(found, unknownGitFiles(gitDir, name)...)
		default:
			if reason := describeGitFile(name, gitDir.fileAtStart(name), now); reason != "" {
				found = append(found, gitFile{name: name, reason: reason})
			}
		}
	}
	return found
}

// describeGitFile says how a file has changed, or returns "" if nothing would be lost with it.
func describeGitFile(name string, before, now *node) string {
	if same, err := sameFile(before, now); same && err == nil {
		return ""
	}
	if template := templates[name]; template != nil && now.isRegular() {
		if text, ok := now.text(maxConfig); ok && template().MatchString(text) {
			return ""
		}
	}
	switch {
	case !now.isFile() && !now.isDir() && before == nil: // a socket or a pipe
		return ""
	case !now.isFile() && !now.isDir():
		return "a file of git's was removed"
	case (name == "config" || name == "config.worktree") && now.isRegular():
		return describeSettings(before, now)
	case strings.HasPrefix(name, "hooks/"):
		return "a git hook is new or has changed"
	case strings.HasPrefix(name, "reftable/"):
		return "refs have changed in a reftable, which sbxd cannot read"
	}
	return "a file that sbxd does not know is new or has changed in a git directory"
}

func describeSettings(before, now *node) string {
	old, _ := readConfig(before)
	current, ok := readConfig(now)
	if !ok {
		return "git's configuration has changed, and cannot be read"
	}
	was, is := flattenSettings(old), flattenSettings(current)
	all := maps.Clone(was)
	maps.Copy(all, is)
	var changed []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		cloned := before == nil && strings.HasPrefix(key, "remote.")
		if !slices.Equal(was[key], is[key]) && !routineSetting().MatchString(key) && !cloned {
			changed = append(changed, key)
		}
	}
	if changed == nil {
		return ""
	}
	return "git's configuration has changed: " + listFew(changed)
}

// flattenSettings returns the values of each key, such as "remote.origin.url".
func flattenSettings(c *config.Config) map[string][]string {
	values := map[string][]string{}
	add := func(prefix string, options config.Options) {
		for _, option := range options {
			key := prefix + "." + strings.ToLower(option.Key)
			values[key] = append(values[key], option.Value)
		}
	}
	for _, section := range c.Sections {
		name := strings.ToLower(section.Name)
		add(name, section.Options)
		for _, subsection := range section.Subsections {
			add(name+"."+subsection.Name, subsection.Options)
		}
	}
	return values
}

// listFew joins the first few names, and counts the rest.
func listFew(names []string) string {
	const few = 3
	var shown []string
	for _, name := range names[:min(few, len(names))] {
		shown = append(shown, fmt.Sprintf("%.80s", name))
	}
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), len(names)-few)
	}
	return strings.Join(shown, ", ")
}
