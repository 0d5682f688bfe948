// Package fetch reads images with the caller's rights.
//
// The supervisor starts this binary again as the caller (Start), and that process (Main) is the only one to touch
// the caller's credentials, files, registry and builder. The caller can make it say anything, so the image worker
// checks all that it sends.
package fetch

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"sbxd/internal/api"
	"sbxd/internal/sys/descriptor"
	"sbxd/internal/sys/rpc"
)

// Command is the argument with which the binary becomes a fetcher.
const Command = "__fetch"

// source is one kind of place for an image. Its methods are called in this order, and layer several times at once.
type source interface {
	// identify returns text that changes whenever the image does, or "" if only its description can tell.
	identify(ctx context.Context, to reporter) (string, error)
	describe(ctx context.Context, to reporter) (Description, error)
	// layer returns a tar stream, compressed or not. The lowest is 0.
	layer(ctx context.Context, n int, to reporter) (io.ReadCloser, error)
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
		return newPull(where)
	}
}

// Main runs a fetcher, until the supervisor closes the connection.
func Main() error {
	if err := descriptor.KeepFromChildren(); err != nil {
		return err
	}
	conn, err := rpc.Open(os.NewFile(connFD, "supervisor"), maxMessage)
	if err != nil {
		return fmt.Errorf("only a supervisor starts fetchers: %w", err)
	}
	f := &fetcher{to: reporter{conn}}
	handlers := rpc.Handlers{}
	identifyCall.Handle(handlers, withPrintableError(f.identify))
	describeCall.Handle(handlers, withPrintableError(f.describe))
	layerCall.Handle(handlers, withPrintableError(f.layer))
	_ = conn.Serve(handlers) // however it ends, the supervisor has gone

	// The calls under way have been cancelled. A builder gets some time to clean up.
	idle := make(chan struct{})
	go func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		close(idle)
	}()
	select {
	case <-idle:
	case <-time.After(builderGrace + time.Second):
	}
	return nil
}

// withPrintableError keeps an error that quotes a registry or a builder within the size of a message.
func withPrintableError[In, Out any](serve func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (Out, error) {
		out, err := serve(ctx, in)
		if err != nil {
			err = errors.New(printable(err.Error()))
		}
		return out, err
	}
}

// fetcher serves the supervisor's calls for one image.
type fetcher struct {
	to reporter

	mu          sync.RWMutex // each call holds it, and those for layers share it
	from        source
	description Description // empty until it is needed
}

func (f *fetcher) identify(ctx context.Context, job Job) (identity string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.from, err = job.source(); err != nil {
		return "", err
	}
	identity, err = f.from.identify(ctx, f.to)
	if err != nil || identity != "" {
		return identity, err
	}
	if f.description, err = f.from.describe(ctx, f.to); err != nil {
		return "", err
	}
	identity = "documents"
	for _, document := range f.description.Documents {
		identity += fmt.Sprintf(" %x", sha256.Sum256(document))
	}
	return identity, nil
}

func (f *fetcher) describe(ctx context.Context, _ rpc.None) (_ rpc.None, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.description.Documents == nil {
		if f.description, err = f.from.describe(ctx, f.to); err != nil {
			return rpc.None{}, err
		}
	}
	return rpc.None{}, json.NewEncoder(rpc.Files(ctx)[0]).Encode(f.description)
}

func (f *fetcher) layer(ctx context.Context, n int) (layerResult, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	stored, err := f.from.layer(ctx, n, f.to)
	if err == nil {
		defer stored.Close()
		err = decompress(rpc.Files(ctx)[0], &counter{Reader: stored, to: f.to, count: layerCount{Layer: n}})
	}
	if errors.Is(err, ErrBroken) {
		return layerResult{Broken: printable(strings.TrimPrefix(err.Error(), ErrBroken.Error()+": "))}, nil
	}
	return layerResult{}, err
}

// counter reports how much of a layer has been read.
type counter struct {
	io.Reader
	to    reporter
	count layerCount
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count.Read += int64(n)
	c.to.count(c.count)
	return n, err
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
