// Package image turns an OCI image into directories for an overlay, and caches them.
//
// Store.Open is the way in. It joins two processes with pipes (unpacker.go), so that root reads nothing of an image.
// Package fetch gets the image as the caller. A confined worker (worker.go) checks its documents (record.go), and
// unpacks its layers with package layer.
package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"sbxd/internal/api"
	"sbxd/internal/files/cache"
	"sbxd/internal/files/image/fetch"
	"sbxd/internal/files/image/layer"
	"sbxd/internal/sys/caller"
	"sbxd/internal/sys/cgroup"
	"sbxd/runtime"
)

// Store is one user's images. Users share no cache, because knowing a layer's digest gives no right to read it.
type Store struct {
	Dir              string
	Caller           caller.Caller
	Hidden           []string       // sbxd's own files
	Cgroup           runtime.Cgroup // of the sandbox that the image is for
	FetchMemory      int64          // limits the fetcher and the builder together; zero is no limit
	Progress, Notice func(line string)
}

func (s Store) layers() cache.Dir  { return cache.Dir(filepath.Join(s.Dir, "layers")) }
func (s Store) records() cache.Dir { return cache.Dir(filepath.Join(s.Dir, "images")) }

// Image is an unpacked image, which cannot be pruned until it is closed.
type Image struct {
	ID      string
	Layers  []string // top first
	Env     []string
	Command []string
	Dir     string

	held []*cache.Entry
}

// Close releases the image.
func (i *Image) Close() (err error) {
	for _, entry := range i.held {
		if entry != nil {
			err = errors.Join(err, entry.Close())
		}
	}
	return err
}

// Open returns the image, and fetches what the cache lacks.
func (s Store) Open(ctx context.Context, want api.Image) (*Image, error) {
	image, err := s.open(ctx, want)
	switch {
	case err == nil:
		return image, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case want.Dockerfile != "":
		return nil, fmt.Errorf("build %s: %w", want.Dockerfile, err)
	}
	return nil, fmt.Errorf("image %s: %w", want.Ref, err)
}

func (s Store) open(ctx context.Context, want api.Image) (*Image, error) {
	transport, where := want.Split()
	if want.Ref == "" || transport != api.FromRegistry {
		return s.fetch(ctx, want, "", "")
	}
	ref, err := fetch.ParseName(where)
	if err != nil {
		return nil, err
	}
	key := cache.Key("name", ref.Name())
	switch image := s.cached(key, record.keys); {
	case image != nil && want.Pull != api.PullAlways:
		return image, nil
	case image != nil:
		defer image.Close() // until then, its layers cannot be pruned
	case want.Pull == api.PullNever:
		return s.outdated(key, errors.New("it is not in the cache, and --pull never forbids getting it"))
	}
	var pinned string
	if digest, ok := ref.(name.Digest); ok {
		pinned = digest.DigestStr()
	}
	image, err := s.fetch(ctx, want, key, pinned)
	if err != nil && ctx.Err() == nil && want.Pull != api.PullAlways {
		return s.outdated(key, err)
	}
	return image, err
}

// outdated returns the image as an earlier release unpacked it, so that an upgrade stops nobody who is offline.
// If there is none, it returns the reason for which the image could not be had.
func (s Store) outdated(key string, reason error) (*Image, error) {
	image := s.cached(key, func(r record, n int) []string { return []string{r.Layers[n].bottomKey()} })
	if image == nil {
		return nil, reason
	}
	s.Notice("the image could not be pulled, so it is used as an earlier sbxd unpacked it, which may have hidden " +
		"a link such as /lib; run once with --pull always")
	return image, nil
}

// fetch gets the image and caches it under key. With no key, the image is cached under the identity that the fetcher
// finds, and may be there already. If pinned is not empty, the image must have that digest.
func (s Store) fetch(ctx context.Context, want api.Image, key, pinned string) (*Image, error) {
	transport, where := want.Split()
	progress := newProgress(cmp.Or(where, string(want.Dockerfile)), s.Progress)
	defer progress.end()
	leaf, err := cgroup.New(s.Cgroup, "fetch", s.FetchMemory)
	if err != nil {
		return nil, err
	}
	watch := fetch.Watcher{Count: progress.count, Status: progress.status, Notice: s.Notice}
	fetcher, err := fetch.Start(ctx, s.Caller, want.Env, leaf, watch)
	if err != nil {
		return nil, err
	}
	defer fetcher.Close()
	identity, err := fetcher.Identify(ctx, fetch.Job{Image: want, Hidden: s.Hidden})
	if err != nil {
		return nil, err
	}
	if key == "" {
		key = cache.Key("identity", identity)
		if image := s.cached(key, record.keys); image != nil {
			return image, nil
		}
	}

	u, err := startUnpacker(fetcher, s.Cgroup)
	if err != nil {
		return nil, err
	}
	defer u.worker.Close()
	// A directory has no digest to check. Its layer has a key of another form, so it cannot pose as one that does.
	d := description{Record: record{ID: key, Layers: []layerID{layerID("dir:" + key)}}}
	if transport != api.FromDirectory {
		if d, err = u.describe(ctx, pinned); err != nil {
			return nil, err
		}
	}
	image := d.Record.image()
	err = s.unpack(ctx, u, d.Record, image.held, progress.start(len(d.Record.Layers), d.Sizes))
	if err == nil {
		err = s.saveRecord(ctx, key, d.Record, image)
	}
	if err != nil {
		return nil, errors.Join(err, image.Close())
	}
	image.arrange(d.Record)
	return image, nil
}

// keys returns those under which the cache may have layer n.
func (r record) keys(n int) []string {
	if n == 0 {
		return []string{r.Layers[n].bottomKey()}
	}
	return []string{r.Layers[n].aloneKey(), r.chainKey(n)}
}

// cached returns nil unless each layer of the image is there, under one of its keys.
func (s Store) cached(key string, keys func(r record, n int) []string) *Image {
	r, entry, err := s.loadRecord(key)
	if err != nil {
		return nil
	}
	image := r.image()
	image.held = append(image.held, entry)
	for n := range r.Layers {
		for _, key := range keys(r, n) {
			if image.held[n], err = s.layers().Find(key); err == nil {
				break
			}
		}
		if err != nil {
			image.Close()
			return nil
		}
	}
	image.arrange(r)
	return image
}

// image has a place in held for each layer.
func (r record) image() *Image {
	return &Image{ID: r.ID, Env: r.Env, Command: r.Command, Dir: r.Dir, held: make([]*cache.Entry, len(r.Layers))}
}

// arrange fills in what follows from the layers that are held.
func (i *Image) arrange(r record) {
	i.Layers = stack(i.held[:len(r.Layers)])
	for _, entry := range i.held[:len(r.Layers)] {
		if strings.HasPrefix(filepath.Base(entry.Path), chainPrefix) {
			// Earlier releases gave this image other files, so what their setups built on it must not be used.
			i.ID = r.ID + "/v2"
		}
	}
}

// stack returns the directories of the layers that can be seen, top first.
func stack(layers []*cache.Entry) (dirs []string) {
	for _, entry := range slices.Backward(layers) {
		dir := filepath.Join(entry.Path, layerRoot)
		if slices.Contains(dirs, dir) { // overlayfs refuses a layer twice, and the higher one hides all of the lower
			continue
		}
		dirs = append(dirs, dir)
		if layer.Opaque(dir) {
			break
		}
	}
	return dirs
}
