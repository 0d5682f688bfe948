// Package fetch reads images with the caller's rights.
//
// The supervisor starts this binary again as the caller (Start), and that process (Main) is the only one to touch
// the caller's credentials, files, registry and builder. The caller can make it say anything, so the supervisor
// believes nothing that it cannot check.
package fetch

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"sbxd/internal/api"
)

// Command is the argument with which the binary becomes a fetcher.
const Command = "__fetch"

// Job is a fetcher's standard input, which stays open for as long as the fetcher is wanted.
type Job struct {
	Image  api.Image
	Hidden []string // never part of a directory's image
}

// Description is what an image consists of.
type Description struct {
	// Documents has any indexes, any manifest, and last the configuration. Each names the next by its digest.
	Documents [][]byte
	Sizes     []int64 // of the layers as they are stored, if known
}

// source is one kind of place for an image. Its methods are called in this order, and layer several times at once.
type source interface {
	// identify returns text that changes whenever the image does, if that is cheaper than to describe it.
	identify(ctx context.Context, to *reply) (string, error)
	describe(ctx context.Context, to *reply) (Description, error)
	// layer returns a tar stream, compressed or not. The lowest is 0.
	layer(ctx context.Context, n int, to *reply) (io.ReadCloser, error)
}

func (j *Job) source() (source, error) {
	if j.Image.Dockerfile != "" {
		return &build{Image: j.Image}, nil
	}
	switch transport, where := j.Image.Split(); transport {
	case api.FromLayout:
		return newLayout(where), nil
	case api.FromArchive:
		return &archive{where: where}, nil
	case api.FromDirectory:
		return &directory{path: where, hidden: j.Hidden}, nil
	default:
		return newRegistry(where)
	}
}

// Main runs a fetcher.
func Main() error {
	var job Job
	if err := json.NewDecoder(os.Stdin).Decode(&job); err != nil {
		return fmt.Errorf("only a supervisor starts fetchers: %w", err)
	}
	from, err := job.source()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	for fd := firstLane; fd < firstLane+Lanes; fd++ {
		syscall.CloseOnExec(fd)
		serving.Go(func() { serve(ctx, from, os.NewFile(uintptr(fd), "lane")) })
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // however it ends, the supervisor has gone
	cancel()
	grace, tidied := context.WithTimeout(context.Background(), builderGrace+time.Second)
	go func() { serving.Wait(); tidied() }()
	<-grace.Done()
	return nil
}

func serve(ctx context.Context, from source, lane *os.File) {
	to := &reply{lane: lane}
	for requests := json.NewDecoder(lane); ; {
		var r request
		if requests.Decode(&r) != nil {
			return
		}
		to.finish(answer(ctx, from, r, to))
	}
}

func answer(ctx context.Context, from source, r request, to *reply) error {
	switch r.Op {
	case opIdentify:
		identity, err := from.identify(ctx, to)
		if err != nil {
			return err
		}
		return json.NewEncoder(to).Encode(identity)
	case opDescribe:
		description, err := from.describe(ctx, to)
		if err != nil {
			return err
		}
		return json.NewEncoder(to).Encode(description)
	}
	stored, err := from.layer(ctx, r.Layer, to)
	if err != nil {
		return err
	}
	defer stored.Close()
	return decompress(to, &counter{Reader: stored, to: to})
}

// counter reports how much of a layer has been read.
type counter struct {
	io.Reader
	to *reply
	n  int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.n += int64(n)
	c.to.count(c.n)
	return n, err
}

var gzipMagic, zstdMagic = []byte{0x1f, 0x8b}, []byte{0x28, 0xb5, 0x2f, 0xfd}

func compressed(start []byte) bool {
	return bytes.HasPrefix(start, gzipMagic) || bytes.HasPrefix(start, zstdMagic)
}

// decompress goes by the content, since media types are often wrong.
func decompress(to io.Writer, stored io.Reader) error {
	from := bufio.NewReaderSize(stored, frameSize)
	start, err := from.Peek(len(zstdMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var plain io.Reader = from
	switch {
	case bytes.HasPrefix(start, gzipMagic):
		if plain, err = gzip.NewReader(from); err != nil {
			return err
		}
	case bytes.HasPrefix(start, zstdMagic):
		decoder, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer decoder.Close()
		plain = decoder
	}
	_, err = io.Copy(to, plain)
	return err
}

// splitTag splits PATH[:TAG] after the shortest path that exists, since both parts may hold colons.
func splitTag(where string) (path, tag string) {
	if _, err := os.Stat(where); err == nil {
		return where, ""
	}
	for i, c := range where {
		if c == ':' {
			if _, err := os.Stat(where[:i]); err == nil {
				return where[:i], where[i+1:]
			}
		}
	}
	return where, ""
}
