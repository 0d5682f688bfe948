package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/cgroups/fscommon"
	"golang.org/x/sys/unix"

	"sbxd/internal/backend/docker"
	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/backend/vm/kernel"
	"sbxd/internal/egress/firewall"
)

const (
	// ownDir is below /dev, which is no part of the sandbox's root.
	ownDir         = docker.OwnDir
	modulesDir     = ownDir + "/modules"
	workloadCgroup = "/sys/fs/cgroup/workload"
)

// dockerModules are loaded in one go. The kernel would start a process for each.
var dockerModules = strings.Fields(`virtio_blk ext4 overlay veth bridge br_netfilter nf_tables nft_compat nft_chain_nat
	xt_MASQUERADE xt_conntrack xt_addrtype xt_nat xt_tcpudp nf_conntrack_netlink xfrm_user`)

func mount(source, target, kind string, flags uintptr, options string) error {
	if _, err := os.Stat(target); err != nil {
		_ = os.MkdirAll(target, 0o755) // the mount reports a failure
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func loadEarlyModules() error {
	files, _ := filepath.Glob(kernel.EarlyDir + "/*") // the pattern is valid
	for _, file := range files {
		module, err := os.ReadFile(file)
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil {
			return fmt.Errorf("load the module %s, which must belong to this kernel: %w", filepath.Base(file), err)
		}
	}
	return nil
}

// switchRoot leaves the initramfs for the sandbox's root, with the guest's own /dev, /proc and /sys.
func switchRoot() error {
	const share, root, plain = "/share", "/new", unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if err := loadEarlyModules(); err != nil {
		return err
	}
	for _, m := range []struct {
		source, target, kind string
		flags                uintptr
		options              string
	}{
		{channel.ShareTag, share, "virtiofs", unix.MS_NOSUID, ""}, // not nodev, since a hidden file is /dev/null
		{filepath.Join(share, channel.RootDir) + "/.", root, "", unix.MS_BIND, ""},
		{"proc", root + "/proc", "proc", plain, ""},
		{"sysfs", root + "/sys", "sysfs", plain, ""},
		{"cgroup2", root + "/sys/fs/cgroup", "cgroup2", plain, ""},
		{"devtmpfs", root + "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"},
		{"devpts", root + "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "ptmxmode=0666,mode=0620,gid=5"},
		{"shm", root + "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
		{filepath.Join(share, channel.ModulesDir) + "/.", root + modulesDir, "", unix.MS_BIND, ""},
	} {
		if err := mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
			return err
		}
	}
	if err := errors.Join(os.Chdir(root), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot(".")); err != nil {
		return fmt.Errorf("switch to the sandbox's root: %w", err)
	}
	helper, err := docker.LinkSelf("modprobe")
	return errors.Join(err, write("/proc/sys/kernel/modprobe", helper),
		os.Symlink("/proc/self/fd", "/dev/fd"), os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"), os.Symlink("/proc/self/fd/2", "/dev/stderr"))
}

func write(path, text string) error { return os.WriteFile(path, []byte(text), 0) }

func (g *guest) prepareSystem() error {
	const mostFiles = 1 << 19 // as in a container
	s := g.setup
	err := errors.Join(setClock(s.Now), unix.Sethostname([]byte(s.Hostname)), firewall.ConfigureStack(s.Addrs),
		unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: mostFiles, Max: mostFiles}), g.makeCgroup())
	if err == nil && s.Disk != "" {
		_ = modprobe(dockerModules) // what needs one that is missing says so
		if err = mount("/dev/vda", s.Disk, "ext4", unix.MS_NOATIME, "discard,noinit_itable"); err != nil {
			err = fmt.Errorf("%w; Docker's disk needs the modules virtio_blk and ext4", err)
		}
	}
	go limitInodes(s.Files)
	return err
}

func (g *guest) makeCgroup() (err error) {
	if err := errors.Join(write("/sys/fs/cgroup/cgroup.subtree_control", "+memory +pids"), os.Mkdir(workloadCgroup, 0o755)); err != nil {
		return fmt.Errorf("make a cgroup (the guest's kernel needs the memory and pids controllers): %w", err)
	}
	if most := g.setup.Limits.Memory; most > 0 {
		err = write(workloadCgroup+"/memory.max", strconv.FormatInt(most, 10))
	}
	if most := g.setup.Limits.PIDs; most > 0 && err == nil {
		err = write(workloadCgroup+"/pids.max", strconv.FormatInt(most+1, 10)) // one of them is ours
	}
	if err == nil {
		g.machine.Cgroup, err = os.Open(workloadCgroup)
	}
	return err
}

func oomKills() uint64 {
	kills, _ := fscommon.GetValueByKey(workloadCgroup, "memory.events", "oom_kill") // root may have removed it
	return kills
}

// limitInodes keeps the guest from caching more files than the host's server can hold open, which is one for each.
func limitInodes(files uint64) {
	const fastest = 200_000 // lookups in a second
	cached := func() (count uint64) {
		text, _ := os.ReadFile("/proc/sys/fs/inode-nr") // the count is then zero
		_, _ = fmt.Sscan(string(text), &count)
		return count
	}
	pause := min(time.Duration(files)*time.Second/fastest, time.Second)
	for kept := cached(); ; time.Sleep(pause) {
		if cached() < kept+files/4 {
			continue
		}
		// An inode stays for as long as its pages are cached, but it is slower to do without those.
		if write("/proc/sys/vm/drop_caches", "2") == nil && cached() > files/4 {
			_ = write("/proc/sys/vm/drop_caches", "3") // it worked a moment ago
		}
		kept = cached()
	}
}

// endAll kills every process, and waits until what they wrote and sent has left the guest.
func endAll() {
	const most = 5 * time.Second
	deadline := time.Now().Add(most)
	for ; time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		_ = unix.Kill(-1, unix.SIGKILL) // there may be none
		if populated, _ := fscommon.GetValueByKey(workloadCgroup, "cgroup.events", "populated"); populated == 0 {
			break
		}
	}
	unix.Sync() // first, since the host may not wait as long as a silent peer makes us
	for isSending() && time.Now().Before(deadline) {
		time.Sleep(2 * time.Millisecond)
	}
}

// isSending reports whether a closed socket still waits for its peer to acknowledge the end.
func isSending() bool {
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table) // the kernel may have no IPv6
		for line := range strings.Lines(string(text)) {
			const finWait1, lastAck, closing = "04", "09", "0B"
			if fields := strings.Fields(line); len(fields) > 3 && (fields[3] == finWait1 || fields[3] == lastAck || fields[3] == closing) {
				return true
			}
		}
	}
	return false
}
