package fetch

import (
	"bufio"
	"compress/bzip2"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

type compression int

const (
	uncompressed compression = iota
	withGzip
	withZstd
	withBzip2
	withXz
)

// magicSize is how many bytes compressionOf needs.
const magicSize = 10

// compressionOf goes by the content, since media types are often wrong.
func compressionOf(start []byte) compression {
	has := func(offset int, magic string) bool {
		return strings.HasPrefix(string(start[min(offset, len(start)):]), magic)
	}
	switch {
	case has(0, "\x1f\x8b"):
		return withGzip
	case has(0, "\x28\xb5\x2f\xfd"):
		return withZstd
	case has(1, "\x2a\x4d\x18") && start[0]&0xf0 == 0x50: // a skippable frame, with which pzstd starts
		return withZstd
	case has(0, "BZh") && has(4, "1AY&SY"):
		return withBzip2
	case has(0, "\xfd7zXZ\x00"):
		return withXz
	}
	return uncompressed
}

func decompress(to io.Writer, stored io.Reader) error {
	from := bufio.NewReaderSize(stored, bufferSize)
	start, err := from.Peek(magicSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var plain io.Reader
	switch compressionOf(start) {
	case uncompressed:
		plain = from
	case withGzip:
		if plain, err = gzip.NewReader(from); err != nil {
			return err
		}
	case withZstd:
		decoder, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer decoder.Close()
		plain = decoder
	case withBzip2:
		plain = bzip2.NewReader(from)
	case withXz:
		return errors.New("it is compressed with xz, which sbxd cannot read; use gzip or zstd")
	}
	_, err = io.Copy(to, plain)
	return err
}
