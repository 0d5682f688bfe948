package image

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"sbxd/internal/files/image/fetch"
	"sbxd/internal/files/image/layer"
	"sbxd/internal/sys/rpc"
	"sbxd/internal/sys/worker"
	"sbxd/runtime"
)

// Role is the worker that parses one image's documents and unpacks its layers.
// This file is the code that runs in it; unpacker.go is the supervisor's side.
var Role = &worker.Role{Name: "image", Memory: 512 << 20, Syscalls: worker.WriteSyscalls, Serve: serve}

const (
	// describeCall takes the digest that the image must have, if any, and a pipe with a fetch.Description.
	describeCall rpc.Method[string, description] = "describe"
	// extractCall takes a pipe with the tar stream, the layer's directory, and any view of the lower layers.
	extractCall rpc.Method[extraction, extracted] = "extract"
	// opaqueCall is the worker's only call to the supervisor. It takes a layer's number, and a directory of it.
	opaqueCall rpc.Method[int, rpc.None] = "opaque"
)

const (
	maxBytes   = 64 << 30
	maxFiles   = 4_000_000
	maxPadding = 16 << 20 // after the end of a tar archive
)

type description struct {
	Record record
	Sizes  []int64 // of the layers as they are stored, if known
}

type extraction struct {
	Number int // in the image; the lowest is 0
	ID     layerID
	Alone  bool // as in layer.Target
}

type extracted struct{ NeedsLower bool }

func serve(supervisor *rpc.Conn) rpc.Handlers {
	handlers := rpc.Handlers{}
	describeCall.Handle(handlers, func(ctx context.Context, pinned string) (description, error) {
		return describe(rpc.Files(ctx)[0], pinned)
	})
	budget := &layer.Budget{Bytes: maxBytes, Files: maxFiles}
	extractCall.Handle(handlers, func(ctx context.Context, job extraction) (extracted, error) {
		setOpaque := func(dir *os.File) error {
			_, err := opaqueCall.Call(ctx, supervisor, job.Number, dir)
			return err
		}
		files := rpc.Files(ctx)
		target := layer.Target{
			Root: files[1], Alone: job.Alone, Budget: budget, OnHost: runtime.Owner.OnHost, SetOpaque: setOpaque,
		}
		if len(files) > 2 {
			target.Lower = files[2]
		}
		err := extract(files[0], job.ID, target)
		if errors.Is(err, layer.ErrNeedsLower) {
			return extracted{NeedsLower: true}, nil
		}
		return extracted{}, err
	})
	return handlers
}

func describe(stream io.Reader, pinned string) (description, error) {
	text, err := io.ReadAll(io.LimitReader(stream, fetch.MaxDescription))
	if err != nil {
		return description{}, err
	}
	var fetched fetch.Description
	if err := json.Unmarshal(text, &fetched); err != nil {
		return description{}, fmt.Errorf("read its description: %w", err)
	}
	r, err := newRecord(fetched.Documents, pinned)
	return description{r, fetched.Sizes[:min(len(fetched.Sizes), len(r.Layers))]}, err
}

// extract fails, and so keeps the directory out of the cache, unless the stream is the layer id.
func extract(stream io.Reader, id layerID, target layer.Target) error {
	digest := sha256.New()
	stream = bufio.NewReaderSize(io.TeeReader(io.LimitReader(stream, maxBytes), digest), 256<<10)
	if err := layer.Extract(stream, target); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(stream, maxPadding)); err != nil {
		return err
	}
	want, hasDigest := strings.CutPrefix(string(id), "sha256:")
	if hasDigest && want != fmt.Sprintf("%x", digest.Sum(nil)) {
		return fmt.Errorf("it does not match its digest %s: it is damaged, or was tampered with", id)
	}
	return nil
}
