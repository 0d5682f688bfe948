package layer

import (
	"errors"
	"fmt"
	"sync"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

const (
	block = 4096
	// reserve is left free on the disk. Root could fill even the blocks that the filesystem keeps from users.
	reserve = 64 << 20
)

// Budget bounds what the layers of one image may take together. They may be extracted at once.
type Budget struct {
	Bytes, Files int64

	mu                  sync.Mutex
	bytes, files, names int64
}

// spend accounts for one file that is about to be made below dir.
func (b *Budget) spend(dir, name string, size int64) error {
	const usualName = 128 // some names are kept in memory
	b.mu.Lock()
	defer b.mu.Unlock()
	if size < 0 || size > b.Bytes-b.bytes-block {
		return fmt.Errorf("the image unpacks to more than %s, which is the limit", units.BytesSize(float64(b.Bytes)))
	}
	b.bytes, b.files, b.names = b.bytes+size+block, b.files+1, b.names+int64(len(name))
	if b.files > b.Files || b.names > b.Files*usualName {
		return fmt.Errorf("the image has more files than the limit of %d", b.Files)
	}
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) == nil && disk.Blocks > 0 && int64(disk.Bavail)*disk.Bsize < size+reserve {
		return errors.New("the disk with sbxd's state is too full for the image; free some space, for one with `sbxd prune`")
	}
	return nil
}
