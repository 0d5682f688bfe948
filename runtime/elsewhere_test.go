package runtime

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestASignalThatNobodyReadsDoesNotWaitForEver(t *testing.T) {
	var socket *os.File
	process, err := Delegate(&Streams{}, func(files ...*os.File) error {
		fd, err := unix.Dup(int(files[3].Fd()))
		socket = os.NewFile(uintptr(fd), "tender")
		return err
	})
	require.NoError(t, err)
	defer socket.Close()
	process.Signal(syscall.SIGTERM, true)
	raw, err := process.control.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		for err == nil {
			err = unix.Send(int(fd), make([]byte, 4), unix.MSG_DONTWAIT)
		}
	}))
	require.ErrorIs(t, err, unix.EAGAIN)
	gaveUp := make(chan struct{})
	go func() {
		defer close(gaveUp)
		process.Signal(syscall.SIGKILL, true)
	}()
	select {
	case <-gaveUp:
	case <-time.After(30 * time.Second):
		t.Fatal("Signal still waits")
	}
	signal, group, err := Tender{socket}.NextSignal()
	require.NoError(t, err)
	require.Equal(t, syscall.SIGTERM, signal)
	require.True(t, group)
}
