package fetch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/pelletier/go-toml/v2"

	"sbxd/internal/sys/textfile"
)

// dockerHub is how both tools' settings name the registry that the library calls index.docker.io.
const dockerHub = "docker.io"

// endpoint is one place that may have an image.
type endpoint struct {
	ref      name.Reference
	insecure bool // it may use plain HTTP, or a certificate that cannot be verified
}

// mirrors is what Docker's daemon.json and containers-registries.conf(5) say about where images come from.
type mirrors struct {
	docker     []mirrorEntry            // of Docker Hub
	registries map[string]registryEntry // by prefix
}

type registryEntry struct {
	Prefix, Location string
	Insecure         bool
	DigestOnly       bool `toml:"mirror-by-digest-only"`
	Mirror           []mirrorEntry
}

type mirrorEntry struct {
	Location string
	Insecure bool
	PullFrom string `toml:"pull-from-mirror"`
}

func configHome(getenv func(string) string) string {
	return cmp.Or(getenv("XDG_CONFIG_HOME"), filepath.Join("/", getenv("HOME"), ".config"))
}

// readMirrors reads the settings of the system at root. A file that it cannot use is left out, with a warning.
func readMirrors(root string, getenv func(string) string, warn func(string)) mirrors {
	m := mirrors{registries: map[string]registryEntry{}}
	read := func(path string, add func([]byte) error) (found bool) {
		text, err := textfile.Read(path)
		if err == nil {
			err = add(text)
		}
		// Docker's file is often for root alone, and a user can do nothing about that.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			return false
		} else if err != nil {
			warn(fmt.Sprintf("the registry mirrors in %s are ignored: %s", path, err))
		}
		return true
	}
	own, system := configHome(getenv), filepath.Join(root, "etc")
	for _, dir := range []string{own + "/docker", system + "/docker", filepath.Join(root, "var/snap/docker/current/config")} {
		read(filepath.Join(dir, "daemon.json"), m.addDocker)
	}

	// The user's file takes the place of all the system's. Later files replace what earlier ones say about a prefix.
	dirs := []string{system, own}
	if chosen := getenv("CONTAINERS_REGISTRIES_CONF"); chosen != "" {
		read(chosen, m.addRegistries)
	} else if read(own+"/containers/registries.conf", m.addRegistries) {
		dirs = []string{own}
	} else {
		read(system+"/containers/registries.conf", m.addRegistries)
	}
	for _, dir := range dirs {
		dir += "/containers/registries.conf.d"
		files, _ := os.ReadDir(dir) // most systems have none
		for _, file := range files {
			if filepath.Ext(file.Name()) == ".conf" && !file.IsDir() {
				read(filepath.Join(dir, file.Name()), m.addRegistries)
			}
		}
	}
	return m
}

func (m *mirrors) addDocker(text []byte) error {
	if strings.TrimSpace(string(text)) == "" {
		return nil
	}
	var file struct {
		Mirrors  []string `json:"registry-mirrors"`
		Insecure []string `json:"insecure-registries"`
	}
	if err := json.Unmarshal(text, &file); err != nil {
		return err
	}
	for _, address := range file.Mirrors {
		location, plain := strings.CutPrefix(strings.TrimRight(strings.TrimSpace(address), "/"), "http://")
		location = strings.TrimPrefix(location, "https://")
		host, _, _ := strings.Cut(location, "/")
		m.docker = append(m.docker, mirrorEntry{Location: location, Insecure: plain || slices.Contains(file.Insecure, host)})
	}
	return nil
}

func (m *mirrors) addRegistries(text []byte) error {
	var file struct{ Registry []registryEntry }
	if err := toml.Unmarshal(text, &file); err != nil {
		return err
	}
	for _, r := range file.Registry {
		m.registries[strings.TrimRight(cmp.Or(r.Prefix, r.Location), "/")] = r
	}
	return nil
}

// endpoints returns the places to try for an image, in order. The last is its own registry, or what replaces that.
func (m mirrors) endpoints(ref name.Reference, warn func(string)) ([]endpoint, error) {
	host, separator := ref.Context().RegistryStr(), ":"
	if host == name.DefaultRegistry {
		host = dockerHub
	}
	_, byDigest := ref.(name.Digest)
	if byDigest {
		separator = "@"
	}
	path := "/" + ref.Context().RepositoryStr() + separator + ref.Identifier()
	entry, rest := m.match(host, path)

	var all []endpoint
	add := func(mirror mirrorEntry, rest string) {
		if moved, err := mirror.endpoint(rest); err == nil {
			all = append(all, moved)
		} else {
			warn(err.Error())
		}
	}
	for _, mirror := range entry.Mirror {
		digestOnly := entry.DigestOnly || mirror.PullFrom == "digest-only"
		if byDigest && mirror.PullFrom != "tag-only" || !byDigest && !digestOnly {
			add(mirror, rest)
		}
	}
	if host == dockerHub {
		for _, mirror := range m.docker {
			add(mirror, path)
		}
	}
	if entry.Location == "" || strings.TrimRight(entry.Location, "/")+rest == host+path {
		return append(all, endpoint{ref: ref}), nil
	}
	moved, err := mirrorEntry{Location: entry.Location, Insecure: entry.Insecure}.endpoint(rest)
	if err != nil {
		return nil, err
	}
	return append(all, moved), nil
}

// endpoint appends the rest of an image's name to the mirror's location.
func (e mirrorEntry) endpoint(rest string) (endpoint, error) {
	full := strings.TrimRight(e.Location, "/") + rest
	host, below, _ := strings.Cut(full, "/")
	var options []name.Option
	if !strings.ContainsAny(host, ".:") { // the library would take it for a user of Docker Hub
		options, full = append(options, name.WithDefaultRegistry(host)), below
	}
	if e.Insecure {
		options = append(options, name.Insecure)
	}
	ref, err := name.ParseReference(full, options...)
	if err != nil || host == "" || strings.Contains(e.Location, "//") {
		return endpoint{}, fmt.Errorf("%q is no registry's address; correct it in registries.conf or daemon.json", e.Location)
	}
	return endpoint{ref, e.Insecure}, nil
}

// match returns the entry with the longest prefix of an image's name, and the part of the name after that prefix.
func (m mirrors) match(host, path string) (registryEntry, string) {
	full := host + path
	for end := len(full); end >= len(host); end-- {
		entry, found := m.registries[full[:end]]
		if found && (end == len(full) || strings.ContainsRune("/:@", rune(full[end]))) {
			return entry, full[end:]
		}
	}
	for domain := host; strings.Contains(domain, "."); {
		_, domain, _ = strings.Cut(domain, ".")
		if entry, found := m.registries["*."+domain]; found {
			return entry, path
		}
	}
	return registryEntry{}, path
}
