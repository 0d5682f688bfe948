package workspace

import (
	"bytes"
	"slices"
	"strings"
)

// merge combines two changes to base. Like git, it fails if different edits overlap or touch.
func merge(base, ours, theirs []byte) ([]byte, bool) {
	if isBinary(base) || isBinary(ours) || isBinary(theirs) {
		return nil, false
	}
	lines := splitLines(base)
	edits := append(editsOf(lines, splitLines(ours)), editsOf(lines, splitLines(theirs))...)
	slices.SortStableFunc(edits, func(a, b edit) int { return a.from - b.from })
	var merged bytes.Buffer
	at := 0
	for i, e := range slices.Compact(edits) {
		if i > 0 && e.from <= at {
			return nil, false
		}
		merged.WriteString(strings.Join(lines[at:e.from], "") + e.text)
		at = e.to
	}
	merged.WriteString(strings.Join(lines[at:], ""))
	return merged.Bytes(), true
}
