package api

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Image chooses the sandbox's root: Ref, or else Dockerfile and Context. Paths are absolute.
type Image struct {
	Ref        Bytes   `json:"ref,omitempty"`
	Dockerfile Bytes   `json:"dockerfile,omitempty"`
	Context    Bytes   `json:"context,omitempty"`
	Builder    Builder `json:"builder,omitempty"` // by default, the first of Builders that the caller has
	Pull       Pull    `json:"pull,omitempty"`
	Env        []Bytes `json:"env,omitempty"` // the caller's variables, for credential helpers and builders; never passed inside
}

// Builder is a program that builds a Dockerfile.
type Builder string

// The builders.
const (
	Buildah Builder = "buildah"
	Podman  Builder = "podman"
	Docker  Builder = "docker"
)

// Builders is in the order of preference.
var Builders = []Builder{Buildah, Podman, Docker}

// Pull says when a registry is asked.
type Pull string

// The choices.
const (
	PullMissing Pull = "missing" // the default
	PullAlways  Pull = "always"
	PullNever   Pull = "never"
)

// Transport starts a Ref, and says what kind of place the rest names.
type Transport string

// The transports.
const (
	FromRegistry  Transport = "docker://" // or none
	FromLayout    Transport = "oci:"
	FromArchive   Transport = "docker-archive:"
	FromDirectory Transport = "rootfs:"
)

// Split takes Ref apart.
func (i *Image) Split() (Transport, string) {
	for _, transport := range []Transport{FromRegistry, FromLayout, FromArchive, FromDirectory} {
		if where, ok := strings.CutPrefix(string(i.Ref), string(transport)); ok {
			return transport, where
		}
	}
	return FromRegistry, string(i.Ref)
}

// Check reports what is wrong with the choice.
func (i *Image) Check() error {
	transport, where := i.Split()
	builds := i.Dockerfile != "" || i.Context != ""
	switch {
	case !slices.Contains([]Pull{"", PullMissing, PullAlways, PullNever}, i.Pull):
		return fmt.Errorf("--pull is missing, always or never, not %q", i.Pull)
	case i.Builder != "" && !slices.Contains(Builders, i.Builder):
		return fmt.Errorf("--builder is buildah, podman or docker, not %q", i.Builder)
	case builds && i.Ref != "":
		return errors.New("--image and --dockerfile each choose the root; give one of them")
	case builds && i.Pull == PullNever:
		return errors.New("--pull never cannot bind a builder; build the image first, and give it to --image")
	case i.Builder != "" && !builds:
		return errors.New("--builder needs --dockerfile or --context")
	case builds && (!filepath.IsAbs(string(i.Dockerfile)) || !filepath.IsAbs(string(i.Context))):
		return errors.New("a build needs the absolute paths of its Dockerfile and its context")
	case !builds && where == "":
		return errors.New("--image needs a name, oci:DIR, docker-archive:FILE or rootfs:DIR")
	case !builds && transport != FromRegistry && !filepath.IsAbs(where):
		return fmt.Errorf("the path in %q must be absolute", i.Ref)
	}
	return nil
}
