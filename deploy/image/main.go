// Command image writes the chart's OCI image as an archive, with no daemon. `make image` runs it.
//
// Usage: image ARCHIVE REFERENCE ARCH PROGRAM...
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	if len(os.Args) < 5 {
		log.Fatal("usage: image ARCHIVE REFERENCE ARCH PROGRAM...")
	}
	platform := v1.Platform{OS: "linux", Architecture: os.Args[3]}
	image, err := build(platform, os.Args[4:])
	if err == nil {
		err = write(os.Args[1], os.Args[2], platform, image)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// build puts the programs at the top of an empty root. The first is the entry point.
func build(platform v1.Platform, programs []string) (v1.Image, error) {
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	for _, path := range programs {
		data, err := os.ReadFile(path)
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: filepath.Base(path), Mode: 0o755, Size: int64(len(data))})
		}
		if _, failure := archive.Write(data); err != nil || failure != nil {
			return nil, errors.Join(err, failure)
		}
	}
	if err := archive.Close(); err != nil {
		return nil, err
	}
	layer, err1 := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files.Bytes())), nil },
		tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	base, err2 := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), &v1.ConfigFile{
		OS: platform.OS, Architecture: platform.Architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/" + filepath.Base(programs[0])}},
	})
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func write(path, reference string, platform v1.Platform, image v1.Image) error {
	dir, err := os.MkdirTemp("", "sbxd-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	store, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": reference}
	if err := store.AppendImage(image, layout.WithAnnotations(names), layout.WithPlatform(platform)); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), file.Close())
}
