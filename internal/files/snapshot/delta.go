package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/subpath"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

// DeltaTarget says where Delta puts its layer.
type DeltaTarget struct {
	Dir      string   // the directory to make
	Listing  *os.File // the worker lists the source in it
	Baseline *os.File // the listing of the baseline
	Previous *os.File // the Listing of the last delta, or else Baseline again
	Earlier  string   // the Dir of the last delta, if there was one
	Fixed    []string // files that stay as they were
}

type deltaRequest struct {
	Source Source
	Owner  runtime.Owner
	Fixed  []string
}

// The call comes with the source, the directory to fill, the three listings, and perhaps the earlier layer.
const deltaMethod rpc.Method[deltaRequest, []string] = "delta"

// Delta makes a layer with the files of the project that may differ from its baseline, and whiteouts for those that
// are gone. It leaves out git's own files. It returns those of the fixed files that have changed.
func (w *Worker) Delta(ctx context.Context, source Source, from *os.File, target DeltaTarget) ([]string, error) {
	mounts, err := w.openForCopy(from, target.Dir)
	if err != nil {
		return nil, err
	}
	defer release(mounts...)
	files := append(slices.Clone(mounts), target.Listing, target.Baseline, target.Previous)
	earlier, err := worker.ReadOnlyMount(unix.AT_FDCWD, target.Earlier, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil {
		defer release(earlier)
		files = append(files, earlier)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	changed, err := deltaMethod.Call(ctx, w.process.Conn, deltaRequest{source, w.owner, target.Fixed}, files...)
	return changed, w.explain(err)
}

// workingFiles returns the regular files and symlinks that are not git's own.
func (l listing) workingFiles() listing {
	files := maps.Clone(l)
	maps.DeleteFunc(files, func(file string, it item) bool {
		return it.Mode.IsDir() || it.Mode == whiteout || strings.Contains("/"+file+"/", "/.git/")
	})
	return files
}

func (r *reader) delta(request deltaRequest, files []*os.File) (changed []string, err error) {
	from, to, stored := files[0], files[1], files[2]
	baseline, previous := loadListing(files[3]), loadListing(files[4])
	if baseline == nil {
		return nil, errors.New("the list of the files that the sandbox started with is damaged; bring files in with `sbxd cp`")
	}
	baseline = baseline.workingFiles()

	// A file that the user has begun to ignore would otherwise look deleted.
	top := r.topOf(Project)
	top.tracked = map[string]bool{}
	maps.Copy(top.tracked, r.tracked)
	for _, known := range []listing{baseline, previous.workingFiles()} {
		for file := range known {
			for file = path.Join(r.prefix, file); file != "" && !top.tracked[file]; file = subpath.Parent(file) {
				top.tracked[file] = true
			}
		}
	}
	l := r.newLister(request.Source, from)
	l.outputs = true
	items, err := l.list(top)
	if err != nil {
		return nil, err
	}
	items = items.workingFiles()
	fixed := listing{}
	for _, file := range request.Fixed {
		was, had := previous[file]
		if now := items[file].Stamp; had && (was.Stamp.Size != now.Size || was.Stamp.Modified != now.Modified) {
			changed = append(changed, file)
		}
		if had && was != baseline[file] { // it was synced before it became a policy file
			fixed[file] = was
		}
		delete(baseline, file)
		delete(items, file)
	}
	layer := difference(baseline, items)
	if err := newCopier(l, to, request.Owner).update(nil, layer); err != nil {
		return nil, err
	}
	if len(fixed) > 0 && len(files) > 5 {
		whole := difference(nil, fixed)
		maps.Copy(whole, layer)
		if err := newCopier(&lister{source: int(files[5].Fd())}, to, request.Owner).update(layer, whole); err != nil {
			return nil, err
		}
	}
	for _, file := range request.Fixed {
		if was, had := previous[file]; had {
			items[file] = was
		}
	}
	return changed, items.store(stored)
}

// difference returns the layer that turns one list of files into another.
func difference(had, now listing) listing {
	layer := listing{"": {Mode: fs.ModeDir | 0o755}}
	add := func(file string, it item) {
		for ; ; file, it = subpath.Parent(file), layer[""] {
			if _, listed := layer[file]; listed {
				return
			}
			layer[file] = it
		}
	}
	for file, it := range now {
		if old, there := had[file]; !there || old != it {
			add(file, it)
		}
	}
	for file := range had {
		if _, stays := now[file]; !stays {
			add(file, item{Mode: whiteout})
		}
	}
	layer.dropOrphans() // a file may have taken the place of a directory
	return layer
}
