package bpf

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unsafe"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"
)

// Process identifies who opened a socket.
type Process struct {
	PID  int // in the host's namespace
	Comm string
	// Cgroup is the lower half of the inode number of its cgroup.
	Cgroup uint32
}

// Conn is the kernel's record of a connection, or of an attempt at one.
type Conn struct {
	ID                uint64 // unique within the sandbox
	Process           Process
	Remote            Endpoint
	Name              string // from the TLS hello, if there was one; chosen by the workload
	First, Last       time.Time
	BytesOut, BytesIn uint64
}

// EventKind says what happened to a connection.
type EventKind uint32

// A connection has at most one Opened event, and then one Ended or Refused.
const (
	Opened  = EventKind(datapathEventKindEVENT_OPEN)
	Ended   = EventKind(datapathEventKindEVENT_END)
	Refused = EventKind(datapathEventKindEVENT_REFUSED)
)

// Reason says why a connection was refused.
type Reason uint32

// The reasons for a refusal that an allow rule would remove.
const (
	NoGrant   = Reason(datapathReasonREASON_NO_GRANT)
	WrongName = Reason(datapathReasonREASON_WRONG_NAME)
)

// NotAdmitted is the reason for refusing who would connect in. The event has that one's address, and the workload's port.
const NotAdmitted = Reason(datapathReasonREASON_NOT_ADMITTED)

var reasons = map[datapathReason]string{
	datapathReasonREASON_NO_GRANT:       "no grant",
	datapathReasonREASON_NOT_TLS:        "not TLS",
	datapathReasonREASON_MALFORMED:      "malformed TLS hello",
	datapathReasonREASON_NO_NAME:        "TLS hello has no name",
	datapathReasonREASON_TWO_NAMES:      "TLS hello has two names",
	datapathReasonREASON_TOO_LARGE:      "TLS hello is over 16 KiB",
	datapathReasonREASON_WRONG_NAME:     "name not granted at this address",
	datapathReasonREASON_RETRANSMISSION: "retransmission differs from the original",
	datapathReasonREASON_URGENT:         "urgent data in the TLS hello",
	datapathReasonREASON_TABLE_FULL:     "too many open connections",
	datapathReasonREASON_NOT_ADMITTED:   "not admitted",
}

func (r Reason) String() string { return reasons[datapathReason(r)] }

// Event is a report from the kernel.
type Event struct {
	Kind   EventKind
	Reason Reason
	Conn   Conn
}

// eventDelay bounds how long an event waits in the ring. Only refusals wake a reader that is making rounds.
const eventDelay = 250 * time.Millisecond

// NextEvent waits for an event. After StopEvents it returns those that are left, and then io.EOF.
func (d *Datapath) NextEvent() (Event, error) {
	var raw datapathEvent
	record := ringbuf.Record{RawSample: unsafe.Slice((*byte)(unsafe.Pointer(&raw)), unsafe.Sizeof(raw))}
	for round := 0; ; round++ {
		// After an empty round the kernel is asked to wake us. One more finds an event that just missed the request.
		deadline := time.Now().Add(eventDelay)
		if round == 1 {
			if err := d.objects.AsleepV1.Put(uint32(0), uint32(1)); err != nil {
				return Event{}, fmt.Errorf("wait for BPF events: %w", err)
			}
		} else if round > 1 {
			deadline = time.Time{}
		}
		d.events.SetDeadline(deadline)
		switch err := d.events.ReadInto(&record); {
		case err == nil:
			return Event{EventKind(raw.Kind), Reason(raw.Reason), raw.Conn.decode()}, nil
		case errors.Is(err, ringbuf.ErrFlushed):
			return Event{}, io.EOF
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return Event{}, fmt.Errorf("read the BPF event ring: %w", err)
		}
	}
}

// StopEvents makes NextEvent finish.
func (d *Datapath) StopEvents() error { return d.events.Flush() }

// LostEvents returns how many events, so far, found the ring full.
func (d *Datapath) LostEvents() (uint64, error) {
	var c datapathCounters
	if err := d.objects.CountersV1.Lookup(uint32(0), &c); err != nil {
		return 0, fmt.Errorf("read the BPF counters: %w", err)
	}
	return c.LostEvents, nil
}

func (c *datapathConn) decode() Conn {
	boot := bootTime()
	return Conn{
		ID: c.Id, Process: c.Process.decode(), Remote: c.Site.Endpoint.decode(), Name: cString(c.Site.Name[:]),
		First: boot.Add(time.Duration(c.FirstNs)), Last: boot.Add(time.Duration(c.LastNs)),
		BytesOut: c.BytesOut, BytesIn: c.BytesIn,
	}
}

func (p *datapathProcess) decode() Process { return Process{int(p.Pid), cString(p.Comm[:]), p.Cgroup} }

// bootTime returns the moment from which the kernel's monotonic clock counts.
func bootTime() time.Time {
	var up unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &up) // cannot fail for this clock
	return time.Now().Add(-time.Duration(up.Nano()))
}

func cString(chars []int8) string {
	return unix.ByteSliceToString(unsafe.Slice((*byte)(unsafe.Pointer(&chars[0])), len(chars)))
}
