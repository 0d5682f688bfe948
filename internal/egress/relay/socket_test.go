package relay

import (
	"crypto/rand"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func socketPair(t *testing.T) (near, far *socket) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	dialled, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	accepted, err := listener.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { dialled.Close(); accepted.Close() })
	return newSocket(dialled), newSocket(accepted)
}

func TestASocketCarriesMoreThanItsBuffersHold(t *testing.T) {
	near, far := socketPair(t)
	require.True(t, far.silent())
	sent := make([]byte, 16<<20)
	rand.Read(sent)
	go func() {
		defer near.Close()
		_, _ = near.Write(sent) // the reader sees a failure
	}()
	got, err := io.ReadAll(far)
	require.NoError(t, err)
	require.Equal(t, sent, got)
	require.False(t, far.silent())
}

func TestASocketFailsAsPackageNetDoes(t *testing.T) {
	near, far := socketPair(t)
	p := make([]byte, 1)
	require.NoError(t, far.SetReadDeadline(time.Now().Add(time.Millisecond)))
	_, err := far.Read(p)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, far.SetReadDeadline(time.Time{}))

	reset(near.TCPConn)
	_, err = far.Read(p)
	require.ErrorIs(t, err, unix.ECONNRESET)
	_, err = far.Write(p)
	require.ErrorIs(t, err, unix.EPIPE)
	_, err = near.Read(p)
	require.ErrorIs(t, err, net.ErrClosed)
	require.Regexp(t, "^read tcp", err.Error())
}
