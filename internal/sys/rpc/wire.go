package rpc

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"sbxd/internal/sys/descriptor"
)

type kind byte

const (
	kindCall kind = iota
	kindNotify
	kindResult
	kindError
)

// frame is one message. On the wire it is a header, the method's name, and the payload. The header has one byte each
// for the kind, the number of files and the length of the name, and four each for the id and the length of the payload.
type frame struct {
	kind    kind
	id      uint32
	method  string
	payload []byte
	files   []*os.File
}

const (
	headerSize = 11
	maxFiles   = 253 // in one frame, which is the kernel's limit
)

// wire reads and writes frames.
type wire struct {
	socket     *net.UnixConn
	maxMessage int
	buffered   *bufio.Reader
	control    []byte
	received   []*os.File // descriptors that no frame has claimed yet

	writing sync.Mutex
}

func newWire(socket *net.UnixConn, maxMessage int) *wire {
	w := &wire{socket: socket, maxMessage: maxMessage, control: make([]byte, unix.CmsgSpace(4*maxFiles))}
	w.buffered = bufio.NewReaderSize(w, 16<<10)
	return w
}

var errFiles = errors.New("the other process sent the wrong number of descriptors")

// Read implements io.Reader, and keeps the descriptors that come with the bytes.
func (w *wire) Read(p []byte) (int, error) {
	n, controlSize, _, _, err := w.socket.ReadMsgUnix(p, w.control)
	if err != nil || n == 0 {
		return 0, ErrClosed
	}
	messages, _ := unix.ParseSocketControlMessage(w.control[:controlSize]) // the kernel wrote it
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			w.received = append(w.received, os.NewFile(uintptr(fd), "descriptor"))
		}
	}
	if len(w.received) > 2*maxFiles {
		return 0, errFiles
	}
	return n, nil
}

func (w *wire) read() (frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(w.buffered, header[:]); err != nil {
		return frame{}, err
	}
	files, nameSize, size := int(header[1]), int(header[2]), int(binary.LittleEndian.Uint32(header[7:]))
	if size > w.maxMessage {
		return frame{}, fmt.Errorf("the other process sent a message of more than %s", units.BytesSize(float64(w.maxMessage)))
	}
	body := make([]byte, nameSize+size)
	if _, err := io.ReadFull(w.buffered, body); err != nil {
		return frame{}, err
	}
	if files > len(w.received) {
		return frame{}, errFiles
	}
	f := frame{kind: kind(header[0]), id: binary.LittleEndian.Uint32(header[3:]), method: string(body[:nameSize]), payload: body[nameSize:]}
	if files > 0 {
		f.files, w.received = w.received[:files:files], w.received[files:]
	}
	return f, nil
}

func (w *wire) discard() { closeAll(w.received) }

func (w *wire) write(f frame) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	return w.writeLocked(f)
}

func (w *wire) writeLocked(f frame) error {
	message := make([]byte, 0, headerSize+len(f.method)+len(f.payload))
	message = append(message, byte(f.kind), byte(len(f.files)), byte(len(f.method)))
	message = binary.LittleEndian.AppendUint32(message, f.id)
	message = binary.LittleEndian.AppendUint32(message, uint32(len(f.payload)))
	message = append(append(message, f.method...), f.payload...)
	rights, err := rightsOf(f.files)
	if err != nil {
		return err
	}
	n, _, err := w.socket.WriteMsgUnix(message, rights, nil)
	runtime.KeepAlive(f.files)
	if err == nil && n < len(message) {
		_, err = w.socket.Write(message[n:])
	}
	if err != nil {
		return ErrClosed
	}
	return nil
}

func rightsOf(files []*os.File) ([]byte, error) {
	if len(files) == 0 {
		return nil, nil
	} else if len(files) > maxFiles {
		return nil, fmt.Errorf("a message holds at most %d descriptors, not %d", maxFiles, len(files))
	}
	message, err := descriptor.Rights(files)
	if err != nil {
		return nil, fmt.Errorf("send a descriptor: %w", err)
	}
	return message, nil
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}
