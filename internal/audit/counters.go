package audit

import (
	"encoding/binary"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Counters are the totals of all sandboxes together, in a file in this directory. Each supervisor adds its own,
// so they stay when a sandbox or the service ends.
type Counters string

func (t *Totals) fields() []*uint64 {
	return []*uint64{
		&t.Lookups.Allowed, &t.Lookups.Denied, &t.Connections.Allowed, &t.Connections.Denied,
		&t.Requests.Allowed, &t.Requests.Denied, &t.BytesOut, &t.BytesIn, &t.Lost,
	}
}

// Advance adds what a sandbox's totals have grown by, and returns the sums.
func (c Counters) Advance(from, to Totals) (sums Totals, err error) {
	f, err := os.OpenFile(filepath.Join(string(c), "counters.v1"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return sums, err
	}
	defer f.Close()
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX); err != nil {
		return sums, err
	}
	_ = binary.Read(f, binary.LittleEndian, &sums) // a new file counts from zero
	for i, sum := range sums.fields() {
		*sum += *to.fields()[i] - *from.fields()[i]
	}
	data, err := binary.Append(nil, binary.LittleEndian, sums)
	if err == nil {
		_, err = f.WriteAt(data, 0)
	}
	return sums, err
}

// Read returns the sums.
func (c Counters) Read() (Totals, error) { return c.Advance(Totals{}, Totals{}) }
