package runtime

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/elastic/go-seccomp-bpf/arch"
	docker "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// The filter is Docker's default profile, made stricter. It is compiled here because libcontainer can load one only
// through libseccomp, which a plain `go build` does not link. Only the machine's own system call ABI is allowed.

// Offsets in struct seccomp_data. An argument's is that of its low half, on the little-endian machines that we run on.
const offsetNumber, offsetArch, offsetArgs = 0, 4, 16

const (
	retAllow  = unix.SECCOMP_RET_ALLOW
	retEPERM  = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	retENOSYS = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
)

// argumentRule returns ret if the argument, masked, equals value. Every argument that is tested is a 32-bit one.
type argumentRule struct {
	index, mask, value, ret uint32
}

// syscallRule is the filter's answer to one system call: that of the first argument rule that matches, or ret.
type syscallRule struct {
	arguments []argumentRule
	ret       uint32
}

// modeArguments lists the system calls that can set a file's mode, with the argument that holds it.
var modeArguments = map[string]uint32{
	"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2, "open": 2, "openat": 3,
}

// nestingCalls are what bubblewrap, Chromium's sandbox and container engines need. Each takes a capability, which the
// workload has only in namespaces of its own.
var nestingCalls = []string{
	"clone", "clone3", "unshare", "setns", "sethostname", "setdomainname", "mount", "umount2", "pivot_root",
	"open_tree", "move_mount", "fsopen", "fsconfig", "fsmount", "fspick", "mount_setattr",
}

func syscallRules(spec Spec) (map[string]syscallRule, error) {
	profile, err := docker.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{Bounding: spec.capabilities()}}})
	if err != nil {
		return nil, err
	}
	rules := map[string]syscallRule{}
	for _, s := range profile.Syscalls {
		for _, name := range s.Names {
			if name == "socket" {
				continue
			}
			if rules[name], err = extend(rules[name], s); err != nil {
				return nil, fmt.Errorf("seccomp rule for %s: %w", name, err)
			}
		}
	}
	socket := syscallRule{ret: unix.SECCOMP_RET_ERRNO | uint32(unix.EAFNOSUPPORT)}
	for _, family := range []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK} { // no other passes the firewall
		socket.arguments = append(socket.arguments, argumentRule{0, math.MaxUint32, family, retAllow})
	}
	rules["socket"], rules["socketpair"] = socket, socket
	// With this flag alone, a thread only gets a working directory of its own.
	rules["unshare"] = syscallRule{[]argumentRule{{0, math.MaxUint32, unix.CLONE_FS, retAllow}}, retEPERM}
	if spec.Nested {
		for _, name := range nestingCalls {
			rules[name] = syscallRule{ret: retAllow}
		}
		rules["keyctl"] = syscallRule{ret: retENOSYS} // runc goes on without a keyring only after this error
	}
	if spec.NoSetID {
		for name, i := range modeArguments {
			rules[name] = syscallRule{[]argumentRule{{i, unix.S_ISUID | unix.S_ISGID, 0, retAllow}}, retEPERM}
		}
		rules["openat2"] = syscallRule{ret: retENOSYS} // its mode is behind a pointer; callers fall back to openat
	}
	return rules, nil
}

func extend(rule syscallRule, s specs.LinuxSyscall) (syscallRule, error) {
	ret := uint32(retAllow)
	if s.Action != specs.ActAllow {
		if ret = retEPERM; s.ErrnoRet != nil {
			ret = unix.SECCOMP_RET_ERRNO | uint32(*s.ErrnoRet)
		}
	}
	if len(s.Args) == 0 {
		return syscallRule{ret: ret}, nil
	}
	arg := s.Args[0]
	test := argumentRule{uint32(arg.Index), math.MaxUint32, uint32(arg.Value), ret}
	if arg.Op == specs.OpMaskedEqual {
		test.mask, test.value = uint32(arg.Value), uint32(arg.ValueTwo)
	}
	if len(s.Args) > 1 || arg.Value > math.MaxUint32 || arg.Op != specs.OpEqualTo && arg.Op != specs.OpMaskedEqual {
		return rule, fmt.Errorf("cannot compile the condition %v", s.Args)
	}
	return syscallRule{append(rule.arguments, test), retEPERM}, nil
}

// seccompProgram walks the numbers upwards, with one test for each run that has the same answer.
func seccompProgram(spec Spec) ([]bpf.Instruction, error) {
	machine, err := arch.GetInfo("")
	if err != nil {
		return nil, err
	}
	byName, err := syscallRules(spec)
	if err != nil {
		return nil, err
	}
	rules := map[int]syscallRule{}
	for name, rule := range byName {
		if number, ok := machine.SyscallNames[name]; ok {
			rules[number] = rule
		}
	}
	ruleFor := func(number int) syscallRule {
		if rule, ok := rules[number]; ok {
			return rule
		}
		if _, known := machine.SyscallNumbers[number]; known {
			return syscallRule{ret: retEPERM}
		}
		return syscallRule{ret: retENOSYS} // so that a C library falls back to an older call
	}
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: offsetArch, Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(machine.ID), SkipTrue: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_KILL_PROCESS},
		bpf.LoadAbsolute{Off: offsetNumber, Size: 4},
	}
	for number := range slices.Max(slices.Collect(maps.Keys(rules))) + 1 {
		rule, next := ruleFor(number), ruleFor(number+1)
		if rule.ret == next.ret && slices.Equal(rule.arguments, next.arguments) {
			continue
		}
		body := rule.compile()
		program = append(program, bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: uint32(number), SkipTrue: uint8(len(body))})
		program = append(program, body...)
	}
	return append(program, bpf.RetConstant{Val: retENOSYS}), nil
}

func (r syscallRule) compile() (body []bpf.Instruction) {
	for _, a := range r.arguments {
		body = append(body,
			bpf.LoadAbsolute{Off: offsetArgs + 8*a.index, Size: 4},
			bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: a.mask},
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: a.value, SkipFalse: 1},
			bpf.RetConstant{Val: a.ret})
	}
	return append(body, bpf.RetConstant{Val: r.ret})
}

// seccompFilter returns the program as an array of struct sock_filter.
func seccompFilter(spec Spec) ([]byte, error) {
	program, err := seccompProgram(spec)
	if err != nil {
		return nil, err
	}
	raw, err := bpf.Assemble(program)
	if err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.NativeEndian, raw)
}
