package systemd

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"
	"github.com/stretchr/testify/require"
)

// mock returns a Manager that answers each call with the messages that answer returns.
func mock(t *testing.T, answer func(call *dbus.Message) []*dbus.Message) Manager {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		in := bufio.NewReader(conn)
		authenticate(in, conn)
		for {
			call, err := dbus.DecodeMessage(in)
			if err != nil {
				return
			}
			for _, message := range answer(call) {
				message.EncodeTo(conn, binary.LittleEndian)
			}
		}
	}()
	return Manager(socket)
}

func authenticate(in *bufio.Reader, out io.Writer) {
	for {
		line, err := in.ReadString('\n')
		switch line = strings.Trim(line, "\x00\r\n"); {
		case err != nil || line == "BEGIN":
			return
		case line == "AUTH":
			io.WriteString(out, "REJECTED EXTERNAL\r\n")
		case strings.HasPrefix(line, "AUTH EXTERNAL"):
			io.WriteString(out, "OK 0123456789abcdef0123456789abcdef\r\n")
		default:
			io.WriteString(out, "AGREE_UNIX_FD\r\n")
		}
	}
}

func message(kind dbus.Type, headers map[dbus.HeaderField]dbus.Variant, body ...any) *dbus.Message {
	headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(body...))
	return &dbus.Message{Type: kind, Headers: headers, Body: body}
}

func reply(call *dbus.Message, body ...any) *dbus.Message {
	headers := map[dbus.HeaderField]dbus.Variant{dbus.FieldReplySerial: dbus.MakeVariant(call.Serial())}
	return message(dbus.TypeMethodReply, headers, body...)
}

func jobRemoved(job dbus.ObjectPath, result string) *dbus.Message {
	return message(dbus.TypeSignal, map[dbus.HeaderField]dbus.Variant{
		dbus.FieldPath:      dbus.MakeVariant(dbus.ObjectPath("/org/freedesktop/systemd1")),
		dbus.FieldInterface: dbus.MakeVariant("org.freedesktop.systemd1.Manager"),
		dbus.FieldMember:    dbus.MakeVariant("JobRemoved"),
	}, uint32(1), job, "a.scope", result)
}

const ourJob, otherJob dbus.ObjectPath = "/job/1", "/job/2"

var scope = Scope{Name: "a.scope", Slice: "b.slice", Description: "c", PID: 7, After: []string{"d.target"}, Dir: "/e"}

func TestStartAsksForADelegatedScopeWhoseStopKillsNothing(t *testing.T) {
	calls := make(chan *dbus.Message, 1)
	m := mock(t, func(call *dbus.Message) []*dbus.Message {
		calls <- call
		return []*dbus.Message{jobRemoved(otherJob, "failed"), jobRemoved(ourJob, "done"), reply(call, ourJob)}
	})
	require.NoError(t, m.Start(t.Context(), scope))

	call := <-calls
	require.Equal(t, dbus.ParseSignatureMust("ssa(sv)a(sa(sv))"), call.Headers[dbus.FieldSignature].Value())
	require.Equal(t, []any{"a.scope", "fail"}, call.Body[:2])
	properties := map[any]any{}
	for _, property := range call.Body[2].([][]any) {
		properties[property[0]] = property[1].(dbus.Variant).Value()
	}
	require.Equal(t, map[any]any{
		"Description": "c", "Slice": "b.slice", "PIDs": []uint32{7}, "After": []string{"d.target"},
		"RequiresMountsFor": []string{"/e"}, "Delegate": true, "TasksMax": uint64(math.MaxUint64),
		"KillSignal": int32(18), "TimeoutStopUSec": uint64(90_000_000), "CollectMode": "inactive-or-failed",
	}, properties)
}

func TestStartReportsAJobThatFails(t *testing.T) {
	m := mock(t, func(call *dbus.Message) []*dbus.Message {
		return []*dbus.Message{reply(call, ourJob), jobRemoved(otherJob, "done"), jobRemoved(ourJob, "dependency")}
	})
	require.EqualError(t, m.Start(t.Context(), scope), `its job ended with the result "dependency"`)
}

func TestStartReportsARefusal(t *testing.T) {
	m := mock(t, func(call *dbus.Message) []*dbus.Message {
		refusal := reply(call, "Transaction is destructive")
		refusal.Type, refusal.Headers[dbus.FieldErrorName] = dbus.TypeError, dbus.MakeVariant("org.example.Refused")
		return []*dbus.Message{refusal}
	})
	require.EqualError(t, m.Start(t.Context(), scope), "Transaction is destructive")
}

func TestNoCallOutlastsItsContext(t *testing.T) {
	for _, replies := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		m := mock(t, func(call *dbus.Message) []*dbus.Message {
			go cancel()
			if replies {
				return []*dbus.Message{reply(call, ourJob)}
			}
			return nil
		})
		require.ErrorIs(t, m.Start(ctx, scope), context.Canceled)
	}

	ctx, cancel := context.WithCancel(t.Context())
	silent := mock(t, func(*dbus.Message) []*dbus.Message { cancel(); return nil })
	_, err := silent.IsStopping(ctx, "a.scope")
	require.Error(t, err)

	absent := Manager(filepath.Join(t.TempDir(), "s"))
	require.ErrorContains(t, absent.Start(ctx, scope), "connect to "+string(absent))
}

func TestAScopeIsStoppingOnceItsJobIsQueued(t *testing.T) {
	type job struct {
		ID   uint32
		Path dbus.ObjectPath
	}
	for _, c := range []struct {
		job      job
		state    string
		stopping bool
	}{
		{job{0, "/"}, "active", false},
		{job{1, ourJob}, "active", true},
		{job{0, "/"}, "deactivating", true},
	} {
		m := mock(t, func(call *dbus.Message) []*dbus.Message {
			if call.Headers[dbus.FieldPath].Value() != dbus.ObjectPath("/org/freedesktop/systemd1/unit/sbxd_2d1_2escope") {
				return []*dbus.Message{reply(call, "no such unit", 0.0)}
			}
			properties := map[any]any{"Job": c.job, "ActiveState": c.state}
			return []*dbus.Message{reply(call, dbus.MakeVariant(properties[call.Body[1]]))}
		})
		stopping, err := m.IsStopping(t.Context(), "sbxd-1.scope")
		require.NoError(t, err)
		require.Equal(t, c.stopping, stopping, c)
	}
}
