package runtime

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	docker "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

func TestFilterIsAtLeastAsStrictAsDockers(t *testing.T) {
	capabilities := (&Spec{}).capabilities()
	program, err := seccompProgram(Spec{})
	require.NoError(t, err)
	vm, err := bpf.NewVM(program)
	require.NoError(t, err)
	machine, err := arch.GetInfo("")
	require.NoError(t, err)
	run := func(abi arch.AuditArch, number int, first uint32) uint32 {
		data := make([]byte, 64) // the VM loads words as big-endian
		for offset, word := range map[int]uint32{offsetArch: uint32(abi), offsetNumber: uint32(number), offsetArgs: first} {
			binary.BigEndian.PutUint32(data[offset:], word)
		}
		ret, err := vm.Run(data)
		require.NoError(t, err)
		return uint32(ret)
	}
	profile, err := docker.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: capabilities}}})
	require.NoError(t, err)

	for number := range 1024 {
		name := machine.SyscallNumbers[number]
		for _, first := range []uint32{0, 1, 8, unix.AF_VSOCK, unix.CLONE_NEWUSER, unix.CLONE_NEWNET | unix.CLONE_VM} {
			theirs := slices.ContainsFunc(profile.Syscalls, func(s specs.LinuxSyscall) bool {
				return s.Action == specs.ActAllow && slices.Contains(s.Names, name) && !slices.ContainsFunc(s.Args, func(a specs.LinuxSeccompArg) bool {
					value := uint64(first)
					return !map[specs.LinuxSeccompOperator]bool{
						specs.OpEqualTo: value == a.Value, specs.OpLessThan: value < a.Value, specs.OpMaskedEqual: value&a.Value == a.ValueTwo,
					}[a.Op]
				})
			})
			ours := run(machine.ID, number, first) == retAllow
			require.True(t, ours == theirs || theirs && (name == "socket" || name == "socketpair"), "%s(%#x)", name, first)
		}
	}
	require.Equal(t, retENOSYS, run(machine.ID, machine.SyscallNames["clone3"], 0))
	require.Equal(t, retENOSYS, run(machine.ID, arch.X32.SeccompMask, 0))
	require.EqualValues(t, unix.SECCOMP_RET_KILL_PROCESS, run(arch.I386.ID, 1, 0))
}
