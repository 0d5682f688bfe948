package fetch

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"unicode"
)

// Lanes is how many layers travel at once. A lane is a socket: a request goes one way as JSON, and frames come back.
const Lanes = 3

const (
	firstLane = 3 // the descriptor
	frameSize = 256 << 10
	mostText  = 8 << 10
)

type op string

const (
	opIdentify op = "identify"
	opDescribe op = "describe"
	opLayer    op = "layer"
)

type request struct {
	Op    op
	Layer int
}

// A frame is its kind, the length of its payload in four bytes, and the payload.
type kind byte

const (
	kindData   kind = iota
	kindCount       // eight bytes
	kindStatus      // the rest have text
	kindNotice
	kindEnd
	kindFailed
	kindBroken
)

// ErrBroken marks a download that may well succeed if it is tried again.
var ErrBroken = errors.New("the download broke off")

// reply is the fetcher's end of a lane. What is written to it is the answer's data.
type reply struct {
	mu   sync.Mutex
	lane io.Writer
}

func (r *reply) send(k kind, payload []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	frame := net.Buffers{binary.BigEndian.AppendUint32([]byte{byte(k)}, uint32(len(payload))), payload}
	_, err := frame.WriteTo(r.lane)
	return err
}

func (r *reply) Write(p []byte) (int, error) { return len(p), r.send(kindData, p) }

// say needs no answer: a lane that has failed fails the next read too.
func (r *reply) say(k kind, text string) { _ = r.send(k, []byte(text[:min(len(text), mostText)])) }

func (r *reply) count(n int64) {
	r.say(kindCount, string(binary.BigEndian.AppendUint64(nil, uint64(n))))
}

func (r *reply) finish(err error) {
	switch {
	case err == nil:
		r.say(kindEnd, "")
	case errors.Is(err, ErrBroken):
		r.say(kindBroken, strings.TrimPrefix(err.Error(), ErrBroken.Error()+": "))
	default:
		r.say(kindFailed, err.Error())
	}
}

// Watcher hears how a request is going. Any of its functions may be nil.
type Watcher struct {
	Count          func(stored int64)
	Status, Notice func(line string)
}

// stream reads the data of one answer.
type stream struct {
	lane  *bufio.Reader
	watch Watcher
	left  int // of the current frame
	err   error
}

var (
	errGone     = errors.New("the process that reads the image has ended")
	errNonsense = errors.New("the process that reads the image sent nonsense")
)

func (s *stream) Read(p []byte) (n int, err error) {
	for s.left == 0 && s.err == nil {
		s.err = s.next()
	}
	if s.err != nil {
		return 0, s.err
	}
	if n, err = s.lane.Read(p[:min(len(p), s.left)]); err != nil {
		s.err = errGone
	}
	s.left -= n
	return n, s.err
}

func (s *stream) next() error {
	var head [5]byte
	if _, err := io.ReadFull(s.lane, head[:]); err != nil {
		return errGone
	}
	k, size := kind(head[0]), int(binary.BigEndian.Uint32(head[1:]))
	if k == kindData {
		s.left = size
		return nil
	}
	if size > mostText || k > kindBroken || k == kindCount && size != 8 {
		return errNonsense
	}
	payload := make([]byte, size)
	if _, err := io.ReadFull(s.lane, payload); err != nil {
		return errGone
	}
	switch {
	case k == kindCount && s.watch.Count != nil:
		s.watch.Count(int64(binary.BigEndian.Uint64(payload)))
	case k == kindStatus && s.watch.Status != nil:
		s.watch.Status(printable(payload))
	case k == kindNotice && s.watch.Notice != nil:
		s.watch.Notice(printable(payload))
	case k == kindEnd:
		return io.EOF
	case k == kindFailed:
		return errors.New(printable(payload))
	case k == kindBroken:
		return fmt.Errorf("%w: %s", ErrBroken, printable(payload))
	}
	return nil
}

// printable keeps a registry or a Dockerfile from steering the caller's terminal.
func printable(text []byte) string {
	return strings.Map(func(c rune) rune {
		if c == '\n' || unicode.IsPrint(c) {
			return c
		}
		return ' '
	}, string(text))
}
