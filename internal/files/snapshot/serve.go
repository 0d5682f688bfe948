package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"sbxd/internal/files/gitfiles"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/subpath"
	"sbxd/internal/sys/worker"
)

// Role is the worker that reads shares.
var Role = &worker.Role{
	Name: "snapshot", Memory: 2 << 30, Serve: serve,
	Syscalls: slices.Concat(worker.WriteSyscalls, worker.Allow(unix.SYS_LGETXATTR)),
}

// reader is the worker's state: what the survey found that only the worker needs.
type reader struct {
	global  string // the text of the user's ignore file
	prefix  string
	ignore  *gitfiles.Ignore
	tracked map[string]bool
	own     gitfiles.Repository
	skipped skippedFiles // of the project, for a git directory that is copied after it
}

func serve(parent *rpc.Conn) rpc.Handlers {
	r, handlers := &reader{}, rpc.Handlers{}
	surveyMethod.HandleInOrder(handlers, func(_ context.Context, request surveyRequest) (Survey, error) {
		return r.survey(request.Environment, request.Project), nil
	})
	inspectMethod.HandleInOrder(handlers, func(ctx context.Context, request inspectRequest) (Covers, error) {
		return r.inspect(request, rpc.Files(ctx)[0])
	})
	// These take long, and the worker goes on reading meanwhile: for questions about its progress, and for results of links.
	copyMethod.Handle(handlers, func(ctx context.Context, request copyRequest) (rpc.None, error) {
		done.reset()
		files := rpc.Files(ctx)
		return rpc.None{}, explainFull(r.copyAll(request, files[0], files[1]))
	})
	baselineMethod.Handle(handlers, func(ctx context.Context, request copyRequest) (Layer, error) {
		done.reset()
		files := rpc.Files(ctx)
		layer, err := r.baseline(request, files[0], files[1], files[2])
		if err == nil && request.Links != nil {
			link := func(batches []linkBatch) (linkResult, error) { return linkMethod.Call(ctx, parent, batches) }
			layer.Links, err = makeLinks(request, layer.items, files[0], files[3], files[4], link)
		}
		return layer, explainFull(err)
	})
	deltaMethod.Handle(handlers, func(ctx context.Context, request deltaRequest) ([]string, error) {
		changed, err := r.delta(request, rpc.Files(ctx))
		return changed, explainFull(err)
	})
	progressMethod.Handle(handlers, done.read)
	return handlers
}

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

func explainFull(err error) error {
	if isFull(err) {
		return fmt.Errorf("%w; the disk with sbxd's state is full, so free some with `sbxd rm`, `sbxd volume rm` or `sbxd prune`", err)
	}
	return err
}

func (r *reader) newLister(s Source, from *os.File) *lister {
	l := &lister{
		source: int(from.Fd()), path: s.Path, mapped: s.Owner,
		hide: gitfiles.Patterns(s.Hide...), conceal: s.Conceal, mounts: s.Mounts,
	}
	if s.Kind != Mount {
		l.global = r.global
	}
	if s.Kind == Project {
		l.prefix = r.prefix
	}
	return l
}

func (r *reader) inspect(request inspectRequest, from *os.File) (Covers, error) {
	l := r.newLister(request.Source, from)
	// Searching all of a large read-only mount would hold up every start.
	l.thorough, l.writable = request.Writable || request.Source.Kind == Project, request.Writable
	items, err := l.list(scope{ignored: true, inGit: request.Source.Kind == GitDirectory})
	covers := Covers{Unshared: l.unshared, Privileged: l.privileged, WithoutKeys: map[string]string{}}
	for file, it := range items {
		switch {
		case it.Mode == whiteout || it.Mode.IsRegular() && slices.Contains(l.mounts, file):
			covers.Hidden = append(covers.Hidden, file)
		case it.Filter == withoutKeys:
			text := readBelow(l.source, file)
			if clean := gitfiles.WithoutKeys(text); clean != text {
				covers.WithoutKeys[file] = clean
			}
		}
	}
	return covers, err
}

func (r *reader) copyAll(request copyRequest, from, to *os.File) error {
	l := r.newLister(request.Source, from)
	c := newCopier(l, to, request.Owner)
	info, err := from.Stat()
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return c.copySourceFile(info)
	}
	l.all = true
	items, err := l.list(scope{})
	if err != nil {
		return err
	}
	maps.DeleteFunc(items, func(_ string, it item) bool { return it.Mode == whiteout }) // no layer lies below this one
	return c.update(nil, items)
}

func (r *reader) topOf(kind Kind) scope {
	switch kind {
	case Project:
		return scope{ignore: r.ignore, tracked: r.tracked, within: r.own}
	case GitDirectory:
		return scope{inGit: true}
	}
	return scope{ignored: true}
}

func (r *reader) baseline(request copyRequest, from, to, stored *os.File) (Layer, error) {
	earlier := make(chan listing, 1)
	go func() { earlier <- loadListing(stored) }()
	l := r.newLister(request.Source, from)
	l.outputs = true
	items, err := l.list(r.topOf(request.Source.Kind))
	had := <-earlier
	if err != nil {
		return Layer{}, err
	}
	for _, file := range l.hide.Literals() { // should it appear on the host later
		if _, there := items[file]; !there && items[subpath.Parent(file)].Partial {
			items[file] = item{Mode: whiteout}
		}
	}
	c := newCopier(l, to, request.Owner)
	if request.Source.Kind == Project {
		r.skipped = l.skipped
	}
	if request.Source.Kind != Mount {
		c.indexes = r.skipped.filterIndexes(l.path, items)
	}
	if err := c.update(had, items); err != nil {
		return Layer{}, err
	}
	layer := Layer{Partial: items[""].Partial, Unshared: l.unshared, items: items}
	for file, it := range items {
		layer.Size += it.Stamp.Size
		switch was, is := had.isOpaque(file), items.isOpaque(file); {
		case is && !was:
			layer.Opaque = append(layer.Opaque, file)
		case was && !is && it.Mode.IsDir():
			layer.Merged = append(layer.Merged, file)
		}
	}
	if maps.Equal(had, items) {
		return layer, nil
	}
	return layer, items.store(stored)
}

// loadListing returns nil if there is none, or if it is damaged.
func loadListing(f *os.File) listing {
	info, err := f.Stat()
	if err != nil {
		return nil
	}
	data := make([]byte, info.Size())
	if _, err := f.ReadAt(data, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil
	}
	items, err := rpc.Unmarshal[listing](data)
	if err != nil {
		return nil
	}
	return items
}

func (l listing) store(f *os.File) error {
	data, err := rpc.Marshal(l)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, 0)
	if err = errors.Join(err, f.Truncate(int64(len(data)))); err != nil {
		return fmt.Errorf("into sbxd's state: %w", err)
	}
	return nil
}
