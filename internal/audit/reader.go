package audit

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"
)

// The reasons of the store's own lost records.
const (
	noRoom   = "no room"
	tooFast  = "faster than the disk"
	damaged  = "damaged line"
	unclosed = "the supervisor died"
)

const pollEvery = 100 * time.Millisecond

func (l Log) lost(at time.Time, count uint64, reason string) Record {
	return Record{V: Version, Time: Time{at}, Sandbox: l.Sandbox, SandboxID: l.ID, Kind: Lost, Reason: reason, Count: count}
}

// Read passes on the log's records, with a lost record wherever some are missing.
// With follow, it goes on until the log or ctx ends.
func (l Log) Read(ctx context.Context, follow bool, use func(Record) error) error {
	main, refused := l.cursor(mainStream), l.cursor(refusedStream)
	defer main.close()
	defer refused.close()
	for {
		state := l.state() // before reading, or the last records could be missed
		latest, err := merge(main, refused, state != Running, use)
		switch {
		case err != nil:
			return err
		case state == Crashed:
			return use(l.lost(latest, 0, unclosed))
		case state == Ended || !follow:
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollEvery):
		}
	}
}

// merge passes on what the two have so far, by time, and returns the time of the last.
func merge(a, b *cursor, ended bool, use func(Record) error) (time.Time, error) {
	fromA, errA := a.next(ended)
	fromB, errB := b.next(ended)
	for errA == nil && errB == nil && (fromA != nil || fromB != nil) {
		r := fromA
		if fromA == nil || fromB != nil && fromB.Time.Before(fromA.Time.Time) {
			r = fromB
			fromB, errB = b.next(ended)
		} else {
			fromA, errA = a.next(ended)
		}
		if err := use(*r); err != nil {
			return time.Time{}, err
		}
	}
	return slices.MaxFunc([]time.Time{a.latest, b.latest}, time.Time.Compare), errors.Join(errA, errB)
}

// cursor reads one stream, which may be growing, and losing segments, meanwhile.
type cursor struct {
	log    Log
	stream stream
	from   uint64 // the least start of a segment that has not been opened
	file   *os.File
	lines  *bufio.Reader
	line   []byte // so far
	count  uint64 // of the records read or reported lost
	latest time.Time
}

func (l Log) cursor(s stream) *cursor { return &cursor{log: l, stream: s, latest: l.Started.Time} }

func (c *cursor) close() { c.file.Close() }

// next returns nil if there is nothing more for now.
func (c *cursor) next(ended bool) (*Record, error) {
	for {
		if r, err := c.readLine(); r != nil || err != nil {
			return r, err
		}
		segments, err := c.log.segments(c.stream)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(segments, func(s segment) bool { return s.start >= c.from })
		if i < 0 {
			if ended && len(c.line) > 0 {
				return c.missing(1, damaged), nil
			}
			return nil, nil
		}
		// Only now is it certain that this segment is complete.
		if r, err := c.readLine(); r != nil || err != nil {
			return r, err
		}
		if err := c.open(segments[i]); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if start := segments[i].start; start > c.count {
			return c.missing(start-c.count, noRoom), nil
		}
	}
}

func (c *cursor) open(s segment) error {
	file, err := os.Open(s.path)
	if err != nil {
		return err
	}
	c.close()
	c.file, c.lines, c.line, c.from = file, bufio.NewReader(file), nil, s.start+1
	return nil
}

func (c *cursor) readLine() (*Record, error) {
	if c.file == nil {
		return nil, nil
	}
	more, err := c.lines.ReadBytes('\n')
	if c.line = append(c.line, more...); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var r Record
	if readable := json.Unmarshal(c.line, &r) == nil && r.Kind != ""; !readable {
		return c.missing(1, damaged), nil
	}
	c.line, c.count, c.latest = c.line[:0], c.count+r.weight(), r.Time.Time
	return &r, nil
}

func (c *cursor) missing(count uint64, reason string) *Record {
	c.line, c.count = nil, c.count+count
	return new(c.log.lost(c.latest, count, reason))
}
