package client

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"sbxd/internal/sys/lazy"
)

// DefaultDetachKeys is Ctrl-\ and then d, which shells, editors and agents do not use.
const DefaultDetachKeys = `ctrl-\,d`

// CheckDetachKeys returns the error that [Client.Attach] would for [AttachOptions.DetachKeys].
func CheckDetachKeys(keys string) error {
	_, err := parseDetachKeys(keys)
	return err
}

// parseDetachKeys returns the byte that each key sends.
func parseDetachKeys(text string) (keys []byte, err error) {
	for key := range strings.SplitSeq(cmp.Or(text, DefaultDetachKeys), ",") {
		letter, control := strings.CutPrefix(strings.ToUpper(key), "CTRL-")
		switch {
		case len(key) == 1:
			keys = append(keys, key[0])
		case control && len(letter) == 1 && letter[0] >= '@' && letter[0] <= '_':
			keys = append(keys, letter[0]-'@')
		default:
			return nil, fmt.Errorf(`--detach-keys has %q; give characters, or ctrl- with a letter or one of @[\]^_, as in ctrl-p,ctrl-q`, key)
		}
	}
	return keys, nil
}

// encodedKey matches a key as a terminal sends it under kitty's keyboard protocol, or under xterm's modifyOtherKeys.
var encodedKey = lazy.Regexp(`^\x1b\[(?:(\d+)[\d:]*(?:;(\d*)(?::(\d))?(?:;[\d:]*)?)?u|27;(\d+);(\d+)~)`)

// What nextKey returns in place of a byte.
const (
	otherKey = -1
	noKey    = -2 // a release, or a modifier alone
)

// nextKey returns the byte that the first key of the input would be on a plain terminal, and its length there.
func nextKey(input []byte) (key, length int) {
	if input[0] != '\x1b' {
		return int(input[0]), 1
	}
	match := encodedKey().FindSubmatch(input)
	if match == nil {
		return int(input[0]), 1
	}
	const shift, control, locks, firstModifier, lastModifier = 1, 4, 64 | 128, 57441, 57454
	code, _ := strconv.Atoi(string(match[1]) + string(match[5]))      // too large a one is no key of ours
	modifiers, _ := strconv.Atoi(string(match[2]) + string(match[4])) // they are optional
	modifiers = max(modifiers-1, 0) &^ locks
	if code >= 'a' && code <= 'z' && modifiers != 0 {
		code -= 'a' - 'A'
	}
	switch {
	case string(match[3]) == "3" || code >= firstModifier && code <= lastModifier:
		key = noKey
	case modifiers&^shift == control && code >= '@' && code <= '_':
		key = code - '@'
	case modifiers&^shift == 0 && code < 0x80:
		key = code
	default:
		key = otherKey
	}
	return key, len(match[0])
}

// detachReader ends at the detach keys. It holds back those that may be their start.
type detachReader struct {
	from     io.Reader
	keys     []byte
	detached func()

	held  [][]byte
	ready bytes.Buffer
	err   error
}

func (r *detachReader) Read(p []byte) (int, error) {
	for r.ready.Len() == 0 && r.err == nil {
		var n int
		n, r.err = r.from.Read(p)
		r.scan(p[:n])
		if r.err != nil && len(r.held) < len(r.keys) {
			r.release(len(r.held))
		}
	}
	if r.ready.Len() > 0 {
		return r.ready.Read(p)
	}
	if len(r.held) == len(r.keys) { // what was typed before them has been passed on
		r.detached()
	}
	return 0, r.err
}

func (r *detachReader) scan(input []byte) {
	for len(input) > 0 {
		key, length := nextKey(input)
		if key == noKey {
			r.ready.Write(input[:length])
		} else {
			r.held = append(r.held, bytes.Clone(input[:length]))
		}
		input = input[length:]
		for !r.holdsStart() {
			r.release(1)
		}
		if len(r.held) == len(r.keys) {
			r.err = io.EOF
			return
		}
	}
}

func (r *detachReader) holdsStart() bool {
	for i, held := range r.held {
		if key, _ := nextKey(held); key != int(r.keys[i]) {
			return false
		}
	}
	return true
}

func (r *detachReader) release(keys int) {
	r.ready.Write(bytes.Join(r.held[:keys], nil))
	r.held = r.held[keys:]
}
