package vm

import (
	"bytes"
	"io"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"sbxd/internal/backend/vm/channel"
	"sbxd/runtime"
)

// scripted is a channel on which a guest has said something, and then closed it.
type scripted struct {
	ssh.Channel
	said io.Reader
}

func (s scripted) Read(p []byte) (int, error)                   { return s.said.Read(p) }
func (scripted) Close() error                                   { return nil }
func (scripted) SendRequest(string, bool, []byte) (bool, error) { return false, nil }

func reports(all ...channel.Report) []byte {
	var said bytes.Buffer
	for _, r := range all {
		channel.Send(&said, r)
	}
	return said.Bytes()
}

func hear(said []byte) (statuses []byte, err error) {
	var socket bytes.Buffer
	t := &tender{Tender: runtime.Tender{Socket: &socket}, ch: scripted{said: bytes.NewReader(said)}, streams: [3]*os.File{}}
	err = t.passReports(&server{})
	return socket.Bytes(), err
}

func TestAGuestThatMakesNoSenseEndsNoCommand(t *testing.T) {
	statuses, err := hear(reports(channel.Report{Exit: &channel.Exit{Status: 7}}))
	require.NoError(t, err)
	require.Contains(t, statuses, byte(7))
	for name, said := range map[string][]byte{
		"no exit": nil, "a huge message": {0xff, 0xff, 0xff, 0xff}, "no CBOR": {0, 0, 0, 1, 0xff},
		"a fourth stream":    reports(channel.Report{Stream: 3}),
		"typing on the host": reports(channel.Report{Stream: channel.Input, Data: []byte("x")}),
		"a negative signal":  reports(channel.Report{Stopped: -1}),
	} {
		statuses, err := hear(said)
		require.Error(t, err, name)
		require.Empty(t, statuses, name)
	}
}

func FuzzReports(f *testing.F) {
	f.Add(reports(channel.Report{Stream: channel.Output, Data: []byte("x"), LineEditing: new(true)}, channel.Report{Exit: &channel.Exit{}}))
	f.Fuzz(func(t *testing.T, said []byte) {
		statuses, err := hear(said)
		require.True(t, err != nil || len(statuses) > 0)
	})
}

func TestTheLogKeepsTheCauseAndNotItsTrace(t *testing.T) {
	var l log
	for _, line := range []string{"noise\n", "[  3.5] Kernel panic - not syncing: x\r\n", "[  3.6] Call Trace:\n"} {
		l.add(line)
	}
	require.Equal(t, "Kernel panic - not syncing: x", l.lastWords())
}
