package changes

import (
	"path"
	"sync"

	"sbxd/internal/api"
	"sbxd/internal/sys/subpath"
)

// addScope is what `git add -A` goes by in one directory of the project.
type addScope struct {
	dir    location
	path   string // in its working tree
	ignore ignoring
	index  func() staging
}

// addScopes finds the scopes of the project's directories.
type addScopes struct {
	*sandboxFiles
	checkouts map[string]*checkout // by the paths of their working trees
	known     map[string]*addScope
}

// notAdded returns those of the project's files that `git add -A` passes over, so that no branch has them.
func (s *sandboxFiles) notAdded(files []string, checkouts []*checkout) (passed []string) {
	if len(checkouts) == 0 || checkouts[0].kind != projectCheckout {
		return nil
	}
	scopes := &addScopes{s, map[string]*checkout{}, map[string]*addScope{}}
	for _, c := range checkouts {
		scopes.checkouts[c.tree.path] = c
	}
	for _, file := range files {
		scope, name := scopes.of(subpath.Parent(file)), path.Base(file)
		inTree := join(scope.path, name)
		if !scope.ignore.of(inTree, false).all && !api.IsOutput(name) {
			continue
		}
		if _, tracked := scope.index().entries[inTree]; !tracked {
			passed = append(passed, file)
		}
	}
	return passed
}

func (s *addScopes) of(dir string) *addScope {
	if scope := s.known[dir]; scope != nil {
		return scope
	}
	scope := &addScope{dir: s.project}
	if dir != "" {
		outer, name := s.of(subpath.Parent(dir)), path.Base(dir)
		scope = &addScope{dir: outer.dir.below(name), path: join(outer.path, name), index: outer.index}
		scope.ignore = outer.ignore.of(scope.path, true)
	}
	c := s.checkouts[scope.dir.path]
	if gitDir := scope.dir.below(".git"); c == nil && !scope.ignore.all && gitDir.file("HEAD").isFile() {
		c = &checkout{kind: nestedCheckout, dir: gitDir, common: gitDir, tree: scope.dir}
	}
	if c != nil {
		scope.path, scope.ignore = "", ignoring{rules: s.outerIgnore(c)}
		scope.index = sync.OnceValue(func() staging { return c.now().readStaging(c.usesSHA256()) })
	}
	if !scope.ignore.all {
		text, _ := scope.dir.file(".gitignore").text(maxRules - scope.ignore.size) // the git stream does without it too
		scope.ignore.rules, scope.ignore.size = scope.ignore.rules.Push(scope.path, text), scope.ignore.size+int64(len(text))
	}
	s.known[dir] = scope
	return scope
}
