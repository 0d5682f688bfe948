// Package kernel finds a guest's kernel and its modules, and makes the initramfs that it starts from.
package kernel

import (
	"bufio"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cavaliergopher/cpio"
	"golang.org/x/sys/unix"
)

// Kernel is a kernel that can be a guest's.
type Kernel struct {
	Image, ModulesDir string
	modules           *Modules
	early             []string // the files of earlyModules
}

// earlyModules are what a guest needs until it has mounted the rest.
var earlyModules = []string{"virtio_mmio", "virtio_console", "virtio_net", "virtiofs"}

// EarlyDir has those in the initramfs, under names in whose order they are to be loaded.
const EarlyDir = "/modules"

// Find checks a kernel and its modules directory. Either may be empty, for the host's own or the one that goes with the other.
func Find(image, modulesDir string) (*Kernel, error) {
	const remedy = `install your distribution's kernel package (Debian: linux-image-cloud-amd64, Fedora: kernel-core), ` +
		`and unless the host runs that one, have the administrator name it in "vm": {"kernel": FILE}`
	if err := checkLevel(modulesDir); err != nil {
		return nil, err
	}
	var host unix.Utsname
	if err := unix.Uname(&host); err != nil {
		return nil, err
	}
	release := unix.ByteSliceToString(host.Release[:])
	images := []string{image}
	if image == "" {
		if modulesDir != "" {
			release = filepath.Base(modulesDir)
		}
		images = []string{"/boot/vmlinuz-" + release, "/lib/modules/" + release + "/vmlinuz", "/boot/Image-" + release}
	}
	i := slices.IndexFunc(images, func(path string) bool { info, err := os.Stat(path); return err == nil && info.Mode().IsRegular() })
	if i < 0 {
		return nil, fmt.Errorf("a VM needs a kernel, and there is no file %s; %s", images[0], remedy)
	}
	k := &Kernel{Image: images[i], ModulesDir: modulesDir}
	if modulesDir == "" {
		k.ModulesDir = modulesOf(k.Image)
	}
	var err error
	if k.modules, err = ReadModules(k.ModulesDir); err != nil {
		return nil, fmt.Errorf(`a VM needs the modules of %s: %w; install that kernel's package, or run depmod, `+
			`or have the administrator name their directory in "vm": {"modules": DIR}`, k.Image, err)
	}
	if k.early, err = k.modules.Files(earlyModules...); err != nil {
		return nil, fmt.Errorf("the kernel %s cannot be a guest's, because %w in %s; "+
			"install the rest of its modules (Ubuntu: linux-modules-extra, Fedora: kernel-modules), or %s", k.Image, err, k.ModulesDir, remedy)
	}
	if err := k.checkRelease(); err != nil {
		return nil, err
	}
	return k, nil
}

// modulesOf follows the two layouts of distributions: ROOT/boot/vmlinuz-RELEASE, and vmlinuz among the modules.
func modulesOf(image string) string {
	if real, err := filepath.EvalSymlinks(image); err == nil {
		image = real
	}
	_, release, named := strings.Cut(filepath.Base(image), "-")
	if !named {
		return filepath.Dir(image)
	}
	return filepath.Join(filepath.Dir(image), "../lib/modules", release)
}

const self = "/proc/self/exe"

// Identity changes whenever WriteTo would write something else.
func (k *Kernel) Identity() (parts []string, err error) {
	for _, path := range []string{self, k.Image, filepath.Join(k.ModulesDir, "modules.dep")} {
		var st unix.Stat_t
		if err := unix.Stat(path, &st); err != nil {
			return nil, &os.PathError{Op: "stat", Path: path, Err: err}
		}
		parts = append(parts, fmt.Sprint(path, st.Ino, st.Size, st.Mtim))
	}
	return parts, nil
}

// The files that WriteTo writes.
const (
	ImageFile     = "kernel"
	InitramfsFile = "initramfs"
)

// WriteTo fills a directory with a copy of the kernel, which only root may be able to read, and with an initramfs whose
// init is this binary.
func (k *Kernel) WriteTo(dir string) error {
	image, err := os.ReadFile(k.Image)
	if err != nil {
		return err
	}
	archive, err := os.Create(filepath.Join(dir, InitramfsFile))
	if err != nil {
		return err
	}
	defer archive.Close()
	buffered, copied := bufio.NewWriter(archive), filepath.Join(dir, ImageFile)
	return errors.Join(k.writeInitramfs(buffered), buffered.Flush(), os.WriteFile(copied, image, 0o644),
		os.Chmod(dir, 0o755), os.Chmod(copied, 0o644), archive.Chmod(0o644))
}

// writeInitramfs does not compress, which would make each boot slower.
func (k *Kernel) writeInitramfs(to io.Writer) error {
	archive := cpio.NewWriter(to)
	add := func(name string, mode cpio.FileMode, size int64, content io.Reader) error {
		if err := archive.WriteHeader(&cpio.Header{Name: strings.TrimPrefix(name, "/"), Mode: mode, Size: size}); err != nil {
			return err
		}
		_, err := io.CopyN(archive, content, size)
		return err
	}
	binary, err := os.Open(self)
	if err != nil {
		return err
	}
	defer binary.Close()
	size, err := loadedSize(binary)
	if err != nil {
		return err
	}
	if err := errors.Join(add("init", cpio.TypeReg|0o755, size, binary), add(EarlyDir, cpio.TypeDir|0o755, 0, nil)); err != nil {
		return err
	}
	for i, file := range k.early {
		data, err := k.modules.read(file)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%s/%02d-%s", EarlyDir, i, nameOf(file))
		if err := add(name, cpio.TypeReg|0o644, int64(len(data)), strings.NewReader(string(data))); err != nil {
			return err
		}
	}
	return archive.Close()
}

// loadedSize returns how much of a program the kernel reads. Symbols and debugging data come after that.
func loadedSize(program io.ReaderAt) (size int64, err error) {
	file, err := elf.NewFile(program)
	if err != nil {
		return 0, err
	}
	for _, segment := range file.Progs {
		size = max(size, int64(segment.Off+segment.Filesz))
	}
	return size, nil
}
