package worker

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Syscall allows a system call if the low half of one argument, masked, has a value. With no mask, it always does.
type Syscall struct {
	Number                uint32
	Argument, Mask, Value uint32
}

// Allow allows system calls, whatever their arguments.
func Allow(numbers ...uint32) (allowed []Syscall) {
	for _, number := range numbers {
		allowed = append(allowed, Syscall{Number: number})
	}
	return allowed
}

// AllowIf allows a system call if one argument has a value.
func AllowIf(number, argument, value uint32) Syscall {
	return Syscall{number, argument, math.MaxUint32, value}
}

// NetworkSyscalls are for making and accepting IP connections. Unix sockets, which reach the host's services, are left out.
var NetworkSyscalls = append(Allow(
	unix.SYS_ACCEPT4, unix.SYS_BIND, unix.SYS_CONNECT, unix.SYS_SENDTO, unix.SYS_RECVFROM, unix.SYS_SHUTDOWN, unix.SYS_SETSOCKOPT,
	unix.SYS_GETSOCKOPT, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_SPLICE, unix.SYS_PIPE2),
	AllowIf(unix.SYS_SOCKET, 0, unix.AF_INET), AllowIf(unix.SYS_SOCKET, 0, unix.AF_INET6),
	AllowIf(unix.SYS_SOCKET, 0, unix.AF_NETLINK), // to find the link of a link-local name server
	AllowIf(unix.SYS_IOCTL, 1, unix.SIOCINQ))

// ReadSyscalls are for reading files and directories. With them alone, nothing can be opened for writing.
var ReadSyscalls = append(Allow(
	unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_FSTATFS, unix.SYS_GETDENTS64, unix.SYS_READLINKAT, unix.SYS_LSEEK,
	unix.SYS_COPY_FILE_RANGE, unix.SYS_SENDFILE, unix.SYS_SPLICE),
	Syscall{unix.SYS_OPENAT, 2, unix.O_ACCMODE | unix.O_CREAT | unix.O_TRUNC, unix.O_RDONLY})

// WriteSyscalls are for reading, making, changing and removing files.
var WriteSyscalls = slices.Concat(ReadSyscalls, Allow(
	unix.SYS_OPENAT, unix.SYS_OPENAT2, unix.SYS_MKDIRAT, unix.SYS_MKNODAT, unix.SYS_SYMLINKAT, unix.SYS_LINKAT, unix.SYS_UNLINKAT,
	unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT,
	unix.SYS_UTIMENSAT, unix.SYS_FTRUNCATE, unix.SYS_PWRITE64, unix.SYS_STATFS, unix.SYS_UMASK))

// runtimeSyscalls are what Go's runtime, the C library's threads and package rpc need. The busiest come first.
func runtimeSyscalls() []Syscall {
	return append(Allow(
		unix.SYS_READ, unix.SYS_WRITE, unix.SYS_FUTEX, unix.SYS_EPOLL_PWAIT, unix.SYS_NANOSLEEP, unix.SYS_SCHED_YIELD,
		unix.SYS_RECVMSG, unix.SYS_SENDMSG, unix.SYS_WRITEV, unix.SYS_PREAD64, unix.SYS_CLOSE, unix.SYS_FSTAT,
		unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_CREATE1, unix.SYS_EVENTFD2, unix.SYS_GETRANDOM,
		unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MREMAP, unix.SYS_MADVISE, unix.SYS_BRK,
		unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK, unix.SYS_RESTART_SYSCALL,
		unix.SYS_CLOCK_GETTIME, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_GETTIMEOFDAY, unix.SYS_SCHED_GETAFFINITY,
		unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID, unix.SYS_UNAME,
		unix.SYS_SET_ROBUST_LIST, unix.SYS_RSEQ, unix.SYS_EXIT, unix.SYS_EXIT_GROUP),
		Syscall{unix.SYS_CLONE, 0, unix.CLONE_THREAD, unix.CLONE_THREAD}, // threads, but no processes
		// Not F_SETOWN, with which a descriptor signals another process.
		AllowIf(unix.SYS_FCNTL, 1, unix.F_GETFL), AllowIf(unix.SYS_FCNTL, 1, unix.F_SETFL), AllowIf(unix.SYS_FCNTL, 1, unix.F_SETFD),
		AllowIf(unix.SYS_FCNTL, 1, unix.F_DUPFD_CLOEXEC), AllowIf(unix.SYS_FCNTL, 1, unix.F_SETPIPE_SZ),
		AllowIf(unix.SYS_TGKILL, 0, uint32(os.Getpid())),
		AllowIf(unix.SYS_PRLIMIT64, 0, 0))
}

// compile returns a filter that answers ENOSYS to all else, so that a library falls back to an older call that is allowed.
func compile(machine uint32, allowed []Syscall) []bpf.Instruction {
	const offsetNumber, offsetArch, offsetArgs = 0, 4, 16 // in struct seccomp_data, on a little-endian machine
	loadNumber, allow := bpf.LoadAbsolute{Off: offsetNumber, Size: 4}, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: offsetArch, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: machine, SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		loadNumber,
	}
	for _, s := range allowed {
		body := []bpf.Instruction{allow}
		if s.Mask != 0 {
			body = []bpf.Instruction{
				bpf.LoadAbsolute{Off: offsetArgs + 8*s.Argument, Size: 4},
				bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: s.Mask},
				bpf.JumpIf{Cond: bpf.JumpEqual, Val: s.Value, SkipFalse: 1},
				allow,
				loadNumber,
			}
		}
		program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: s.Number, SkipFalse: uint8(len(body))})
		program = append(program, body...)
	}
	return append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)})
}

func loadFilter(allowed []Syscall) error {
	machine, err := arch.GetInfo("")
	if err != nil {
		return err
	}
	raw, err := bpf.Assemble(compile(uint32(machine.ID), allowed))
	if err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	runtime.LockOSThread() // no_new_privs is set on this thread, and goes to the others with the filter
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	const flags = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("load the seccomp filter (the kernel needs CONFIG_SECCOMP_FILTER): %w", errno)
	}
	return nil
}
