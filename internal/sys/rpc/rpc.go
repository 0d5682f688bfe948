// Package rpc carries typed calls in both directions between two processes of one sbxd binary.
//
// Both sides declare a Method. One gives it a handler, and the other calls it. The peer may be hostile, so the size of
// a message, the descriptors that come with it and the number of calls under way are all bounded. Messages are CBOR,
// because its strings need not be UTF-8 and its decoder is written for untrusted input.
package rpc

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/fxamacker/cbor/v2"
)

// Method names a call that takes In and returns Out. Only their exported fields travel.
type Method[In, Out any] string

// None is the argument or the result of a method that needs none.
type None struct{}

// ErrClosed is the error of a call whose peer has gone.
var ErrClosed = errors.New("the other process has ended")

// Handlers holds the methods that one side serves.
type Handlers map[string]handler

type handler struct {
	serve   func(ctx context.Context, payload []byte) ([]byte, []*os.File, error)
	inOrder bool
}

// The options are valid, so neither call fails.
var (
	encoding, _ = cbor.EncOptions{
		String: cbor.StringToByteString, Time: cbor.TimeRFC3339Nano, OmitEmpty: cbor.OmitEmptyGoValue,
	}.EncMode()
	decoding, _ = cbor.DecOptions{
		ByteStringToString: cbor.ByteStringToStringAllowed, FieldNameByteString: cbor.FieldNameByteStringAllowed,
		ByteStringToTime: cbor.ByteStringToTimeAllowed, MaxArrayElements: 1 << 22, MaxMapPairs: 1 << 22,
	}.DecMode()
)

// Handle serves each call on a goroutine of its own. The context ends with the connection, and carries the Files.
func (m Method[In, Out]) Handle(handlers Handlers, serve func(context.Context, In) (Out, error)) {
	handlers[string(m)] = handler{serve: m.decoded(serve)}
}

// HandleInOrder serves calls one at a time, in the order in which they were sent. That is quicker, but nothing is read
// meanwhile. So serve must not call the peer, and only one side of a connection may have such handlers.
func (m Method[In, Out]) HandleInOrder(handlers Handlers, serve func(context.Context, In) (Out, error)) {
	handlers[string(m)] = handler{serve: m.decoded(serve), inOrder: true}
}

func (m Method[In, Out]) decoded(serve func(context.Context, In) (Out, error)) func(context.Context, []byte) ([]byte, []*os.File, error) {
	return func(ctx context.Context, payload []byte) ([]byte, []*os.File, error) {
		var in In
		if err := decoding.Unmarshal(payload, &in); err != nil {
			return nil, nil, fmt.Errorf("decode the call %s: %w", m, err)
		}
		out, err := serve(ctx, in)
		if err != nil {
			return nil, nil, err
		}
		payload, err = encoding.Marshal(out)
		return payload, nil, err
	}
}

// FileMethod names a call that takes In and returns a file.
type FileMethod[In any] string

// Handle is as for a Method. The file is closed once it is sent.
func (m FileMethod[In]) Handle(handlers Handlers, serve func(In) (*os.File, error)) {
	handlers[string(m)] = handler{serve: func(_ context.Context, payload []byte) ([]byte, []*os.File, error) {
		in, err := Unmarshal[In](payload)
		if err != nil {
			return nil, nil, fmt.Errorf("decode the call %s: %w", m, err)
		}
		f, err := serve(in)
		return nil, []*os.File{f}, err
	}}
}

// Call is only for a peer that is trusted.
func (m FileMethod[In]) Call(conn *Conn, in In) (*os.File, error) {
	payload, err := encoding.Marshal(in)
	if err != nil {
		return nil, fmt.Errorf("encode the call %s: %w", m, err)
	}
	result, err := conn.call(context.Background(), frame{kind: kindCall, method: string(m), payload: payload}, true)
	if err != nil || len(result.files) != 1 {
		return nil, errors.Join(fmt.Errorf("the call %s gave no file", m), err)
	}
	return result.files[0], nil
}

// Call sends in, with copies of the files, and waits for the result. Of a handler's error, only the text arrives.
// When ctx ends, the handler is left to finish. Only Close ends a call whose peer has stopped reading.
func (m Method[In, Out]) Call(ctx context.Context, conn *Conn, in In, files ...*os.File) (out Out, err error) {
	payload, err := encoding.Marshal(in)
	if err != nil {
		return out, fmt.Errorf("encode the call %s: %w", m, err)
	}
	result, err := conn.call(ctx, frame{kind: kindCall, method: string(m), payload: payload, files: files}, false)
	if err != nil {
		return out, err
	}
	if err := decoding.Unmarshal(result.payload, &out); err != nil {
		return out, fmt.Errorf("decode the result of %s: %w", m, err)
	}
	return out, nil
}

// Notify sends in to a handler that serves in order, and expects no result.
func (m Method[In, Out]) Notify(conn *Conn, in In) error {
	payload, err := encoding.Marshal(in)
	if err != nil {
		return fmt.Errorf("encode the call %s: %w", m, err)
	}
	return conn.wire.write(frame{kind: kindNotify, method: string(m), payload: payload})
}

// Marshal encodes a value as calls are encoded, for a process that is given it in another way.
func Marshal[T any](value T) ([]byte, error) { return encoding.Marshal(value) }

// Unmarshal decodes what Marshal wrote.
func Unmarshal[T any](data []byte) (value T, err error) {
	err = decoding.Unmarshal(data, &value)
	return value, err
}

type filesKey struct{}

// Files returns the descriptors that came with a handler's call. They are closed when the handler returns.
func Files(ctx context.Context) []*os.File {
	files, _ := ctx.Value(filesKey{}).([]*os.File)
	return files
}
