package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"sbxd/internal/api"
)

// exportPlan says what to do with the streams of a sandbox's work.
type exportPlan struct {
	// read has a function for each stream that is wanted. They run at once. A stream that ends early looks complete,
	// so they must do nothing that cannot be taken back.
	read map[api.Stream]func(from *api.Exporting, stream io.Reader) error
	// dir, if set, is where the project has moved to.
	dir string
	// lists asks for the Files and Refs of the changes. To count the lines of each file, the worker makes a whole patch.
	lists bool
	// complete, if set, runs once every stream is known to be whole. It reports whether the work counts as taken out.
	complete func(*Changes) (taken bool, err error)
}

// export runs an export. It returns the changes as soon as it has got them whole.
func (c *Client) export(ctx context.Context, sandbox string, plan exportPlan) (changes *Changes, err error) {
	var files []api.FileChange
	var refs []string
	read := maps.Clone(plan.read)
	if read == nil {
		read = map[api.Stream]func(*api.Exporting, io.Reader) error{}
	}
	if plan.lists {
		read[api.FileList], read[api.RefList] = readLines(&files), readLines(&refs)
	}
	project, err := c.movedProject(plan.dir)
	if err != nil {
		return nil, err
	}
	request := &api.Export{Target: api.Target{Sandbox: sandbox}, Streams: slices.Sorted(maps.Keys(read)), Project: api.Bytes(project)}
	// The streams are read while the connection is, so that the end of the service ends them too.
	reading, stopReading := context.WithCancel(ctx)
	defer stopReading()
	var readers errgroup.Group
	err = c.exchange(ctx, api.Request{Export: request}, func(conn *api.Conn, event api.Event) error {
		if event.Exporting != nil {
			pipes := conn.TakeFiles()
			readers.Go(func() error { return readStreams(reading, event.Exporting, pipes, read) })
		}
		if event.Changes == nil {
			return nil
		}
		if err := readers.Wait(); err != nil {
			return err
		}
		event.Changes.Changed, event.Changes.Refs = files, refs
		changes = newChanges(event.Changes)
		var taken bool
		if plan.complete != nil {
			var err error
			if taken, err = plan.complete(changes); err != nil {
				return err
			}
		}
		_ = api.Send(conn, api.Input{Saved: &taken}) // a failure shows in the next event
		return nil
	})
	stopReading()
	// A reader that fails makes the worker fail too. One whose stream was cut short knows less than the service does.
	readErr := readers.Wait()
	if readErr != nil && !errors.Is(readErr, io.ErrUnexpectedEOF) && !errors.Is(readErr, os.ErrClosed) {
		return changes, failure(ctx, readErr)
	}
	return changes, err
}

// readStreams returns the first failure, after which the other streams are cut short.
func readStreams(ctx context.Context, from *api.Exporting, pipes []*os.File, read map[api.Stream]func(*api.Exporting, io.Reader) error) error {
	closePipes := func() { closeFiles(pipes) }
	defer closePipes()
	defer context.AfterFunc(ctx, closePipes)()
	if len(pipes) != len(read) || len(pipes) != len(from.Streams) {
		return errStreamCount
	}
	var first error
	var failed sync.Once
	var readers sync.WaitGroup
	for i, stream := range from.Streams {
		readers.Go(func() {
			buffered := bufio.NewReaderSize(pipes[i], 64<<10)
			err := read[stream](from, buffered)
			if err == nil {
				_, err = io.Copy(io.Discard, buffered)
			}
			if err != nil {
				failed.Do(func() { first = err; closePipes() })
			}
		})
	}
	readers.Wait()
	return first
}

// readLines returns a function that decodes a stream with one value of JSON on each line.
func readLines[T api.FileChange | string](list *[]T) func(*api.Exporting, io.Reader) error {
	return func(_ *api.Exporting, stream io.Reader) error {
		for lines := json.NewDecoder(stream); ; {
			var value T
			if err := lines.Decode(&value); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			*list = append(*list, value)
		}
	}
}
