package runtime

import (
	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/sys/unix"
)

// The table calls it fstatat, a name that Docker's profile does not use, so stat(2) would be refused.
func init() {
	arch.AARCH64.SyscallNames["newfstatat"] = unix.SYS_NEWFSTATAT
	arch.AARCH64.SyscallNumbers[unix.SYS_NEWFSTATAT] = "newfstatat"
}
