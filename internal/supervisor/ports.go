package supervisor

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"sbxd/internal/thread"
)

// publish listens on the host, with the caller's rights, for each published port.
func (b *box) publish() error {
	for _, port := range b.s.Run.Ports {
		var listener *net.TCPListener
		err := b.s.Caller.Do(func() (err error) {
			network := "tcp" // with 0.0.0.0, that would be IPv6 too
			if port.Host.Addr().Is4() {
				network = "tcp4"
			}
			listener, err = net.ListenTCP(network, net.TCPAddrFromAddrPort(port.Host))
			return err
		})
		if err != nil {
			return fmt.Errorf("cannot publish at %s; choose another port with -p: %w", port.Host, err)
		}
		asked := port.Host
		port.Host = netip.AddrPortFrom(asked.Addr(), listener.Addr().(*net.TCPAddr).AddrPort().Port())
		if port.Host != asked {
			b.s.client.notice(fmt.Sprintf("port %d is published at %s", port.Port, port.Host))
		}
		b.s.workspace.Ports, b.held = append(b.s.workspace.Ports, port), append(b.held, listener)
		go forward(listener, b.network, port.Port)
	}
	return nil
}

func forward(listener *net.TCPListener, network *os.File, port uint16) {
	const most = 4096
	for slots := make(chan struct{}, most); ; {
		outside, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, for now
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { outside.Close(); <-slots }()
			inside, err := dialInside(network, port)
			if err != nil {
				_ = outside.SetLinger(0) // the reset tells the client that nothing listens
				return
			}
			defer inside.Close()
			sent := make(chan struct{})
			go func() { pour(inside, outside); close(sent) }()
			pour(outside, inside)
			<-sent
		}()
	}
}

// dialInside tries each of the sandbox's own addresses, its loopback first.
func dialInside(network *os.File, port uint16) (conn *net.TCPConn, err error) {
	err = thread.InNetwork(network, func() error {
		own, err := net.InterfaceAddrs()
		for _, addr := range own {
			var c net.Conn
			if c, err = net.DialTimeout("tcp", (&net.TCPAddr{IP: addr.(*net.IPNet).IP, Port: int(port)}).String(), 10*time.Second); err == nil {
				conn = c.(*net.TCPConn)
				break
			}
		}
		return err
	})
	return conn, err
}

func pour(to, from *net.TCPConn) {
	if _, err := io.Copy(to, from); err != nil || to.CloseWrite() != nil {
		to.Close()
		from.Close()
	}
}
