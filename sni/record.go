package sni

import "io"

// recordReader yields the contents of consecutive handshake records.
type recordReader struct {
	r    io.Reader
	left int // bytes left in the current record
	wire int // bytes that the records begun so far take up
}

func (rr *recordReader) Read(p []byte) (int, error) {
	if rr.left == 0 {
		if err := rr.nextRecord(); err != nil {
			return 0, err
		}
	}
	n, err := rr.r.Read(p[:min(len(p), rr.left)])
	rr.left -= n
	return n, err
}

func (rr *recordReader) nextRecord() error {
	var header [5]byte
	// One byte at a time: a client of another protocol may send a single byte and wait for the answer.
	for i, want := range [...]byte{recordHandshake, versionMajor} {
		if _, err := io.ReadFull(rr.r, header[i:i+1]); err != nil {
			return err
		}
		if header[i] == want {
			continue
		}
		if rr.wire == 0 {
			return ErrNotTLS
		}
		return ErrMalformed
	}
	if _, err := io.ReadFull(rr.r, header[2:]); err != nil {
		return err
	}
	rr.left = int(header[3])<<8 | int(header[4])
	rr.wire += len(header) + rr.left
	switch {
	case rr.left == 0:
		return ErrMalformed
	case rr.left > maxRecord || rr.wire > maxWire:
		return ErrTooLarge
	}
	return nil
}
