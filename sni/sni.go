// Package sni reads the server name from a TLS ClientHello.
//
// It is the reference for the in-kernel gate in package bpf: both accept exactly the same hellos. It is
// stricter than a TLS server, because any input that two parsers could read differently must be refused.
package sni

import (
	"errors"
	"io"
	"strings"

	"golang.org/x/crypto/cryptobyte"
)

const (
	maxHello  = 16 << 10 // the handshake message, its header included
	maxWire   = 32 << 10 // the same with the headers of the records that carry it
	maxRecord = 16 << 10
	maxName   = 253

	recordHandshake = 22
	versionMajor    = 3
	typeClientHello = 1
	extServerName   = 0
	nameTypeHost    = 0
)

// The reasons for which Read refuses its input.
var (
	ErrNotTLS    = errors.New("not TLS")
	ErrMalformed = errors.New("malformed TLS hello")
	ErrNoName    = errors.New("TLS hello has no name")
	ErrTwoNames  = errors.New("TLS hello has two names")
	ErrTooLarge  = errors.New("TLS hello is over 16 KiB")
)

// Read consumes one ClientHello from r, and no byte after it, and returns its server name in lower case.
// It returns ErrNotTLS as soon as one of the first two bytes rules TLS out.
func Read(r io.Reader) (string, error) {
	records := &recordReader{r: r}
	var header [4]byte
	if _, err := io.ReadFull(records, header[:]); err != nil {
		return "", err
	}
	if header[0] != typeClientHello {
		return "", ErrMalformed
	}
	size := int(header[1])<<16 | int(header[2])<<8 | int(header[3])
	if len(header)+size > maxHello {
		return "", ErrTooLarge
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(records, body); err != nil {
		return "", err
	}
	if records.left != 0 {
		return "", ErrMalformed
	}
	return parseHello(body)
}

func parseHello(hello cryptobyte.String) (string, error) {
	const versionAndRandom = 2 + 32
	var session, suites, compression, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&session) ||
		!hello.ReadUint16LengthPrefixed(&suites) || !hello.ReadUint8LengthPrefixed(&compression) {
		return "", ErrMalformed
	}
	if hello.Empty() {
		return "", ErrNoName
	}
	if !hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty() {
		return "", ErrMalformed
	}
	var name string
	for !extensions.Empty() {
		var kind uint16
		var body cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&body) {
			return "", ErrMalformed
		}
		if kind != extServerName {
			continue
		}
		if name != "" {
			return "", ErrTwoNames
		}
		var err error
		if name, err = parseServerName(body); err != nil {
			return "", err
		}
	}
	if name == "" {
		return "", ErrNoName
	}
	return name, nil
}

func parseServerName(body cryptobyte.String) (string, error) {
	var list, name cryptobyte.String
	var kind uint8
	if !body.ReadUint16LengthPrefixed(&list) || !body.Empty() ||
		!list.ReadUint8(&kind) || kind != nameTypeHost || !list.ReadUint16LengthPrefixed(&name) {
		return "", ErrMalformed
	}
	if !list.Empty() {
		return "", ErrTwoNames
	}
	if len(name) == 0 || len(name) > maxName || name[len(name)-1] == '.' {
		return "", ErrMalformed
	}
	for _, c := range name {
		if c <= ' ' || c > '~' {
			return "", ErrMalformed
		}
	}
	return strings.ToLower(string(name)), nil
}
