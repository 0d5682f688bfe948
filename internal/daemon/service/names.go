package service

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/policy/jsonc"
	"sbxd/internal/sandbox/supervisor"
)

var (
	adjectives = strings.Fields(`amber bold brave brisk calm clever cosy deft eager fair fleet gentle glad hardy jolly keen
		kind lively lucky merry mild nimble noble plucky proud quick quiet sharp steady sunny swift witty`)
	animals = strings.Fields(`badger beaver bison crane dingo egret falcon ferret finch gecko heron ibex koala lemur lynx marten
		moose newt ocelot otter panda puffin quail raven robin seal stoat tapir toad vole walrus wren`)
)

// claim gives a job its name. The caller holds s.starting.
func (s *service) claim(job *supervisor.Job) (name string, err error) {
	uid, name, id := job.Spec.Caller.UID, job.Spec.Name, job.Spec.ID
	switch project := job.Record.Run.Store.Project; {
	case job.Resume:
		return name, os.Symlink(id, s.paths.NameLink(uid, name))
	case project != "":
		return s.claimForProject(uid, name, id, project)
	}
	return s.claimName(uid, name, id)
}

// claimName takes the name for the sandbox id, or makes one up. Each user has names of their own.
func (s *service) claimName(uid int, name, id string) (string, error) {
	if name != "" {
		err := s.link(uid, name, id)
		if errors.Is(err, fs.ErrExist) {
			err = api.Errorf(api.NameTaken, "you have a sandbox called %s already; choose another --name, or remove it with: sbxd rm %[1]s", name)
		}
		return name, err
	}
	for tries := 0; ; tries++ {
		name = adjectives[rand.N(len(adjectives))] + "-" + animals[rand.N(len(animals))]
		if tries > 10 { // the plain names are running out
			name += "-" + strconv.Itoa(tries)
		}
		if err := s.link(uid, name, id); !errors.Is(err, fs.ErrExist) {
			return name, err
		}
	}
}

// link looks for a workspace last, since a sandbox that ends has its workspace before it gives up its link.
func (s *service) link(uid int, name, id string) error {
	if err := os.Symlink(id, s.paths.NameLink(uid, name)); err != nil {
		return err
	}
	if _, err := os.Lstat(s.paths.Workspace(uid, name)); err == nil {
		return errors.Join(fs.ErrExist, os.Remove(s.paths.NameLink(uid, name)))
	}
	return nil
}

func (s *service) releaseName(id string) {
	if link := s.linkTo(id); link != "" {
		os.Remove(link)
	}
}

// linkTo returns the name link of the sandbox id, or "".
func (s *service) linkTo(id string) string {
	links, _ := os.ReadDir(s.paths.Names()) // if it cannot be read, no name can be found either
	for _, link := range links {
		path := filepath.Join(s.paths.Names(), link.Name())
		if target, _ := os.Readlink(path); target == id {
			return path
		}
	}
	return ""
}

// entry is a sandbox that runs, or is kept.
type entry struct {
	uid  int
	name string
}

// entries lists the sandboxes that the user uid may see.
func (s *service) entries(uid int) (all []entry) {
	for _, dir := range []string{s.paths.Names(), s.paths.Workspaces()} {
		files, _ := os.ReadDir(dir) // we made it
		for _, file := range files {
			owner, name, _ := strings.Cut(file.Name(), ".")
			if theirs, err := strconv.Atoi(owner); err == nil && (uid == 0 || uid == theirs) {
				all = append(all, entry{theirs, name})
			}
		}
	}
	slices.SortFunc(all, func(a, b entry) int { return cmp.Or(a.uid-b.uid, strings.Compare(a.name, b.name)) })
	return slices.Compact(all)
}

// find returns a user's sandbox. Root also finds another user's: by its name if only one has it, and as UID/NAME.
func (s *service) find(uid int, name string) (entry, error) {
	var visible []string
	var matches []entry
	for _, e := range s.entries(uid) {
		if e == (entry{uid, name}) || fmt.Sprintf("%d/%s", e.uid, e.name) == name {
			return e, nil
		}
		if visible = append(visible, e.name); e.name == name {
			matches = append(matches, e)
		}
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(matches) > 1:
		return entry{}, fmt.Errorf("several users have a sandbox called %s; say whose, as in %d/%[1]s", name, matches[0].uid)
	case len(visible) > 0:
		hint := "`sbxd ls` lists them"
		if guess, ok := jsonc.Guess(name, visible); ok {
			hint = "did you mean " + guess + "? " + hint
		}
		return entry{}, api.Errorf(api.NoSandbox, "there is no sandbox called %.70s; %s", audit.Printable(name), hint)
	}
	return entry{}, api.Errorf(api.NoSandbox, "there is no sandbox called %.70s, nor any other", audit.Printable(name))
}

// liveID returns the id of a sandbox that has not ended, and otherwise "".
func (s *service) liveID(e entry) string {
	id, _ := os.Readlink(s.paths.NameLink(e.uid, e.name))
	return id
}
