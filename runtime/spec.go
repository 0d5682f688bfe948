package runtime

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer/configs"
	"github.com/opencontainers/runc/libcontainer/specconv"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// Spec describes a container.
type Spec struct {
	Hostname string
	Cgroup   Cgroup
	// Part names the container's cgroup below Cgroup, for a sandbox that has several. It is empty for the workload's.
	Part string
	// Network is a network namespace, in which the container gets no capability. With nil, it gets one of its own.
	Network *os.File
	User    Owner
	Limits  Limits
	// NoSetID keeps the workload from making setuid, setgid and file-capability programs.
	// It must be set when the workload can write to a directory of the host.
	NoSetID bool
	// Nested lets the container make user namespaces, and mounts in those. It must not be combined with NoSetID,
	// since an overlay copies a setuid file up as it is.
	Nested bool
}

func (s *Spec) part() string { return cmp.Or(s.Part, workloadCgroup) }

// Limits bounds a container. Zero means no limit.
type Limits struct {
	Memory int64 // bytes, with no swap beyond them
	CPUs   float64
	PIDs   int64
}

// capabilities are what root in the sandbox may use: enough to install packages.
func (s *Spec) capabilities() []string {
	all := []string{"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP", "CAP_SYS_CHROOT"}
	if !s.NoSetID {
		all = append(all, "CAP_FSETID", "CAP_SETFCAP")
	}
	return all
}

var (
	systemMounts = []specs.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "noexec", "nodev"}},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755", "size=1m"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{
			"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5", "max=256",
		}},
		{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"nosuid", "nodev", "mode=1777", "size=2g"}},
		// Language runtimes size themselves by the limits that they read here.
		{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"nosuid", "noexec", "nodev", "ro"}},
	}
	maskedPaths = []string{
		"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
		"/proc/scsi", "/proc/timer_list", "/sys/firmware", "/sys/devices/virtual/powercap",
	}
	readOnlyPaths = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

// ownSysfs is for a container whose user namespace owns its network namespace.
var ownSysfs = specs.Mount{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"nosuid", "noexec", "nodev", "ro"}}

func (s *Spec) config(root *Root) (*configs.Config, error) {
	capabilities := &specs.LinuxCapabilities{Bounding: s.capabilities()}
	if s.User.UID == 0 {
		capabilities.Effective, capabilities.Permitted = capabilities.Bounding, capabilities.Bounding
	}
	network, mounts := specs.LinuxNamespace{Type: specs.NetworkNamespace}, slices.Concat(systemMounts, root.shares)
	if s.Network == nil {
		mounts = slices.Insert(mounts, 0, ownSysfs)
	} else {
		network.Path = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), s.Network.Fd())
	}
	masked, readOnly := slices.Concat(maskedPaths, root.masked), readOnlyPaths
	if s.Nested { // The kernel mounts a new /proc or /sys only for those who can see all of one.
		masked, readOnly = root.masked, nil
	}
	// Keyrings would count against one quota of 200 for all sandboxes. The container has the calling process's, and no system call for it.
	return specconv.CreateLibcontainerConfig(&specconv.CreateOpts{CgroupName: string(s.Cgroup), NoNewKeyring: true, Spec: &specs.Spec{
		Hostname: s.Hostname,
		Root:     &specs.Root{Path: root.dir},
		Mounts:   mounts,
		Process:  &specs.Process{NoNewPrivileges: true, Capabilities: capabilities},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.UserNamespace}, {Type: specs.MountNamespace}, {Type: specs.PIDNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.CgroupNamespace}, network,
			},
			UIDMappings:       idMappings(s.User.UID),
			GIDMappings:       idMappings(s.User.GID),
			CgroupsPath:       path.Join("/", string(s.Cgroup), s.part()),
			Resources:         &specs.LinuxResources{Devices: append([]specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}}, root.devices...)},
			RootfsPropagation: "rprivate",
			MaskedPaths:       masked,
			ReadonlyPaths:     readOnly,
		},
	}})
}

func (l Limits) resources() *cgroups.Resources {
	r := &cgroups.Resources{SkipDevices: true, Memory: l.Memory}
	if _, err := os.Stat(cgroupMount + "/memory/memory.memsw.limit_in_bytes"); err == nil || cgroups.IsCgroup2UnifiedMode() {
		r.MemorySwap = l.Memory
	}
	if l.CPUs > 0 {
		const period = 100_000 // µs
		r.CpuPeriod, r.CpuQuota = period, int64(l.CPUs*period)
	}
	if l.PIDs > 0 {
		r.PidsLimit = new(l.PIDs + 1) // init is not the workload's
	}
	return r
}
