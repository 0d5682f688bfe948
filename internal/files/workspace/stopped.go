package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/api"
	"sbxd/internal/sys/disk"
	"sbxd/internal/sys/subpath"
	"sbxd/internal/sys/thread"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

// viewWorkDir is the work directory of a writable view's overlay. It leaves the sandbox's own alone.
const viewWorkDir = "view-work"

// View is a stopped sandbox's filesystem: a cow project and cow mounts, and outside those only what the sandbox wrote.
type View struct {
	Mount *os.File // detached
	// Incomplete is set if the project lacks ignored files that the sandbox had from the caller's own directory.
	Incomplete bool
	// IncompleteMounts are the cow mounts that lack files in the same way.
	IncompleteMounts []string

	lock     *os.File
	writable bool
}

// ViewOptions describe a view.
type ViewOptions struct {
	User     runtime.Owner // of the sandbox
	Writable bool          // without it, the view needs no room on the disk
	Own      []string      // sbxd's own files, by their real paths

	gitTop string // where to mount a git directory outside the project, if that is wanted
}

// OpenView mounts a stopped sandbox's layers. It waits for any view that is writable, and a writable one for all others.
func (w *Workspace) OpenView(ctx context.Context, options ViewOptions) (*View, error) {
	lock, err := w.lockViews(ctx, options.Writable)
	if err != nil {
		return nil, err
	}
	return w.mountView(lock, options)
}

// mountView takes over the lock.
func (w *Workspace) mountView(lock *os.File, options ViewOptions) (*View, error) {
	b := &viewBuilder{ViewOptions: options, w: w, view: &View{lock: lock, writable: options.Writable}}
	b.openProject()
	defer b.live.Close()
	err := thread.Disposable(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		return b.build()
	})
	if err != nil {
		lock.Close()
		return nil, fmt.Errorf("mount the workspace of %s: %w", w.Name, err)
	}
	return b.view, nil
}

// Close makes sure that what was written is on disk.
func (v *View) Close() error {
	defer v.lock.Close()
	v.Mount.Close()
	if !v.writable {
		return nil
	}
	return os.NewSyscallError("sync", unix.Syncfs(int(v.lock.Fd())))
}

func (w *Workspace) lockViews(ctx context.Context, writable bool) (*os.File, error) {
	how := unix.LOCK_SH
	if writable {
		how = unix.LOCK_EX
	}
	return disk.AwaitLock(ctx, w.dir, how)
}

// foreign lists the paths at which the sandbox had something that the workspace does not store.
func (w *Workspace) foreign() (paths []string) {
	if w.Root != nil {
		paths = api.Convert[string](w.Root.Shares)
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == string(w.Project) || w.inCowMount(path, path) })
	for _, policy := range w.Policies {
		paths = append(paths, filepath.Join(string(w.Project), string(policy)))
	}
	if w.Project != "" && w.Mode != api.CopyOnWrite {
		paths = append(paths, string(w.Project))
	}
	return paths
}

// SharedAt returns the mount, volume or live project that a path is in. A view has nothing of those.
func (w *Workspace) SharedAt(path string) (target string, shared bool) {
	for _, target := range w.foreign() {
		holdsProject := w.InProject(path) && below(target, []string{string(w.Project)}) != nil
		if subpath.Within(path, target) && !holdsProject && !w.inCowMount(target, path) {
			return target, true
		}
	}
	return "", false
}

// InProject reports whether an absolute path in the sandbox is in a cow project.
func (w *Workspace) InProject(path string) bool {
	return w.Mode == api.CopyOnWrite && subpath.Within(path, string(w.Project))
}

// viewBuilder mounts a view, on a thread that has a mount namespace of its own.
type viewBuilder struct {
	ViewOptions
	w     *Workspace
	view  *View
	stage *runtime.Root
	live  *os.File      // a detached mount of the caller's project, or nil
	owner runtime.Owner // of the caller's files
}

// viewLayer is one overlay of a view.
type viewLayer struct {
	RootLayer
	lower []string
	file  bool // it is no overlay, but the copy of a cow file
}

// openProject leaves out a project with other mounts in it, since a layer would show what lies under those.
func (b *viewBuilder) openProject() {
	who, project := b.w.Caller, string(b.w.Project)
	b.owner = runtime.Owner{UID: who.UID, GID: who.GID}
	if b.w.Mode != api.CopyOnWrite {
		return
	}
	from, err := Host{Caller: who, Own: b.Own}.open(project)
	if err != nil {
		return
	}
	defer from.Close()
	b.owner = from.owner
	if from.Name() == project && from.info.IsDir() && len(mountsBelow(project, b.Own)) == 0 && below(project, b.Own) == nil {
		b.live, _ = worker.ReadOnlyMount(int(from.Fd()), "", unix.AT_EMPTY_PATH) // without it, the view is incomplete
	}
}

func (b *viewBuilder) build() (err error) {
	b.stage, err = runtime.NewRoot("", nil)
	if err != nil {
		return err
	}
	defer b.stage.Close() // the thread may take a while to end, and its overlays must not outlast the view's lock
	layers := b.withMounts(b.layers())
	top, err := b.mount(layers[0], layers[1:])
	if err != nil {
		return err
	}
	for i, layer := range layers[1:] {
		tree, err := b.mount(layer, layers[i+2:])
		if err != nil {
			return err
		}
		if err := attach(tree, top, layer.Path); err != nil {
			return err
		}
	}
	if b.Writable {
		if err := b.protect(top); err != nil {
			return err
		}
	}
	b.view.Mount, err = top.Detach(b.Writable)
	return err
}

// layers lists the overlays. Each comes after any that it lies within.
func (b *viewBuilder) layers() (layers []viewLayer) {
	for _, layer := range b.w.RootLayers() {
		layers = append(layers, viewLayer{RootLayer: layer})
	}
	if layers == nil {
		layers = []viewLayer{{RootLayer: RootLayer{Path: "/"}}}
	}
	if b.w.Mode != api.CopyOnWrite {
		return layers
	}
	if b.gitTop != "" {
		layers = append(layers, b.gitLayer())
	}
	upper, base := b.w.ProjectLayers()
	return append(layers, viewLayer{RootLayer{string(b.w.Project), upper}, append([]string{base}, b.ignoredLayers()...), false})
}

// ignoredLayers returns the project's layers below its fixed copy.
func (b *viewBuilder) ignoredLayers() (layers []string) {
	if links, err := bindLinks(b.stage, b.w.ProjectLinks(), b.User); err == nil {
		layers = []string{links.Path()}
	}
	if layers != nil && len(b.w.Live) == 0 {
		return layers
	}
	live, err := b.bindLive()
	if err != nil {
		b.view.Incomplete = true
		return layers
	}
	return append(layers, live)
}

func (b *viewBuilder) bindLive() (string, error) {
	if b.live == nil {
		return "", fs.ErrNotExist
	}
	at, err := b.stage.NewTree()
	if err != nil {
		return "", err
	}
	if err := unix.MoveMount(int(b.live.Fd()), "", unix.AT_FDCWD, at.Path(), unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return "", err
	}
	return b.bindMapped(at.Path(), b.owner)
}

// bindMapped shows the caller's files in dir as the sandbox's user's.
func (b *viewBuilder) bindMapped(dir string, owner runtime.Owner) (string, error) {
	f, err := os.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return "", err
	}
	defer f.Close()
	tree, err := b.stage.BindMapped(f, owner, b.User)
	return tree.Path(), err
}

// mount mounts one overlay, with mount points for the later ones that lie within it.
func (b *viewBuilder) mount(layer viewLayer, later []viewLayer) (runtime.Tree, error) {
	if layer.file {
		return b.bindFile(layer)
	}
	var points []string
	for _, inner := range later {
		points = append(points, below(layer.Path, []string{inner.Path})...)
	}
	skeleton, err := b.makeDirectories(points)
	if err == nil {
		err = makeFilePoints(skeleton, layer, later)
	}
	if err != nil {
		return runtime.Tree{}, err
	}
	empty, err := b.makeDirectories(nil) // an overlay needs two layers
	if err != nil {
		return runtime.Tree{}, err
	}
	switch {
	case layer.Upper == "":
		return b.overlay("", skeleton, empty)
	case b.Writable:
		return b.overlay(layer.Upper, append(layer.lower, skeleton)...)
	case points == nil:
		return b.overlay("", slices.Concat([]string{layer.Upper}, layer.lower, []string{empty})...)
	}
	// On top, the mount points are there even if the workload renamed a directory above them.
	return b.overlay("", slices.Concat([]string{skeleton, layer.Upper}, layer.lower)...)
}

func (b *viewBuilder) makeDirectories(paths []string) (string, error) {
	tree, err := b.stage.NewTree()
	root := runtime.Owner{}.OnHost()
	for _, path := range paths {
		err = errors.Join(err, os.MkdirAll(filepath.Join(tree.Path(), path), 0o755))
		for ; path != "."; path = filepath.Dir(path) {
			err = errors.Join(err, os.Chown(filepath.Join(tree.Path(), path), root.UID, root.GID))
		}
	}
	return tree.Path(), err
}

// overlay is read-only if there is no upper directory.
func (b *viewBuilder) overlay(upper string, lower ...string) (runtime.Tree, error) {
	tree, err := b.stage.NewTree()
	if err != nil {
		return tree, err
	}
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`, ":", `\:`).Replace
	escaped := make([]string, len(lower))
	for i, dir := range lower {
		escaped[i] = escape(dir)
	}
	options := "index=off,metacopy=off,lowerdir=" + strings.Join(escaped, ":")
	if upper == "" {
		options += ",redirect_dir=follow"
	} else {
		work := filepath.Join(filepath.Dir(upper), viewWorkDir)
		if err := errors.Join(disk.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
			return tree, err
		}
		options += ",redirect_dir=on,volatile,upperdir=" + escape(upper) + ",workdir=" + escape(work)
	}
	err = unix.Mount("overlay", tree.Path(), "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
	return tree, os.NewSyscallError("mount an overlay", err)
}

// attach mounts a tree at a path in top, and follows no symlink on the way.
func attach(tree, top runtime.Tree, path string) error {
	dir, err := os.OpenFile(top.Path(), unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS}
	point, err := unix.Openat2(int(dir.Fd()), path, how)
	if err != nil {
		return fmt.Errorf("the sandbox moved %s, so files can only be copied out: %w", path, err)
	}
	defer unix.Close(point)
	return os.NewSyscallError("move_mount", unix.MoveMount(unix.AT_FDCWD, tree.Path(), point, "", unix.MOVE_MOUNT_T_EMPTY_PATH))
}

// protect makes read-only what the sandbox could not write to its own layers, such as policy files.
func (b *viewBuilder) protect(top runtime.Tree) error {
	for _, path := range b.w.foreign() {
		if b.w.Mode == api.CopyOnWrite && subpath.Within(string(b.w.Project), path) || path == b.gitTop {
			continue
		}
		part, err := b.stage.BindBelow(top, "."+path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			continue
		} else if err != nil {
			return err
		}
		if err := unix.MountSetattr(unix.AT_FDCWD, part.Path(), 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
			return os.NewSyscallError("mount_setattr", err)
		}
		if err := attach(part, top, path); err != nil {
			return err
		}
	}
	return nil
}
