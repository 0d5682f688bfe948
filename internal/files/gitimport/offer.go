package gitimport

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/files/apply"
	"sbxd/internal/files/gitsync"
	"sbxd/internal/sys/caller"
)

// Offered says what an offer does to a sandbox's repository.
type Offered struct {
	gitsync.Decision
	Moved   bool   // HEAD gets another commit
	Problem string // why only the files are synced
	Unseen  Unseen // for the merge into the branch that is checked out
}

// Offer writes what `sbxd sync` brings into a sandbox's repository. It only reads the user's own.
func Offer(ctx context.Context, who caller.Caller, project string, state gitsync.State, out io.Writer) (Offered, error) {
	filesOnly := func(problem string) (Offered, error) {
		return Offered{Problem: problem}, json.NewEncoder(out).Encode(gitsync.Offer{})
	}
	if !state.Repository || state.Problem != "" {
		return filesOnly(state.Problem)
	}
	g, err := newGit(ctx, who)
	if err != nil {
		return filesOnly("there is no git in your PATH")
	}
	o := &offering{state: state}
	err = who.Do(func() (err error) {
		o.repository, err = openProject(g, project)
		return err
	})
	if err != nil {
		return filesOnly("your git finds no repository at the top of the project")
	}
	err = who.Do(func() error { return o.write(out) })
	return Offered{Decision: o.decision, Moved: o.decision.Commit != state.Now.Head, Unseen: o.missed}, err
}

type offering struct {
	*repository
	state    gitsync.State
	decision gitsync.Decision
	missed   Unseen
}

func (o *offering) write(out io.Writer) error {
	host, err := o.currentRefs()
	if err != nil {
		return err
	}
	o.decision = gitsync.Decide(o.state, host, o.leadsTo)
	offer := gitsync.Offer{Update: &o.decision.Update}
	if o.decision.Commit != o.state.Now.Head {
		offer.Index, err = o.treeChanges(o.state.Now.Head, o.decision.Commit)
		if err != nil {
			return err
		}
	}
	if slices.ContainsFunc(o.decision.Merges, func(m gitsync.Merge) bool { return m.Current }) {
		o.missed, err = o.unseen(host.Head)
		if err != nil {
			return err
		}
	}
	offer.Bases, err = o.bases(host.Head)
	if err != nil {
		return err
	}
	shallow, _ := os.ReadFile(filepath.Join(o.common, "shallow")) // most repositories have none
	offer.Shallow = strings.Fields(string(shallow))

	// The files lose their names before they are sent, which may take long.
	var pack, index *os.File
	offer.Pack, pack, index, err = o.makePack(host.Head)
	defer pack.Close()
	defer index.Close()
	if err != nil {
		return err
	}
	if err := json.NewEncoder(out).Encode(offer); err != nil || offer.Pack.ID == "" {
		return err
	}
	_, err = io.Copy(out, io.MultiReader(pack, index))
	return err
}

func (o *offering) currentRefs() (gitsync.Refs, error) {
	refs := gitsync.Refs{IDs: map[string]string{}}
	refs.Branch, _ = o.run("symbolic-ref", "--quiet", "HEAD")        // it may be detached
	refs.Head, _ = o.run("rev-parse", "--quiet", "--verify", "HEAD") // or have no commit yet
	if !gitsync.Covers(refs.Branch) {
		refs.Branch = ""
	}
	out, err := o.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
	for line := range strings.Lines(out) {
		if fields := strings.Fields(line); len(fields) == 2 && gitsync.Covers(fields[0]) {
			refs.IDs[fields[0]] = fields[1]
		}
	}
	if id := refs.IDs[refs.Branch]; id != "" { // the user may have just committed
		refs.Head = id
	}
	return refs, err
}

// leadsTo is a gitsync.Ancestry. Nothing but an object id of the sandbox's gets to git.
func (o *offering) leadsTo(tip, id string) bool {
	if !objectID().MatchString(tip) || !objectID().MatchString(id) {
		return false
	}
	_, err := o.run("merge-base", "--is-ancestor", id, tip)
	return err == nil
}

// treeChanges compares two commits, of which the first may be "".
func (o *offering) treeChanges(from, to string) (changes []gitsync.IndexChange, err error) {
	if from == "" {
		from, err = o.run("hash-object", "-t", "tree", "--stdin")
		if err != nil {
			return nil, err
		}
	}
	return o.diffTree("", from, to)
}

func (o *offering) diffTree(input string, args ...string) (changes []gitsync.IndexChange, err error) {
	out, err := o.feed(input, append([]string{"diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none"}, args...)...)
	object := func(octal, id string) gitsync.Object {
		if mode, _ := strconv.ParseUint(octal, 8, 32); mode != 0 {
			return gitsync.Object{Mode: uint32(mode), ID: id}
		}
		return gitsync.Object{}
	}
	for pair := range slices.Chunk(records(out), 2) {
		f := strings.Fields(strings.TrimPrefix(pair[0], ":"))
		if len(pair) != 2 || len(f) != 5 {
			return nil, fmt.Errorf("git diff-tree wrote %.100q", pair)
		}
		changes = append(changes, gitsync.IndexChange{Path: api.Bytes(pair[1]), Old: object(f[0], f[2]), New: object(f[1], f[3])})
	}
	return changes, err
}

// makePack packs what the sandbox's refs are to gain. If that is nothing, the result has no ID.
func (o *offering) makePack(head string) (described apply.Pack, pack, index *os.File, err error) {
	notAnID := func(id string) bool { return !objectID().MatchString(id) }
	wanted := slices.AppendSeq([]string{head}, maps.Values(o.decision.Set))
	for _, m := range o.decision.Merges {
		wanted = append(wanted, m.From)
	}
	had := slices.AppendSeq(append(slices.Clone(o.state.Recent), o.state.Now.Head), maps.Values(o.state.Now.IDs))
	shared, err := o.kinds(slices.DeleteFunc(had, notAnID))
	if err != nil {
		return described, nil, nil, err
	}
	revisions := slices.DeleteFunc(wanted, func(id string) bool { return notAnID(id) || shared[id] != "" })
	if len(revisions) == 0 {
		return described, nil, nil, nil
	}
	for id := range shared {
		if !notAnID(id) {
			revisions = append(revisions, "^"+id)
		}
	}

	dir, err := os.MkdirTemp("", "sbxd-sync-")
	if err != nil {
		return described, nil, nil, err
	}
	defer os.RemoveAll(dir)
	pack, err = os.Create(filepath.Join(dir, "new.pack"))
	if err != nil {
		return described, nil, nil, err
	}
	input := strings.NewReader(terminated(revisions, "\n"))
	err = o.pipe(input, pack, "pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset", "--missing=allow-promisor")
	if err == nil {
		described.ID, err = o.run("index-pack", pack.Name())
	}
	if err == nil {
		index, err = os.Open(filepath.Join(dir, "new.idx"))
	}
	if err != nil {
		return described, pack, nil, err
	}
	var packErr, indexErr error
	described.Size, packErr = measure(pack)
	described.IndexSize, indexErr = measure(index)
	return described, pack, index, errors.Join(packErr, indexErr)
}

// measure returns a file's size, and goes to its start.
func measure(f *os.File) (int64, error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	return size, err
}
