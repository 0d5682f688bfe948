package creds

import (
	"bytes"
	"encoding/binary"
	"slices"
	"unicode/utf8"
)

// span is a part of a stream.
type span struct{ from, to int }

const wordSize = 8

// find returns where the secrets are in data. They may overlap.
//
// Most large bodies are binary, and keys are ASCII. So it looks at words that lie so close that each secret would cover
// one, and searches only around those that are ASCII. A filter on the secrets' own bytes would skip text too, but its
// speed would tell the workload which bytes those are.
func (m *masks) find(data []byte) (found []span) {
	const worthwhile = 1 << 10
	if len(data) < worthwhile || slices.ContainsFunc(m.secrets, isHardToSample) || m.secrets == nil {
		return m.findIn(data, 0, nil)
	}
	step := len(m.secrets[len(m.secrets)-1]) - wordSize + 1
	for at := 0; at+wordSize <= len(data); at += step {
		if !isASCIIWord(data[at:]) {
			continue
		}
		from := max(at-step+1, 0)
		for at+wordSize <= len(data) && isASCIIWord(data[at:]) {
			at += step
		}
		found = m.findIn(data[:min(at+wordSize-1, len(data))], from, found)
	}
	return found
}

func isHardToSample(secret []byte) bool {
	return len(secret) < 2*wordSize || slices.ContainsFunc(secret, func(b byte) bool { return b >= utf8.RuneSelf })
}

func isASCIIWord(data []byte) bool { return binary.LittleEndian.Uint64(data)&0x8080808080808080 == 0 }

// findIn appends to found the secrets in data[from:].
func (m *masks) findIn(data []byte, from int, found []span) []span {
	for _, secret := range m.secrets {
		for at := from; ; at++ {
			i := bytes.Index(data[at:], secret)
			if i < 0 {
				break
			}
			at += i
			found = append(found, span{at, at + len(secret)})
		}
	}
	return found
}
