package changes

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"sbxd/internal/api"
	"sbxd/internal/files/gitimport"
	"sbxd/internal/files/gitsync"
)

// gitExport writes what `sbxd branch` needs, in the format of package gitimport.
type gitExport struct {
	*sandboxFiles
	out        *gitimport.Writer
	hasHistory bool // the objects from before the start are sent too
	checkouts  []*checkout
	trees      map[string]bool // the paths of their working trees
	problems   problems

	sent, distinct int64 // the size of the files, and what they take on disk
	seen           map[inode]bool
}

// writeGitStreams writes those of the two git streams that are among files.
func (s *sandboxFiles) writeGitStreams(files map[fileName]*os.File) error {
	for _, stream := range []api.Stream{api.Git, api.GitWithHistory} {
		if f := files[fileName(stream)]; f != nil {
			out := bufio.NewWriterSize(f, 1<<16)
			if err := cmp.Or(s.writeGitStream(out, stream == api.GitWithHistory), out.Flush()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *sandboxFiles) writeGitStream(out io.Writer, hasHistory bool) error {
	g := &gitExport{
		sandboxFiles: s, out: gitimport.NewWriter(out), hasHistory: hasHistory,
		trees: map[string]bool{}, seen: map[inode]bool{},
	}
	worktrees := map[*checkout][]*checkout{}
	for _, c := range s.checkouts() {
		if c.top().kind == outsideCheckout {
			continue
		}
		g.trees[c.tree.path] = true
		if c.kind == worktreeCheckout {
			worktrees[c.parent] = append(worktrees[c.parent], c)
		} else {
			g.checkouts = append(g.checkouts, c)
		}
	}
	if s.project.overlay == nil || len(g.checkouts) == 0 || g.checkouts[0].kind != projectCheckout {
		g.checkouts = nil // the client says that there is no repository
	}
	for n := 0; n < len(g.checkouts); n++ { // a working tree may reveal more
		c := g.checkouts[n]
		all := append([]*checkout{c}, worktrees[c]...)
		if n == 0 || c.common.now.hasUpper || slices.ContainsFunc(all, wasWrittenTo) {
			g.writeRepository(all)
		}
	}
	return g.out.Close(gitimport.Report{SandboxID: s.record.ID, Problems: g.problems})
}

func wasWrittenTo(c *checkout) bool { return c.dir.now.hasUpper || c.tree.now.hasUpper }

// writeRepository writes a repository, given its checkouts. The main one is first.
func (g *gitExport) writeRepository(checkouts []*checkout) {
	main := checkouts[0]
	r := gitimport.Repository{
		Dir:     api.Bytes(main.common.path),
		Existed: main.common.fileAtStart("HEAD").isFile(),
		SHA256:  main.usesSHA256(),
	}
	shallow, _ := main.common.file("shallow").text(maxLog) // without it, the client refuses the objects
	r.Shallow = slices.DeleteFunc(strings.Fields(shallow), func(id string) bool { return !isObjectID(id) })
	var trees []gitimport.Worktree
	for _, c := range checkouts {
		trees = append(trees, g.addRefs(&r, c, c == main))
	}
	slices.Sort(r.Logged)
	r.Logged = slices.Compact(r.Logged)
	g.out.Repository(r)
	g.writeObjects(main.common, r.SHA256)
	g.writeLFS(main.common, !r.Existed)
	for n, c := range checkouts {
		g.out.Worktree(trees[n])
		if trees[n].Files {
			g.writeWorktree(c, r.SHA256)
		}
	}
}

// addRefs adds what is new in a checkout's refs and reflogs to r, and describes its HEAD.
func (g *gitExport) addRefs(r *gitimport.Repository, c *checkout, isMain bool) gitimport.Worktree {
	tree := gitimport.Worktree{Path: api.Bytes(c.path()), Main: isMain}
	if !isMain && !wasWrittenTo(c) {
		return tree
	}
	was, now := c.atStart(), c.now()
	before, _ := was.allRefs() // without some, more refs count as new
	refs, err := now.allRefs()
	if err != nil {
		g.problems.add("not all refs of %q can be read: %v", c.path(), err)
	}
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		id := refs[name]
		if id == before[name] || name == "refs/stash" || strings.HasPrefix(name, gitsync.HostRefs) {
			continue
		}
		if isMain {
			r.Refs = append(r.Refs, gitimport.Ref{Name: api.Bytes(name), ID: id})
		} else if c.dir.file(name) != nil { // it is private to the worktree
			r.Refs = append(r.Refs, gitimport.Ref{Name: api.Bytes("worktree-refs/" + c.name + "/" + name), ID: id})
		}
	}
	old := map[string]bool{}
	for _, id := range was.stashes(before) {
		old[id] = true
	}
	for _, id := range now.stashes(refs) {
		if isMain && !old[id] {
			r.Stashes, old[id] = append(r.Stashes, id), true
		}
	}
	oldLog, _ := was.reflogs() // as for refs
	for _, entry := range oldLog {
		old[entry.id] = true
	}
	log, ok := now.reflogs()
	if !ok {
		g.problems.add("a reflog of %q is too large or damaged", c.path())
	}
	for _, entry := range log {
		if !old[entry.id] {
			r.Logged = append(r.Logged, entry.id)
		}
	}
	// A merge or a rebase that is under way may be all that names these.
	for _, name := range []string{"MERGE_HEAD", "MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash", "ORIG_HEAD"} {
		if id := readRef(c.dir.file(name)); isObjectID(id) && id != readRef(c.dir.fileAtStart(name)) {
			r.Logged = append(r.Logged, id)
		}
	}
	start, _ := was.head(before)
	head, branch := now.head(refs)
	tree.Head, tree.Branch, tree.Moved = head, api.Bytes(branch), head != start
	tree.Files = c.kind == projectCheckout || wasWrittenTo(c) && (c.tree.exists() || c.dir.written()["index"] != nil)
	return tree
}

// eachFile calls use with each regular file that is depth directories below l, and the names that lead to it, joined by
// slashes. Unless all is set, only what the sandbox wrote counts.
func (l location) eachFile(depth int, all bool, use func(name string, file *node)) {
	var visit func(d directory, prefix string, depth int)
	visit = func(d directory, prefix string, depth int) {
		listed := d
		listed.hasLower = d.hasLower && all
		entries := l.entries(listed, true)
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			if n := entries[name]; depth > 0 && n.isDir() {
				visit(l.enter(d, n), path.Join(prefix, name), depth-1)
			} else if depth == 0 && n.isRegular() {
				use(path.Join(prefix, name), n)
			}
		}
	}
	visit(l.now, "", depth)
}

// subdirectory is below for one name, which may be only in the lowest layer.
func (l location) subdirectory(name string) location {
	l.path, l.now = path.Join(l.path, name), l.enter(l.now, l.entries(l.now, true)[name])
	return l
}

// writeObjects writes each pack as it is, and the loose objects as one more.
func (g *gitExport) writeObjects(common location, useSHA256 bool) {
	loose, packs := &objects{}, 0
	nextPack := func() string {
		packs++
		return fmt.Sprint(gitimport.PackEntry, "/", packs-1)
	}
	seen := map[inode]bool{} // a hard link holds nothing new
	common.subdirectory("objects").eachFile(1, g.hasHistory, func(name string, file *node) {
		dir, base, _ := strings.Cut(name, "/")
		isPack := dir == "pack" && packName().MatchString(base)
		isOld := isPack && !g.hasHistory && common.path == g.checkouts[0].common.path && slices.Contains(g.record.Git.Packs, base)
		if seen[file.inode] || isOld || !isPack && !isObjectID(dir+base) {
			return
		}
		seen[file.inode] = true
		if !isPack {
			g.addLoose(loose, file)
		} else if g.fits(file) {
			g.out.Pieces(nextPack(), file.copyTo)
		}
	})
	if loose.count > 0 {
		g.out.Pieces(nextPack(), func(out io.Writer) error { return loose.writePack(out, newHash(useSHA256)) })
	}
}

// addLoose reads the whole object first, since one that is cut short would spoil the pack of all the others.
func (g *gitExport) addLoose(loose *objects, file *node) {
	err := loose.addLoose(file)
	if err == nil {
		err = loose.reader.read(file, func(_ byte, size int64, content io.Reader) error {
			_, err := io.CopyN(io.Discard, content, size)
			return err
		})
		if err != nil {
			loose.loose, loose.count = loose.loose[:len(loose.loose)-1], loose.count-1
		}
	}
	if err != nil {
		g.problems.add("%q is damaged: %v", file.path(), err)
		return
	}
	loose.stored += file.stored()
}

func (g *gitExport) writeLFS(common location, all bool) {
	seen := map[string]bool{}
	common.subdirectory("lfs").subdirectory("objects").eachFile(2, all, func(name string, file *node) {
		if id := path.Base(name); len(id) == 64 && isObjectID(id) && !seen[id] && g.fits(file) {
			seen[id] = true
			g.out.File(gitimport.LFSEntry+"/"+id, false, file.size, file.copyTo)
		}
	})
}

// fits counts a file, unless holes or hard links would make the stream far larger than the workspace is on disk.
func (g *gitExport) fits(file *node) bool {
	if !g.seen[file.inode] {
		g.seen[file.inode] = true
		g.distinct += file.stored()
	}
	if file.size > maxGrowth*g.distinct+maxInflated-g.sent {
		g.problems.add("%q is far larger than the room that it takes on disk; `sbxd cp` copies it", file.path())
		return false
	}
	g.sent += file.size
	return true
}
