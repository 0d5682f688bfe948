package gitfiles

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"path"
	"strings"
)

// ParseIndex returns the files in an index and their directories, each with prefix before it. No ignore rule applies to them.
// It stops at what it cannot read. The format is that of gitformat-index(5), whose SHA-256 form go-git lacks.
func ParseIndex(index, prefix string, useSHA256 bool) map[string]bool {
	const header, stat, extended, longest = 12, 40, 0x40, 4096
	tracked := map[string]bool{}
	if len(index) < header || index[:4] != "DIRC" {
		return tracked
	}
	flagsAt, compressed := stat+sha1.Size, index[7] == 4
	if useSHA256 {
		flagsAt = stat + sha256.Size
	}
	name, rest := "", index[header:]
	for count := binary.BigEndian.Uint32([]byte(index[8:header])); count > 0 && len(rest) > flagsAt+4; count-- {
		at, kept := flagsAt+2, ""
		if rest[flagsAt]&extended != 0 {
			at += 2
		}
		if compressed { // the name replaces the end of the last one
			drop := int(rest[at] & 0x7f)
			for ; rest[at]&0x80 != 0 && at+1 < len(rest) && drop < longest; drop = (drop+1)<<7 | int(rest[at]&0x7f) {
				at++
			}
			at, kept = at+1, name[:max(len(name)-drop, 0)]
		}
		ending, _, whole := strings.Cut(rest[at:], "\x00")
		if name, at = kept+ending, at+len(ending)+1; !whole || len(name) > longest {
			break
		}
		if !compressed {
			at = (at + 7) &^ 7
		}
		rest = rest[min(at, len(rest)):]
		for file := path.Join(prefix, name); file != "." && file != "/" && !tracked[file]; file = path.Dir(file) {
			tracked[file] = true
		}
	}
	return tracked
}
