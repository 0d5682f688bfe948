package vm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"

	"golang.org/x/sys/unix"

	"sbxd/internal/backend/vm/kernel"
	"sbxd/internal/policy/config"
)

const kvmDevice = "/dev/kvm"

// architecture is what differs between processors.
type architecture struct{ qemu, debianPackage, machine, console string }

var architectures = map[string]architecture{
	"amd64": {"qemu-system-x86_64", "qemu-system-x86", "microvm,acpi=on,rtc=on,pcie=off", "console=ttyS0 reboot=t"},
	"arm64": {"qemu-system-aarch64", "qemu-system-arm", "virt,gic-version=max", "console=ttyAMA0"},
}

// Host is what a VM is made from.
type Host struct {
	QEMU, Virtiofsd string
	Kernel          *kernel.Kernel
	Emulate         bool
	memory          int64 // all that the machine has, in bytes
}

// oldVirtiofsd is the one that came with QEMU up to 7.2, and has other options.
const oldVirtiofsd = "/usr/lib/qemu/virtiofsd"

// FindHost fails with one error for each thing that is missing.
func FindHost(settings config.VM) (h Host, err error) {
	arch := architectures[goruntime.GOARCH]
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return h, fmt.Errorf("read the size of this machine's memory: %w", err)
	}
	h.memory = int64(info.Totalram) * int64(info.Unit)
	var problems [4]error
	h.Emulate = settings.Emulate
	h.QEMU, problems[0] = findProgram(arch.debianPackage+" (Fedora: qemu-kvm)", "/usr/bin/"+arch.qemu, "/usr/local/bin/"+arch.qemu)
	h.Virtiofsd, problems[1] = findProgram("virtiofsd (Debian 12 and Ubuntu 22.04: qemu-system-common)",
		"/usr/libexec/virtiofsd", "/usr/lib/virtiofsd", "/usr/local/bin/virtiofsd", oldVirtiofsd)
	h.Kernel, problems[2] = kernel.Find(settings.Kernel, settings.Modules)
	if _, err := os.Stat(kvmDevice); err != nil && !h.Emulate {
		problems[3] = fmt.Errorf("a VM needs KVM, and there is no %s; switch virtualization on in the firmware or the cloud's settings, "+
			`and load the module kvm_intel or kvm_amd (for tests only, the administrator can set "vm": {"emulate": true})`, kvmDevice)
	}
	return h, errors.Join(problems[:]...)
}

// FindMkfs returns the program that makes the disk for --docker.
func FindMkfs() (string, error) {
	return findProgram("e2fsprogs", "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4")
}

// findProgram looks only where a jail sees programs.
func findProgram(pkg string, paths ...string) (string, error) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.Mode()&0o001 != 0 && !info.IsDir() {
			return path, nil
		}
	}
	return "", fmt.Errorf("a VM needs %s, which is not at %s; install the package %s", filepath.Base(paths[0]), strings.Join(paths, " or "), pkg)
}
