package vm

import (
	"fmt"
	"os"
	"path"
	goruntime "runtime"
	"strconv"
	"strings"

	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/backend/vm/guest"
	"sbxd/internal/backend/vm/kernel"
	"sbxd/internal/sys/lazy"
	"sbxd/runtime"
)

// What the jails have beside the host's programs.
const (
	sharedDir = "/share" // virtiofsd's
	bootDir   = "/boot"  // QEMU's
	diskFile  = "/disk"  // QEMU's
)

// The files that QEMU starts with.
const (
	filesystemFD = runtime.FirstFile + iota
	portFD
	tapFD
)

// size is a guest's hardware.
type size struct {
	memory int64 // bytes
	cpus   int
	disk   bool
}

func (h Host) qemuCommand(s size) []string {
	arch, mebibytes := architectures[goruntime.GOARCH], s.memory>>20
	processor, kernelOptions := "-accel kvm -cpu host", arch.console+" quiet panic=-1"
	if h.Emulate {
		processor, kernelOptions = "-accel tcg,thread=single,tb-size=256 -cpu max", kernelOptions+clockOptions()
	}
	options := fmt.Sprintf(`-M %s,memory-backend=memory %s -smp %d -m %d -object memory-backend-memfd,id=memory,size=%[4]dM,share=on
		-nodefaults -no-user-config -display none -no-reboot -serial file:/dev/stderr -global virtio-mmio.force-legacy=false
		-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny -kernel %s -initrd %s
		-chardev socket,id=files,fd=%d -device vhost-user-fs-device,chardev=files,tag=%s
		-chardev socket,id=port,fd=%d -device virtio-serial-device,max_ports=2 -device virtserialport,chardev=port,nr=1
		-netdev tap,id=link,fd=%d -device virtio-net-device,netdev=link`,
		arch.machine, processor, s.cpus, mebibytes, path.Join(bootDir, kernel.ImageFile), path.Join(bootDir, kernel.InitramfsFile),
		filesystemFD, channel.ShareTag, portFD, tapFD)
	if s.disk {
		options += " -drive id=disk,file=" + diskFile + ",format=raw,if=none,discard=unmap -device virtio-blk-device,drive=disk"
	}
	return append(append([]string{h.QEMU}, strings.Fields(options)...), "-append", kernelOptions+" -- "+guest.Command)
}

var bogoMIPS = lazy.Regexp(`(?m)^bogomips\s*: ([\d.]+)`)

// clockOptions tells an emulated x86 kernel how fast its time stamp counter is, which is the host's. On a busy host it
// would fail to measure that, and hang.
func clockOptions() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // the kernel is then left to measure
	found := bogoMIPS().FindSubmatch(info)
	if found == nil {
		return ""
	}
	twiceMHz, _ := strconv.ParseFloat(string(found[1]), 64) // the pattern made it a number
	return fmt.Sprintf(" tsc_early_khz=%.0f tsc=reliable no_timer_check", twiceMHz*500)
}

// virtiofsdCommand has it do without the capabilities that the sandbox's root lacks.
func (h Host) virtiofsdCommand(noSetID bool) []string {
	without := "-mknod"
	if noSetID {
		without += ":-fsetid:-setfcap"
	}
	options := "--fd=%d --shared-dir=%s --modcaps=%s --sandbox=chroot --cache=auto --inode-file-handles=never --announce-submounts " +
		"--xattr --rlimit-nofile=0 --log-level=warn"
	if h.Virtiofsd == oldVirtiofsd {
		options = "--fd=%d -o source=%s -o modcaps=%s -o sandbox=chroot -o cache=auto -o announce_submounts " +
			"-o xattr --rlimit-nofile=0 -o log_level=warn"
	}
	return append([]string{h.Virtiofsd}, strings.Fields(fmt.Sprintf(options, runtime.FirstFile, sharedDir, without))...)
}
