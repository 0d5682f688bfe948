package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"sbxd/internal/cache"
	"sbxd/internal/image/fetch"
	"sbxd/internal/image/layer"
)

const (
	// layerRoot is below the cache's entry, so that the layer chooses nothing about the entry itself.
	layerRoot = "root"
	mostBytes = 64 << 30
	mostFiles = 4_000_000
	tries     = 3
)

// unpack puts each visible layer in held, at its number.
func (s Store) unpack(ctx context.Context, fetcher *fetch.Process, r record, held []*cache.Entry, progress *progress) error {
	budget := &layer.Budget{Bytes: mostBytes, Files: mostFiles}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var parallel errgroup.Group
	var failure error
	var failing sync.Once
	parallel.SetLimit(fetch.Lanes)
	visible := r.visible()
	for i := range visible {
		n := visible[len(visible)-1-i] // the lowest are the largest, and the most often shared
		watch := fetch.Watcher{Count: func(stored int64) { progress.count(n, stored) }, Notice: s.Notice}
		build := func(dir string) error {
			return fetcher.Layer(n, watch, func(tar io.Reader) error { return extract(tar, r.Layers[n], filepath.Join(dir, layerRoot), budget) })
		}
		parallel.Go(func() error {
			err := fetch.ErrBroken
			for try := 0; try < tries && errors.Is(err, fetch.ErrBroken); try++ {
				if err = ctx.Err(); err == nil {
					held[n], err = s.layers().Get(ctx, r.Layers[n].key(), build)
				}
			}
			if err != nil { // the others then fail too, for no reason of their own
				failing.Do(func() { failure = fmt.Errorf("layer %d of %d: %w", n+1, len(r.Layers), err); cancel(); fetcher.Close() })
			}
			progress.done(r, n)
			return nil
		})
	}
	_ = parallel.Wait() // the first error is in failure
	return failure
}

// extract fails, and so keeps the directory out of the cache, unless the stream is the layer id.
func extract(tar io.Reader, id layerID, dir string, budget *layer.Budget) error {
	digest := sha256.New()
	tar = io.TeeReader(io.LimitReader(tar, mostBytes), digest)
	if err := layer.Extract(tar, dir, budget); err != nil {
		return err
	}
	const mostPadding = 16 << 20
	if _, err := io.Copy(io.Discard, io.LimitReader(tar, mostPadding)); err != nil {
		return err
	}
	if want, ok := strings.CutPrefix(string(id), "sha256:"); ok && want != fmt.Sprintf("%x", digest.Sum(nil)) {
		return fmt.Errorf("it does not match its digest %s: it is damaged, or was tampered with", id)
	}
	return nil
}
