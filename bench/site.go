package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"sbxd/bench/load"
	"sbxd/internal/lab"
	"sbxd/internal/sys/thread"
	"sbxd/internal/sys/worker"
)

// timeout bounds any one step, so that a peer that hangs costs only its own results.
const timeout = time.Minute

// site is a lab for one entrant alone, so that none pays for another's rules.
type site struct {
	*lab.Lab
	b       *bench
	clients []int // sbxd's
}

func (b *bench) newSite() (*site, error) {
	l, err := lab.New(b.sbxd)
	if err != nil {
		return nil, err
	}
	b.later(l.Close)
	s := &site{Lab: l, b: b}
	return s, errors.Join(os.Remove(l.ProbePath()), os.WriteFile(l.CAFile(), []byte(b.keys.ca), 0o644),
		s.write("site.pem", b.keys.site), s.write("signer.pem", b.keys.signer))
}

func (s *site) path(name string) string { return filepath.Join(s.Dir, name) }

func (s *site) write(name, text string) error { return os.WriteFile(s.path(name), []byte(text), 0o644) }

// run waits for a command, but not for ever.
func (s *site) run(cmd *lab.Cmd) error {
	var output strings.Builder
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, time.Second
	if err := cmd.Start(); err != nil {
		return err
	}
	defer s.b.watch(cmd.Cmd)()
	if err := cmd.Wait(); err != nil {
		return fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, strings.TrimSpace(output.String()))
	}
	return nil
}

// watch kills the command if the benchmark is interrupted, or if done is not called in time.
func (b *bench) watch(cmd *exec.Cmd) (done func()) {
	ctx, cancel := context.WithTimeout(b.ctx, timeout)
	stop := context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() }) // it may have ended
	return func() { stop(); cancel() }
}

// background starts a process group that lasts until the benchmark's group ends. It returns what reads its errors.
func (s *site) background(cmd *exec.Cmd, start func() error) (complaints func() string, err error) {
	log, err := os.CreateTemp(s.Dir, "log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Setpgid: true}
	if err := errors.Join(log.Chmod(0o666), start()); err != nil { // Squid opens it again, as another user
		return nil, err
	}
	s.b.later(func() error {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it may have ended
		_ = cmd.Wait()
		return nil
	})
	return func() string { text := strings.TrimSpace(read(log.Name())); return text[max(0, len(text)-1000):] }, nil
}

// hide covers the host's directories with empty ones, for programs that keep state at fixed paths.
func (s *site) hide(dirs ...string) error {
	return s.OnHost(func() (err error) {
		for _, dir := range dirs {
			err = errors.Join(err, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
		}
		return err
	})
}

// newWebSite has an origin, and this program in its project.
func (b *bench) newWebSite() (*site, error) {
	s, err := b.newSite()
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(s.program(), []byte(read("/proc/self/exe")), 0o755); err != nil {
		return nil, err
	}
	origin := exec.Command("/proc/self/exe", "origin", s.path("site.pem"))
	ready, err := origin.StdoutPipe()
	if err != nil {
		return nil, err
	}
	complaints, err := s.background(origin, func() error { return s.OnInternet(origin.Start) })
	if err != nil {
		return nil, err
	}
	if !bufio.NewScanner(ready).Scan() {
		return nil, fmt.Errorf("the origin did not start: %s", complaints())
	}
	return s, nil
}

func (s *site) program() string { return filepath.Join(s.Project, "bench") }

// startClient makes the command, which runs a load.Client, the one who works for e.
func (s *site) startClient(e *entrant, cmd *lab.Cmd) error {
	cmd.Env = append(cmd.Env, "BENCH_CA="+s.b.keys.ca)
	orders, err1 := cmd.StdinPipe()
	output, err2 := cmd.StdoutPipe()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	complaints, err := s.background(cmd.Cmd, cmd.Start)
	scores := json.NewDecoder(output)
	e.do = func(order load.Order) (score load.Score, err error) {
		defer s.b.watch(cmd.Cmd)()
		if json.NewEncoder(orders).Encode(order) != nil || scores.Decode(&score) != nil {
			return score, fmt.Errorf("the client has ended: %s", complaints())
		}
		if score.Err != "" {
			err = errors.New(score.Err)
		}
		return score, err
	}
	return err
}

// sandboxed runs e's client in a sandbox.
func (s *site) sandboxed(e *entrant, flags ...string) error {
	return s.sandboxedUnder(e, allowRule, flags...)
}

// sandboxedUnder is sandboxed, with the rule that lets the client reach the origin.
func (s *site) sandboxedUnder(e *entrant, rule string, flags ...string) error {
	cmd := s.Sbxd(slices.Concat([]string{"run", "--workspace", "ro", "-e", "BENCH_CA"}, flags, []string{"--allow", rule, "--", s.program(), "client"})...)
	cmd.Env = append(cmd.Env, "BENCH_KEY="+load.Key)
	if err := s.startClient(e, cmd); err != nil {
		return err
	}
	s.clients = append(s.clients, cmd.Process.Pid)
	e.processes = func() []int {
		p := s.processes()
		return slices.Concat(p.service, p.supervisors, p.workers, p.inits, p.clients)
	}
	_, err := e.do(load.Order{Op: load.Refused})
	return err
}

const allowRule = "https://" + load.Host + ":" + load.Port

// roles has sbxd's processes, without the workloads.
type roles struct{ service, supervisors, workers, inits, clients []int }

func (s *site) processes() (p roles) {
	if service, err := s.Service(); err == nil {
		all := listProcesses()
		p = roles{service: []int{service}, supervisors: all.of(service), clients: s.clients}
		for _, child := range all.of(p.supervisors...) {
			if strings.Contains(read(fmt.Sprintf("/proc/%d/cmdline", child)), worker.Command) {
				p.workers = append(p.workers, child)
			} else {
				p.inits = append(p.inits, child)
			}
		}
	}
	return p
}

// routed runs e's client in a network namespace behind the host, which masquerades, and applies rule to what arrives.
func (s *site) routed(e *entrant, key, rule string) error {
	network, err := thread.NewNetwork()
	if err != nil {
		return err
	}
	s.b.later(network.Close)
	err = s.OnHost(func() error {
		veth := netlink.NewVeth(netlink.LinkAttrs{Name: "client", TxQLen: -1})
		veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(network.Fd())
		return netlink.LinkAdd(veth)
	})
	if err != nil {
		return err
	}
	enter := fmt.Sprintf("--net=/proc/%d/fd/%d", os.Getpid(), network.Fd())
	err = s.run(s.Command("sh", "-ec", `
		echo 1 >/proc/sys/net/ipv4/ip_forward
		ip address add 10.200.0.1/24 dev client; ip link set client up
		nsenter "$0" sh -ec 'ip address add 10.200.0.2/24 dev eth0; ip link set eth0 up; ip route add default via 10.200.0.1'
		nft "table ip bench {
			chain arriving { type nat hook prerouting priority dstnat; $1
			}
			chain leaving { type nat hook postrouting priority srcnat; ip saddr 10.200.0.2 masquerade; }
		}"`, enter, rule))
	if err != nil {
		return err
	}
	cmd := s.Command("nsenter", enter, s.program(), "client")
	cmd.Env = append(cmd.Env, "BENCH_KEY="+key)
	return s.startClient(e, cmd)
}
