package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"sbxd/internal/files/cache"
	"sbxd/internal/files/image/fetch"
	"sbxd/internal/files/image/layer"
)

const (
	// layerRoot is below the cache's entry, so that the layer chooses nothing about the entry itself.
	layerRoot      = "root"
	parallelLayers = 3
	maxTries       = 3
)

// unpacking is the work on one image's layers.
type unpacking struct {
	cache    cache.Dir
	unpacker *unpacker
	record   record
	held     []*cache.Entry
	ready    []chan struct{} // each is closed when its layer is in held
}

// unpack puts each layer in held, at its number.
func (s Store) unpack(ctx context.Context, u *unpacker, r record, held []*cache.Entry, progress *progress) error {
	work := unpacking{cache: s.layers(), unpacker: u, record: r, held: held}
	for range r.Layers {
		work.ready = append(work.ready, make(chan struct{}))
	}
	parallel, ctx := errgroup.WithContext(ctx)
	parallel.SetLimit(parallelLayers)
	for n := range r.Layers { // lowest first, because a layer may wait for those below it
		parallel.Go(func() (err error) {
			held[n], err = work.get(ctx, n)
			if err != nil {
				return fmt.Errorf("layer %d of %d: %w", n+1, len(r.Layers), err)
			}
			close(work.ready[n])
			progress.done(n)
			return nil
		})
	}
	return parallel.Wait()
}

// get unpacks a layer alone if it can, so that it need not wait and any image can share it.
func (w unpacking) get(ctx context.Context, n int) (*cache.Entry, error) {
	id := w.record.Layers[n]
	if n == 0 {
		return w.build(ctx, id.bottomKey(), extraction{ID: id}, nil)
	}
	if entry, err := w.cache.Find(w.record.chainKey(n)); err == nil {
		return entry, nil
	}
	entry, err := w.build(ctx, id.aloneKey(), extraction{Number: n, ID: id, Alone: true}, nil)
	if !errors.Is(err, layer.ErrNeedsLower) {
		return entry, err
	}
	for _, ready := range w.ready[:n] {
		select {
		case <-ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return w.build(ctx, w.record.chainKey(n), extraction{Number: n, ID: id}, stack(w.held[:n]))
}

// build returns the cache's entry for key. If there is none, it unpacks the layer over the lower directories, if any.
func (w unpacking) build(ctx context.Context, key string, job extraction, lower []string) (entry *cache.Entry, err error) {
	fill := func(dir string) error {
		root := filepath.Join(dir, layerRoot)
		if lower == nil {
			return w.unpacker.extract(ctx, job, root)
		}
		view, err := mergedView(lower, filepath.Join(dir, "lower"))
		if err != nil {
			return err
		}
		defer view.Close()
		return w.unpacker.extract(ctx, job, root, view)
	}
	err = fetch.ErrBroken
	for try := 0; try < maxTries && errors.Is(err, fetch.ErrBroken); try++ {
		if err = ctx.Err(); err == nil {
			entry, err = w.cache.Get(ctx, key, fill)
		}
	}
	return entry, err
}

// mergedView returns a read-only overlay of the layers, top first, that is attached nowhere. It is briefly at scratch.
func mergedView(layers []string, scratch string) (*os.File, error) {
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return nil, err
	}
	defer os.Remove(scratch)
	var paths []string
	for _, dir := range append(layers, scratch) { // overlayfs wants at least two
		opened, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		paths = append(paths, fmt.Sprint("/proc/self/fd/", opened.Fd())) // full paths would not fit in the options
	}
	const flags = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := unix.Mount("overlay", scratch, "overlay", flags, "lowerdir="+strings.Join(paths, ":")); err != nil {
		return nil, os.NewSyscallError("mount the lower layers", err)
	}
	view, err := detach(scratch)
	return view, errors.Join(err, os.NewSyscallError("unmount the lower layers", unix.Unmount(scratch, unix.MNT_DETACH)))
}
