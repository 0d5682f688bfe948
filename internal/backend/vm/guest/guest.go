// Package guest is sbxd as the init of a VM. It mounts the sandbox's root, and runs what the host sends (package channel).
//
// Nothing here protects anything: root in the guest can replace all of it, and the host expects that.
package guest

import (
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"sbxd/internal/backend/vm/channel"
	"sbxd/internal/backend/vm/kernel"
	"sbxd/internal/sys/rpc"
	"sbxd/runtime"
)

// Command is the argument with which the binary becomes a guest's init.
const Command = "__guest"

// Main turns this process into a guest's init or its modprobe, and never returns. In any other process it does nothing.
func Main() {
	var err error
	switch {
	case filepath.Base(os.Args[0]) == "modprobe":
		err = modprobe(os.Args[1:])
	case os.Getpid() == 1 && slices.Contains(os.Args, Command):
		err = serve()
		fmt.Fprintln(os.Stderr, channel.ConsoleMark+strings.ReplaceAll(err.Error(), "\n", "; "))
		_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1) // wait for the console, as far as that works
		err = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)  // which ends QEMU
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "sbxd:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// modprobe serves the kernel and dockerd, since the sandbox's root may have neither that program nor these modules.
func modprobe(args []string) error {
	modules, err := kernel.ReadModules(modulesDir)
	if err != nil {
		return err
	}
	for _, name := range args {
		if !strings.HasPrefix(name, "-") {
			err = errors.Join(err, modules.Load(name))
		}
	}
	return err
}

type guest struct {
	host    *ssh.ServerConn
	setup   channel.Setup
	machine runtime.Machine
}

// serve returns only after a failure.
func serve() error {
	// No signal may end init. The default action of Go's runtime would.
	children := make(chan os.Signal, 1)
	signal.Notify(children)
	go reap(children)
	if err := switchRoot(); err != nil {
		return err
	}
	port, err := openPort()
	if err != nil {
		return err
	}
	key, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{Config: channel.Config(), NoClientAuth: true}
	config.AddHostKey(key)
	if _, err := port.WriteString("\n"); err != nil { // the host waits for this, or its greeting could be lost
		return err
	}
	conn, channels, requests, err := ssh.NewServerConn(channel.Conn{File: port}, config)
	if err != nil {
		return err
	}
	g := &guest{host: conn}
	if err := g.setUp(<-requests); err != nil {
		return err
	}
	go followClock(requests)
	for offered := range channels {
		if offered.ChannelType() == channel.Command {
			go g.runCommand(offered)
		} else {
			go g.connect(offered)
		}
	}
	return conn.Wait()
}

func reap(signals <-chan os.Signal) {
	for range signals {
		for {
			if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil); pid <= 0 { // an error means that there is no child
				break
			}
		}
	}
}

// openPort waits for the device, which the host announces a moment after the module is loaded.
func openPort() (*os.File, error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if ports, _ := filepath.Glob("/dev/vport*p1"); ports != nil { // the pattern is valid
			return os.OpenFile(ports[0], os.O_RDWR, 0)
		}
	}
	return nil, errors.New("the virtio port did not appear")
}

func (g *guest) setUp(request *ssh.Request) (err error) {
	if request == nil {
		return errors.New("the host has gone")
	}
	if g.setup, err = rpc.Unmarshal[channel.Setup](request.Payload); err == nil {
		err = g.prepareSystem()
	}
	if err != nil {
		return request.Reply(false, []byte(err.Error()))
	}
	return request.Reply(true, nil)
}

// followClock corrects the time after the host has been suspended.
func followClock(requests <-chan *ssh.Request) {
	for request := range requests {
		if now, err := rpc.Unmarshal[time.Time](request.Payload); err == nil && time.Since(now).Abs() > 5*time.Second {
			_ = setClock(now) // the next request tries again
		}
	}
}

func setClock(now time.Time) error {
	return unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano())))
}

// connect tries each of the guest's own addresses, its loopback first.
func (g *guest) connect(offered ssh.NewChannel) {
	port, dialer := binary.BigEndian.Uint16(offered.ExtraData()), net.Dialer{Timeout: 10 * time.Second}
	for _, addr := range append([]netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, g.setup.Addrs...) {
		conn, err := dialer.Dial("tcp", netip.AddrPortFrom(addr, port).String())
		if err != nil {
			continue
		}
		if ch, requests, err := offered.Accept(); err == nil {
			channel.Join(conn.(*net.TCPConn), ch, requests)
		}
		return
	}
	_ = offered.Reject(ssh.ConnectionFailed, "nothing answers inside") // the host may have gone
}

// forwardSocket covers the host's socket, which no client can reach through virtiofs, with one that leads to it.
func (g *guest) forwardSocket() error {
	if _, err := os.Stat(g.setup.Socket); err != nil {
		return nil //nolint:nilerr // The sandbox has none.
	}
	own := filepath.Join(ownDir, "socket")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: own})
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				time.Sleep(100 * time.Millisecond) // out of descriptors, for now
			} else if ch, requests, err := g.host.OpenChannel(channel.Socket, nil); err != nil {
				conn.Close()
			} else {
				go channel.Join(conn, ch, requests)
			}
		}
	}()
	return errors.Join(os.Chmod(own, 0o666), mount(own, g.setup.Socket, "", unix.MS_BIND, ""))
}
