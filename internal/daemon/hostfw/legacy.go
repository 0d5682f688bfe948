package hostfw

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Legacy iptables is read from the kernel, so that watching it starts no process. It is changed by its own program:
// a change replaces the whole table, and must keep the counters and take the lock that all its users share.

// legacyFamily is what differs between struct ipt_entry and struct ip6t_entry.
type legacyFamily struct {
	program, names string
	family         byte
	domain, level  int
	addrLen        int
	flags          int // the offset of the flags, which the inverted matches follow
	target         int // that of the target's offset, which the entry's length follows
	matches        int
	fragment, goTo byte // flags
}

var legacyFamilies = []legacyFamily{
	{"iptables-legacy", "ip_tables_names", unix.NFPROTO_IPV4, unix.AF_INET, unix.SOL_IP, 4, 82, 88, 112, 1, 2},
	{"ip6tables-legacy", "ip6_tables_names", unix.NFPROTO_IPV6, unix.AF_INET6, unix.SOL_IPV6, 16, 131, 140, 168, 0, 4},
}

type legacyTable struct {
	legacyFamily
	table  string
	chains map[string][]legacyRule
	starts map[int]string // the user's chains, by the offset that a jump gives
}

type legacyRule struct {
	header  []byte
	matches []extension
	target  extension
}

func legacyForwardChains() (hooked []baseChain, err error) {
	for _, f := range legacyFamilies {
		// Asking for a table that is not listed here would create it.
		names, _ := os.ReadFile("/proc/thread-self/net/" + f.names) // without the module, there is no such file
		for _, name := range strings.Fields(string(names)) {
			if name == "nat" || name == "raw" { // they are not on the forward hook
				continue
			}
			base, err := f.read(name)
			for try := 0; errors.Is(err, unix.EAGAIN) && try < 10; try++ { // it was replaced between our two questions
				base, err = f.read(name)
			}
			if err != nil {
				return nil, fmt.Errorf("read the table %s of %s: %w", name, f.program, err)
			}
			hooked = append(hooked, base)
		}
	}
	return hooked, nil
}

func (f legacyFamily) get(option int, buffer []byte) error {
	fd, err := unix.Socket(f.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	size := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(f.level), uintptr(option),
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}

func (f legacyFamily) read(name string) (baseChain, error) {
	return f.readChain(name, unix.NF_INET_FORWARD, "FORWARD")
}

// readChain reads a table with the chain on one hook, and the user's chains.
func (f legacyFamily) readChain(name string, hook int, hookName string) (baseChain, error) {
	const getInfo, getEntries = 64, 65
	var info struct { // struct ipt_getinfo
		Name           [32]byte
		Hooks          uint32
		Start, Policy  [5]uint32 // offsets, by hook
		Entries, Bytes uint32
	}
	buffer := make([]byte, binary.Size(info))
	copy(buffer, name)
	if err := f.get(getInfo, buffer); err != nil {
		return baseChain{}, err
	}
	if _, err := binary.Decode(buffer, binary.NativeEndian, &info); err != nil {
		return baseChain{}, err
	}
	const header = 40 // of struct ipt_get_entries
	buffer = slices.Concat(info.Name[:], native(info.Bytes), make([]byte, 4+info.Bytes))
	if err := f.get(getEntries, buffer); err != nil {
		return baseChain{}, err
	}
	t := &legacyTable{f, name, map[string][]legacyRule{}, map[int]string{}}
	base := baseChain{table: t, chain: hookName}
	chain := ""
	for offset, entries := 0, buffer[header:]; offset < len(entries); {
		r, length := f.parseRule(entries[offset:])
		switch {
		case offset == int(info.Policy[hook]):
			base.drops, chain = t.verdict(r).action == drop, ""
		case r.target.name == "ERROR": // it heads a user's chain, and ends the one before, whose last RETURN is not the user's
			if rules := t.chains[chain]; len(rules) > 0 {
				t.chains[chain] = rules[:len(rules)-1]
			}
			chain = unix.ByteSliceToString(r.target.info)
			t.starts[offset+length] = chain
		case offset == int(info.Start[hook]):
			chain = base.chain
			fallthrough
		default:
			t.chains[chain] = append(t.chains[chain], r)
		}
		offset += length
	}
	return base, nil
}

// parseRule reads the first of entries, which the kernel has checked.
func (f legacyFamily) parseRule(entries []byte) (r legacyRule, length int) {
	short := func(offset int) int { return int(binary.NativeEndian.Uint16(entries[offset:])) }
	at := func(offset int) extension { // struct xt_entry_match or xt_entry_target
		e := entries[offset : offset+short(offset)]
		return extension{unix.ByteSliceToString(e[2:31]), e[31], e[32:]}
	}
	for offset := f.matches; offset < short(f.target); offset += short(offset) {
		r.matches = append(r.matches, at(offset))
	}
	r.header, r.target = entries[:f.matches], at(short(f.target))
	return r, short(f.target + 2)
}

func (t *legacyTable) String() string     { return fmt.Sprintf("the table %s of %s", t.table, t.program) }
func (t *legacyTable) name() string       { return t.table }
func (t *legacyTable) sees(p packet) bool { return t.family == p.family() }

func (t *legacyTable) rules(chain string) (rules []rule, _ error) {
	for _, r := range t.chains[chain] {
		rules = append(rules, func(p packet) (verdict, error) {
			if !t.headerMatches(r.header, p) || slices.ContainsFunc(r.matches, func(m extension) bool { return !m.matches(p) }) {
				return verdict{}, nil
			}
			return t.verdict(r), nil
		})
	}
	return rules, nil
}

// headerMatches reads a struct ipt_ip or ip6t_ip6: two addresses, their masks, two links, their masks, and a protocol.
func (t *legacyTable) headerMatches(header []byte, p packet) bool {
	const notIn, notOut, notSource, notDestination, notFragment, notProtocol = 0x01, 0x02, 0x08, 0x10, 0x20, 0x40
	holds := func(is bool, not byte) bool { return is == (header[t.flags+1]&not == 0) }
	equal := func(held []byte, offset, size int) bool {
		for i, mask := range header[offset+2*size:][:size] {
			if mask != 0 && (held == nil || (held[i]^header[offset+i])&mask != 0) {
				return false
			}
		}
		return true
	}
	source, destination := p.addrs()
	in, out := p.links()
	links := 4 * t.addrLen
	protocol := binary.NativeEndian.Uint16(header[links+4*unix.IFNAMSIZ:])
	return holds(equal(source, 0, t.addrLen), notSource) && holds(equal(destination, t.addrLen, t.addrLen), notDestination) &&
		holds(equal(in, links, unix.IFNAMSIZ), notIn) && holds(equal(out, links+unix.IFNAMSIZ, unix.IFNAMSIZ), notOut) &&
		(protocol == 0 || holds(protocol == unix.IPPROTO_TCP, notProtocol)) && (header[t.flags]&t.fragment == 0 || holds(false, notFragment))
}

func (t *legacyTable) verdict(r legacyRule) verdict {
	if r.target.name != "" {
		return r.target.verdict()
	}
	code := int(int32(binary.NativeEndian.Uint32(r.target.info)))
	chain, jumps := t.starts[code]
	switch {
	case jumps && r.header[t.flags]&t.goTo != 0:
		return verdict{goTo, chain}
	case jumps:
		return verdict{jump, chain}
	}
	return verdict{action: map[int]action{-1: drop, -2: accept, -4: accept, -5: back}[code]} // -4 is QUEUE
}

func acceptArgs(direction, linkPrefix string) []string {
	return []string{direction, linkPrefix + "+", "-m", "comment", "--comment", mark, "-j", "ACCEPT"}
}

func (t *legacyTable) insertAccept(at exit, like packet) error {
	direction, _ := sides(like, "-i", "-o")
	where := []string{"-A", at.chain}
	if at.index < len(t.chains[at.chain]) {
		where = []string{"-I", at.chain, strconv.Itoa(at.index + 1)}
	}
	return t.run(append(where, acceptArgs(direction, like.linkPrefix)...))
}

func (t *legacyTable) removeAccepts(chain, linkPrefix string) (err error) {
	for _, r := range t.chains[chain] {
		if slices.ContainsFunc(r.matches, extension.isMark) {
			direction := "-i"
			if r.header[4*t.addrLen] == 0 {
				direction = "-o"
			}
			err = errors.Join(err, t.run(append([]string{"-D", chain}, acceptArgs(direction, linkPrefix)...)))
		}
	}
	return err
}

// timeout is how long another firewall's program or service may take.
const timeout = 20 * time.Second

// find does not use the PATH, which may be a user's.
func (f legacyFamily) find() (path string, err error) {
	for _, dir := range []string{"/usr/sbin/", "/sbin/", "/usr/local/sbin/", "/run/current-system/sw/bin/"} {
		if unix.Access(dir+f.program, unix.X_OK) == nil {
			return dir + f.program, nil
		}
	}
	return "", fmt.Errorf("%s is not installed", f.program)
}

func (f legacyFamily) run(args []string) error {
	path, err := f.find()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, append([]string{"--wait"}, args...)...)
	cmd.Env = []string{}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", f.program, cmp.Or(ctx.Err(), err), bytes.TrimSpace(out))
	}
	return nil
}
