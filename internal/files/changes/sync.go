package changes

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/files/apply"
	"sbxd/internal/files/gitsync"
	"sbxd/internal/files/workspace"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/subpath"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

const syncMethod rpc.Method[request, rpc.None] = "sync"

const (
	nextLayer, nextRefs, nextBases      fileName = "next layer", "next refs", "next bases"
	stateOutput, offerInput, syncOutput fileName = "state", "offer", "sync"
)

// SyncPipes join the worker of a sync to the client, and to the worker that writes into the sandbox.
type SyncPipes struct {
	State, Offer *os.File // see package gitsync; without them, the files of an unfinished sync are written again
	Out          *os.File // see apply.GitPlan
}

// WriteSync has a worker write what changes in a sandbox from its last sync to the next. It also stores the refs of next.
func WriteSync(ctx context.Context, w *workspace.Workspace, next workspace.Synced, pipes SyncPipes, group runtime.Cgroup) error {
	inputs, err := openInputs(w, true)
	defer closeFiles(inputs)
	if err != nil {
		return err
	}
	var layerErr, basesErr error
	inputs[nextLayer], layerErr = worker.ReadOnlyMount(unix.AT_FDCWD, next.Layer(), unix.AT_SYMLINK_NOFOLLOW)
	inputs[nextRefs], err = os.OpenFile(next.Refs(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	inputs[nextBases], basesErr = os.OpenFile(next.Bases(), os.O_RDWR|os.O_CREATE, 0o600)
	if err := errors.Join(layerErr, err, basesErr); err != nil {
		return err
	}
	process, err := startWorker(w, inputs, group)
	if err != nil {
		return err
	}
	defer process.Close()
	defer context.AfterFunc(ctx, process.Kill)()
	streams := map[fileName]*os.File{syncOutput: pipes.Out}
	if pipes.Offer != nil {
		streams[stateOutput], streams[offerInput] = pipes.State, pipes.Offer
	}
	r, files := newRequest(w, inputs, streams)
	_, err = syncMethod.Call(ctx, process.Conn, r, files...)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return process.Explain(err)
}

// syncWriter writes the user's changes as a stream for package apply.
type syncWriter struct {
	out        *bufio.Writer
	last, next *overlay
	record     *workspace.Workspace
	// Where the user has taken a version of the sandbox's since the last sync, that is the base of the merge.
	applied apply.Record
	taken   map[string]gitsync.Base // in commits, and without the files that were written already
}

// pendingSync is what the next sync has to know of an offer, should this one be killed.
type pendingSync struct {
	Bases []gitsync.Base        `json:"bases,omitempty"`
	Head  string                `json:"head,omitempty"` // the sandbox's, beforehand
	Index []gitsync.IndexChange `json:"index,omitempty"`
}

// writeSync runs in the worker.
func writeSync(record *workspace.Workspace, files map[fileName]*os.File, read attributeReader) error {
	project, git, err := openOverlays(record, files, read)
	if err != nil {
		return err
	}
	next := *project
	next.synced = &layer{root: files[nextLayer]}
	w := &syncWriter{out: bufio.NewWriterSize(files[syncOutput], 1<<16), last: project, next: &next, record: record}

	repository := newRepositorySync(newSandboxFiles(record, project, git, nil))
	state, err := repository.readState()
	if err != nil {
		return err
	}
	offered := bufio.NewReader(files[offerInput])
	offer, pending, err := getOffer(state, offered, files)
	if err != nil {
		return err
	}
	var plan apply.GitPlan
	if files[offerInput] == nil {
		plan, err = repository.planRecovery(state, pending)
	} else {
		plan, err = repository.plan(state, offer)
	}
	if err != nil {
		return err
	}
	if err := cmp.Or(json.NewEncoder(w.out).Encode(plan), storeRefs(files[nextRefs], git.syncedRefs, offer.Update)); err != nil {
		return err
	}
	if _, err := io.CopyN(w.out, offered, plan.Pack.Size+plan.Pack.IndexSize); err != nil {
		return fmt.Errorf("pass on the commits: %w", err)
	}

	w.applied, err = readApplied(files)
	if err != nil {
		return err
	}
	w.taken = map[string]gitsync.Base{}
	for _, base := range pending.Bases {
		w.taken[string(base.Path)] = base
	}
	err = w.visit("", topAtStart, topAtStart)
	if err == nil {
		err = w.writeReverted()
	}
	return cmp.Or(err, project.err(), git.err(), next.synced.err, w.out.Flush())
}

// getOffer asks the client, and stores a part of its offer. With no client, there is only the stored part.
func getOffer(state gitsync.State, offered *bufio.Reader, files map[fileName]*os.File) (offer gitsync.Offer, pending pendingSync, err error) {
	if files[offerInput] == nil {
		err = json.NewDecoder(files[nextBases]).Decode(&pending)
		return offer, pending, err
	}
	if err := json.NewEncoder(files[stateOutput]).Encode(state); err != nil {
		return offer, pending, err
	}
	line, err := offered.ReadBytes('\n')
	if err := cmp.Or(err, json.Unmarshal(line, &offer)); err != nil {
		return offer, pending, fmt.Errorf("read what the client offers: %w", err)
	}
	pending = pendingSync{offer.Bases, state.Now.Head, offer.Index}
	return offer, pending, json.NewEncoder(files[nextBases]).Encode(pending)
}

func storeRefs(to io.Writer, last *syncedRefs, update *gitsync.Update) error {
	switch {
	case update != nil:
		return json.NewEncoder(to).Encode(storedRefs{syncedRefsFormat, update.Record})
	case last != nil:
		return json.NewEncoder(to).Encode(storedRefs{syncedRefsFormat, last.Refs})
	}
	return nil
}

// visit compares a directory at the last sync and at the next. What is in neither's layer is the baseline's in both.
func (w *syncWriter) visit(dir string, last, next directory) error {
	names := w.last.syncedEntries(dir)
	maps.Copy(names, w.next.syncedEntries(dir))
	if last.hasLower != next.hasLower {
		w.last.base.list(dir, names)
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		file, before, after := join(dir, name), w.last.lookup(last, name), w.next.lookup(next, name)
		if w.isFixed(file) {
			continue
		}
		if err := w.write(file, before, after); err != nil {
			return err
		}
		if before.isDir() || after.isDir() {
			if err := w.visit(file, w.last.enter(last, before), w.next.enter(next, after)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *syncWriter) write(file string, before, after *node) error {
	if same, err := sameFile(before, after); same || err != nil || !before.isFile() && !after.isFile() {
		return err
	}
	if before == nil && !w.last.sealed(subpath.Parent(file)) { // the sandbox has it already, if it was ignored at the start
		if linked := w.last.links.find(file); w.last.synced.find(file) == nil {
			before = linked
		}
	}
	return w.writeChange(file, before, after)
}

// isFixed reports whether a sync leaves a file alone, or a directory on the way to it.
func (w *syncWriter) isFixed(file string) bool {
	covers := func(fixed api.Bytes) bool { return strings.HasPrefix(file+"/", string(fixed)+"/") }
	return slices.ContainsFunc(w.record.Unsynced(), covers) || !apply.MayWrite(file)
}

// writeReverted adds the files that the user has merged, and in a later commit put back as they were at the last sync.
func (w *syncWriter) writeReverted() error {
	for _, file := range slices.Sorted(maps.Keys(w.taken)) {
		if !w.taken[file].ChangedAgain || w.applied[file] != nil || w.isFixed(file) {
			continue
		}
		_, n := w.next.walk(topAtStart, file)
		if err := w.writeChange(file, n, n); err != nil {
			return err
		}
	}
	return nil
}

func (w *syncWriter) writeChange(file string, before, after *node) error {
	last, lastErr := currentSource(before)
	now, err := currentSource(after)
	if err := cmp.Or(lastErr, err); err != nil {
		return err
	}
	if err := apply.CheckResolved(w.record.Name, file, last, now); err != nil {
		return err
	}
	bases := apply.SyncBases{Last: last}
	if read := w.applied[file]; read != nil {
		bases.Applied, err = read()
		if err != nil {
			return fmt.Errorf("read what was last applied: %w", err)
		}
	}
	var own *apply.Source
	if taken, ok := w.taken[file]; ok {
		delete(w.taken, file)
		if taken.Copied {
			bases.Copied = &taken.Applied
		} else {
			bases.Merged, bases.Fork = &taken.Applied, taken.Fork
		}
		_, n := w.last.walk(topNow, file)
		own, err = currentSource(n)
		if err != nil {
			return err
		}
	}
	return apply.WriteSyncChange(w.out, file, bases, own, now)
}
