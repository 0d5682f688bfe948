package snapshot

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/files/gitfiles"
)

// survey reads the user's git settings and the project's repository. It remembers what listing the project needs.
func (r *reader) survey(env gitfiles.Environment, project string) Survey {
	var repository gitfiles.Repository
	var found bool
	if project != "" {
		repository, found = gitfiles.Find(project)
	}
	config := gitfiles.ReadConfig(env, repository)
	excludes := config.ExcludesFile()
	*r = reader{global: userText(excludes), ignore: gitfiles.NewIgnore(config.IgnoreCase())}
	s := Survey{Ignores: []IgnoreFile{{Text: r.global}}, Attributes: config.AttributeSources()}
	s.addGitFiles(config)
	if found {
		r.own, r.prefix, r.tracked = repository, relative(repository.Root, project), repository.Tracked("")
		s.Prefix, s.Partial = r.prefix, r.tracked[r.prefix]
		s.SHA256, s.Packs = repository.SHA256(), packsOf(repository)
		// A repository that knows nothing of this directory may ignore all of it, as one for a home directory does.
		if s.Prefix == "" || s.Partial {
			own := gitfiles.ReadFile(repository.Common + "/info/exclude")
			if excludes.Local {
				own = gitfiles.JoinFiles(excludes.Text, own)
			}
			s.Ignores = slices.Concat(s.Ignores, []IgnoreFile{{Text: own}}, filesAbove(repository, s.Prefix, ".gitignore"))
		}
		s.AttributeFiles = filesAbove(repository, s.Prefix, ".gitattributes")
	}
	if found && repository.Root == project {
		s.addRepository(repository, config)
		s.Filters = config.Filters(r.tracked)
	} else if project != "" {
		if doubtful, _ := gitfiles.Open(project); doubtful.Common != "" && relative(project, doubtful.Common) == "" {
			s.Unshared = []NamedPath{{".git", doubtful.Common}}
		}
	}
	s.SignsWithSSH = config.SignsWithSSH()
	if env.SSHAgent {
		s.addSSH(config, env.Home)
	}
	s.limitRules()
	for _, file := range s.Ignores {
		r.ignore = r.ignore.Push(file.Dir, file.Text)
	}
	return s
}

// userText returns what a sandbox may see of a file that the configuration names.
func userText(file gitfiles.NamedFile) string {
	if file.Local {
		return ""
	}
	return file.Text
}

func (s *Survey) addGitFiles(config gitfiles.Config) {
	s.GitFiles = map[string]string{}
	add := func(path, text string) string {
		if text == "" || len(text) > maxRecorded { // limitRules reports that
			return ""
		}
		s.GitFiles[path] = text
		return path
	}
	attributes := gitfiles.JoinFiles(gitfiles.SystemAttributes(), userText(config.AttributesFile()))
	s.GitFiles[GitConfigFile] = config.Inside(add(gitIgnoreFile, userText(config.ExcludesFile())), add(gitAttributesFile, attributes))
}

// addRepository describes what git needs from outside the project, which is the top of the repository's working tree.
func (s *Survey) addRepository(r gitfiles.Repository, config gitfiles.Config) {
	if relative(r.Root, r.Common) == "" {
		s.Common, s.GitDir = r.Common, relative(r.Common, r.Dir)
		// A bare repository may have its worktrees in its own directory.
		s.Worktrees = slices.DeleteFunc(r.OtherWorktrees(), func(root string) bool {
			return relative(r.Common, root) == "" || relative(root, r.Root) != ""
		})
	}
	s.Stores = config.Stores()
	s.Signing, s.LocalSigning = config.Signing()
	isOutside := func(path string) bool { return relative(r.Root, path+"/.") == "" && relative(r.Common, path) == "" }
	if worktree := r.Worktree(); worktree != "" && len(worktree) < unix.PathMax && isOutside(worktree) {
		s.Unshared = append(s.Unshared, NamedPath{"core.worktree", worktree})
	}
	for _, file := range []gitfiles.NamedFile{config.ExcludesFile(), config.AttributesFile()} {
		if path := filepath.Clean(file.Path); file.Local && file.Text != "" && isOutside(path) {
			s.Unshared = append(s.Unshared, NamedPath{file.Key, path})
		}
	}
}

// limitRules empties the ignore and attribute files that a record has no room for.
func (s *Survey) limitRules() {
	left := maxRecorded
	for _, text := range s.rules() {
		if len(*text) > left {
			*text, s.Skipped = "", true
		}
		left -= len(*text)
	}
}

// rules returns the texts of the ignore and attribute files.
func (s *Survey) rules() (texts []*string) {
	for _, files := range [][]IgnoreFile{s.Ignores, s.AttributeFiles} {
		for i := range files {
			texts = append(texts, &files[i].Text)
		}
	}
	return append(texts, &s.Attributes.Global, &s.Attributes.Info)
}

// relative returns the path of file in dir, or "" if it is not below dir.
func relative(dir, file string) string {
	if rest, ok := strings.CutPrefix(file, strings.TrimSuffix(dir, "/")+"/"); ok {
		return rest
	}
	return ""
}

// filesAbove returns the files of one name that apply to the repository's directory prefix from above.
func filesAbove(r gitfiles.Repository, prefix, fileName string) (files []IgnoreFile) {
	dir := ""
	for name := range strings.SplitSeq(prefix, "/") {
		if name != "" {
			files = append(files, IgnoreFile{dir, gitfiles.ReadFile(filepath.Join(r.Root, dir, fileName))})
			dir = path.Join(dir, name)
		}
	}
	return files
}

func packsOf(r gitfiles.Repository) (names []string) {
	packs, _ := os.ReadDir(r.Common + "/objects/pack") // there may be none
	left := maxRecorded
	for _, pack := range packs {
		if left -= len(pack.Name()) + 1; left < 0 {
			break
		}
		names = append(names, pack.Name())
	}
	return names
}
