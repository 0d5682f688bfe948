package service

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"sbxd/internal/api"
)

var (
	adjectives = strings.Fields(`amber bold brave brisk calm clever cosy deft eager fair fleet gentle glad hardy jolly keen
		kind lively lucky merry mild nimble noble plucky proud quick quiet sharp steady sunny swift witty`)
	animals = strings.Fields(`badger beaver bison crane dingo egret falcon ferret finch gecko heron ibex koala lemur lynx marten
		moose newt ocelot otter panda puffin quail raven robin seal stoat tapir toad vole walrus wren`)
)

// claimName takes the name for the sandbox id, or makes one up. Each user has names of their own.
func (s *service) claimName(uid int, name, id string) (string, error) {
	if name != "" {
		err := os.Symlink(id, s.paths.NameLink(uid, name))
		if errors.Is(err, fs.ErrExist) {
			err = fmt.Errorf("you have a sandbox called %s already; choose another --name", name)
		}
		return name, err
	}
	for tries := 0; ; tries++ {
		name = adjectives[rand.N(len(adjectives))] + "-" + animals[rand.N(len(animals))]
		if tries > 10 { // the plain names are running out
			name += "-" + strconv.Itoa(tries)
		}
		if err := os.Symlink(id, s.paths.NameLink(uid, name)); !errors.Is(err, fs.ErrExist) {
			return name, err
		}
	}
}

func (s *service) releaseName(id string) {
	links, _ := os.ReadDir(s.paths.Names()) // if it cannot be read, no name can be found either
	for _, link := range links {
		path := filepath.Join(s.paths.Names(), link.Name())
		if target, _ := os.Readlink(path); target == id {
			os.Remove(path)
		}
	}
}

// findName returns the id of a user's sandbox. Root also finds another user's, if only one has that name.
func (s *service) findName(uid int, name string) (string, error) {
	if err := api.CheckName(name); err != nil {
		return "", err
	}
	if id, err := os.Readlink(s.paths.NameLink(uid, name)); err == nil {
		return id, nil
	}
	links, err := os.ReadDir(s.paths.Names())
	if err != nil {
		return "", err
	}
	var visible, matches []string
	for _, link := range links {
		owner, theirs, _ := strings.Cut(link.Name(), ".")
		if uid != 0 && owner != strconv.Itoa(uid) {
			continue
		}
		if visible = append(visible, theirs); theirs == name {
			matches = append(matches, link.Name())
		}
	}
	switch {
	case len(matches) == 1:
		return os.Readlink(filepath.Join(s.paths.Names(), matches[0]))
	case len(matches) > 1:
		return "", fmt.Errorf("several users have a sandbox called %s; run this as its owner", name)
	case len(visible) > 0:
		return "", fmt.Errorf("no sandbox called %s is running; these are: %s", name, strings.Join(visible, ", "))
	}
	return "", fmt.Errorf("no sandbox called %s is running", name)
}
