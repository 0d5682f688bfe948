package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// archive is a file as `docker save` writes it, compressed or not.
type archive struct {
	where string
	image v1.Image
}

func (*archive) identify(context.Context, reporter) (string, error) { return "", nil }

func (a *archive) describe(_ context.Context, to reporter) (Description, error) {
	path, tag := splitTag(a.where)
	file, err := os.Open(path)
	if err != nil {
		return Description{}, err
	}
	start := make([]byte, magicSize)
	if _, err := file.ReadAt(start, 0); err == nil && compressionOf(start) != uncompressed {
		to.status("decompressing")
		packed := file
		defer packed.Close()
		if file, err = tempFile(); err == nil {
			err = decompress(file, packed)
		}
		if err != nil {
			return Description{}, err
		}
	}
	return a.load(file, tag)
}

// tempFile has no name, so nothing is left however this process ends. /tmp is often memory, and too small.
func tempFile() (*os.File, error) {
	file, err := os.CreateTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "sbxd-image-")
	if err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a directory with room for the image", err)
	}
	return file, os.Remove(file.Name())
}

// section can seek, which lets a tar reader skip what it does not want.
type section struct{ *io.SectionReader }

func (section) Close() error { return nil }

func (a *archive) load(file *os.File, tag string) (Description, error) {
	open := func() (io.ReadCloser, error) { return section{io.NewSectionReader(file, 0, math.MaxInt64)}, nil }
	manifest, err := tarball.LoadManifest(open)
	if err != nil {
		return Description{}, fmt.Errorf("it is not an archive as `docker save` writes: %w", err)
	}
	var chosen *name.Tag
	if tag != "" || len(manifest) > 1 {
		if chosen, err = findTag(manifest, tag); err != nil {
			return Description{}, err
		}
	}
	if a.image, err = tarball.Image(open, chosen); err != nil {
		return Description{}, err
	}
	config, err := a.image.RawConfigFile()
	return Description{Documents: [][]byte{config}}, err
}

func findTag(manifest tarball.Manifest, text string) (*name.Tag, error) {
	wanted, err := name.NewTag(text)
	var all []string
	for _, image := range manifest {
		for _, text := range image.RepoTags {
			if tag, tagErr := name.NewTag(text); err == nil && tagErr == nil && tag.Name() == wanted.Name() {
				return &tag, nil
			}
			all = append(all, text)
		}
	}
	return nil, fmt.Errorf("choose one of its images as docker-archive:FILE:NAME; their names are: %s", strings.Join(all, ", "))
}

func (a *archive) layer(_ context.Context, n int, _ reporter) (io.ReadCloser, error) {
	layers, err := a.image.Layers()
	if err != nil {
		return nil, err
	}
	if n >= len(layers) {
		return nil, errors.New("its manifest has fewer layers than its configuration")
	}
	return layers[n].Uncompressed()
}
