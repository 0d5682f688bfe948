package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/renameio/v2"

	"sbxd/internal/files/cache"
)

const (
	recordFile  = "image.v1.json"
	chainPrefix = "v2-on-"
	// maxLayers is more than Docker allows, and few enough for an overlay's options to fit in a page.
	maxLayers = 160
)

// layerID is "sha256:" and the digest of the tar stream, or "dir:" and the key of a directory.
type layerID string

// The cache has a layer under one of three keys, according to what it was unpacked on.

// bottomKey is for a layer that was unpacked on nothing. Earlier releases did that to every layer.
func (id layerID) bottomKey() string { return "v1-" + id.fileName() }

// aloneKey is for a layer that lists all that it uses, and so means the same in every image.
func (id layerID) aloneKey() string { return "v2-" + id.fileName() }

// chainKey is for layer n as it is on this image's lower layers.
func (r record) chainKey(n int) string {
	return chainPrefix + cache.Key(fmt.Sprint(r.Layers[:n])) + "-" + r.Layers[n].fileName()
}

func (id layerID) fileName() string { return strings.Replace(string(id), ":", "-", 1) }

// record is what sbxd uses of an image's configuration.
type record struct {
	ID      string    `json:"id"`
	Layers  []layerID `json:"layers"` // lowest first
	Env     []string  `json:"env,omitempty"`
	Command []string  `json:"command,omitempty"`
	Dir     string    `json:"dir,omitempty"`
}

func digestOf(document []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(document)) }

// checkChain makes sure that each document is named by the one before it, and the first by pinned, if there is one.
func checkChain(documents [][]byte, pinned string) error {
	if len(documents) == 0 || pinned != "" && digestOf(documents[0]) != pinned {
		return errors.New("its manifest does not have the digest that was asked for")
	}
	for n, raw := range documents[:len(documents)-1] {
		type descriptor struct{ Digest string } // more fields would let a small document take much memory
		var document struct {
			Manifests []descriptor
			Config    *descriptor
		}
		if err := json.Unmarshal(raw, &document); err != nil {
			return fmt.Errorf("its manifest is damaged: %w", err)
		}
		named, next := document.Manifests, digestOf(documents[n+1])
		if document.Config != nil {
			named = append(named, *document.Config)
		}
		if !slices.Contains(named, descriptor{next}) {
			return errors.New("its manifest or configuration does not match its digest: it is damaged, or was tampered with")
		}
	}
	return nil
}

// newRecord parses an image's documents. Only the worker calls it.
func newRecord(documents [][]byte, pinned string) (record, error) {
	if err := checkChain(documents, pinned); err != nil {
		return record{}, err
	}
	var file struct {
		OS, Architecture string
		RootFS           v1.RootFS
		Config           struct {
			Env, Entrypoint, Cmd []string
			WorkingDir           string
		}
	}
	raw := documents[len(documents)-1]
	if err := json.Unmarshal(raw, &file); err != nil {
		return record{}, fmt.Errorf("its configuration is damaged: %w", err)
	}
	r := record{
		ID: digestOf(raw), Command: slices.Concat(file.Config.Entrypoint, file.Config.Cmd),
		Env: slices.DeleteFunc(file.Config.Env, malformedVariable),
	}
	if file.Config.WorkingDir != "" {
		r.Dir = filepath.Join("/", file.Config.WorkingDir)
	}
	for _, digest := range file.RootFS.DiffIDs {
		if digest.Algorithm != "sha256" {
			return r, fmt.Errorf("a layer has a digest of the kind %q; only sha256 is supported", digest.Algorithm)
		}
		r.Layers = append(r.Layers, layerID(digest.String()))
	}
	if file.OS != "" && file.OS != "linux" || file.Architecture != "" && file.Architecture != runtime.GOARCH {
		return r, fmt.Errorf("it is built for %.40q, and this machine is linux/%s", file.OS+"/"+file.Architecture, runtime.GOARCH)
	}
	return r, r.validate()
}

func malformedVariable(variable string) bool { return strings.Index(variable, "=") < 1 }

// validate checks all that the supervisor relies on, since a record comes from a worker that an image may have
// subverted. Above all, a layer's id becomes part of a path.
func (r record) validate() error {
	isDigest := regexp.MustCompile(`^sha256:[0-9a-f]{64}$`).MatchString
	switch {
	case len(r.Layers) == 0:
		return errors.New("it has no layers, so there is nothing in it to run")
	case len(r.Layers) > maxLayers:
		return fmt.Errorf("it has %d layers, and the limit is %d; squash it", len(r.Layers), maxLayers)
	case !isDigest(r.ID) || slices.ContainsFunc(r.Layers, func(id layerID) bool { return !isDigest(string(id)) }):
		return errors.New("its configuration has a malformed digest")
	case slices.ContainsFunc(r.Env, malformedVariable) || r.Dir != "" && r.Dir != filepath.Join("/", r.Dir):
		return errors.New("its configuration has a malformed variable or directory")
	case strings.Contains(strings.Join(r.Env, "")+strings.Join(r.Command, "")+r.Dir, "\x00"):
		return errors.New("its configuration has a NUL in a variable, the command or the directory")
	}
	return nil
}

// saveRecord replaces the record for key, and holds it with the image.
func (s Store) saveRecord(ctx context.Context, key string, r record, image *Image) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	write := func(dir string) error {
		return renameio.WriteFile(filepath.Join(dir, recordFile), text, 0o600, renameio.WithTempDir(dir))
	}
	entry, err := s.records().Get(ctx, key, write)
	if err != nil {
		return err
	}
	image.held = append(image.held, entry)
	return write(entry.Path) // a tag may have moved
}

func (s Store) loadRecord(key string) (r record, entry *cache.Entry, err error) {
	if entry, err = s.records().Find(key); err != nil {
		return r, nil, err
	}
	text, err := os.ReadFile(filepath.Join(entry.Path, recordFile))
	if err == nil {
		err = json.Unmarshal(text, &r)
	}
	if err != nil {
		entry.Close()
	}
	return r, entry, err
}
