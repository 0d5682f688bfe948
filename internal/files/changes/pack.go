package changes

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"slices"

	"sbxd/internal/sys/lazy"
)

// Loose objects are inflated to be packed, which a bomb would make take hours. Together they may inflate to maxRatio
// times their size on disk, and maxInflated more.
const maxRatio, maxInflated = 32, 4 << 30

var (
	packName  = lazy.Regexp(`^[\w-]+\.pack$`)
	packMagic = [4]byte{'P', 'A', 'C', 'K'}
	// objectKinds has the numbers of gitformat-pack(5).
	objectKinds = map[string]byte{"commit": 1, "tree": 2, "blob": 3, "tag": 4}
)

type packHeader struct {
	Magic            [4]byte
	Version, Objects uint32
}

// objects are the files of the objects that go into a bundle.
type objects struct {
	loose, packs []*node
	count        uint32
	stored       int64 // what the files take on disk
	inflated     int64 // the size of the loose objects beyond maxRatio
	reader       looseReader
}

// newObjects finds the objects that the sandbox wrote. They are sorted, so that the same commits give the same bundle.
func newObjects(r repository, oldPacks []string, p *problems) *objects {
	o, seen := &objects{}, map[inode]bool{}
	top, _ := r.walk(r.common, "objects")
	top.hasLower = false
	dirs := r.entries(top, false)
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		inner := r.enter(top, dirs[dir])
		inner.hasLower = false
		files := r.entries(inner, false)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			file, add := files[name], o.addLoose
			if dir == "pack" && packName().MatchString(name) && !slices.Contains(oldPacks, name) {
				add = o.addPack
			} else if !isObjectID(dir + name) {
				continue
			}
			if !file.isRegular() || seen[file.inode] { // a hard link holds nothing new
				continue
			}
			if err := add(file); err != nil {
				p.add("%q is not in the bundle: %v", file.path(), err)
				continue
			}
			seen[file.inode] = true
			o.stored += file.stored()
		}
	}
	return o
}

func (o *objects) addPack(file *node) error {
	content, err := file.openRegular()
	if err != nil {
		return err
	}
	defer content.Close()
	var header packHeader
	err = binary.Read(content, binary.BigEndian, &header)
	if err != nil || header.Magic != packMagic || file.isSparse() {
		return errors.New("it is not a pack")
	}
	o.packs, o.count = append(o.packs, file), o.count+header.Objects
	return nil
}

func (o *objects) addLoose(file *node) error {
	return o.reader.read(file, func(_ byte, size int64, _ io.Reader) error {
		beyond := max(size-maxRatio*file.stored(), 0)
		if beyond > maxInflated-o.inflated {
			return errors.New("it inflates to far more than it takes on disk")
		}
		o.loose, o.count, o.inflated = append(o.loose, file), o.count+1, o.inflated+beyond
		return nil
	})
}

// writePack joins the packs end to end, which keeps their deltas valid because those point back by a distance.
func (o *objects) writePack(to io.Writer, sum hash.Hash) error {
	out := &boundedWriter{io.MultiWriter(to, sum), maxGrowth*o.stored + allowance}
	header := packHeader{packMagic, 2, o.count}
	if err := binary.Write(out, binary.BigEndian, header); err != nil {
		return err
	}
	for _, pack := range o.packs {
		content, err := pack.openRegular()
		if err != nil {
			return err
		}
		start := int64(binary.Size(header))
		_, err = io.Copy(out, io.NewSectionReader(content, start, max(pack.size-start-int64(sum.Size()), 0)))
		if err := errors.Join(err, content.Close()); err != nil {
			return err
		}
	}
	deflated := zlib.NewWriter(out)
	for _, file := range o.loose {
		err := o.reader.read(file, func(kind byte, size int64, content io.Reader) error {
			if _, err := out.Write(entryHeader(kind, size)); err != nil {
				return err
			}
			deflated.Reset(out)
			if _, err := io.CopyN(deflated, content, size); err != nil {
				return err
			}
			return deflated.Close()
		})
		if err != nil {
			return fmt.Errorf("%q: %w", file.path(), err)
		}
	}
	_, err := to.Write(sum.Sum(nil))
	return err
}

func entryHeader(kind byte, size int64) []byte {
	const more = 0x80
	first := kind<<4 | byte(size&0x0f)
	if size>>4 == 0 {
		return []byte{first}
	}
	return binary.AppendUvarint([]byte{first | more}, uint64(size>>4))
}

// looseReader reads loose objects, and reuses its buffers.
type looseReader struct {
	file, object bufio.Reader
	inflater     io.Reader
}

var errNotAnObject = errors.New("it is not a git object")

// read calls use with an object's kind, the size that it claims, and its content.
func (r *looseReader) read(file *node, use func(kind byte, size int64, content io.Reader) error) error {
	compressed, err := file.openRegular()
	if err != nil {
		return err
	}
	defer compressed.Close()
	r.file.Reset(compressed)
	if resetter, ok := r.inflater.(zlib.Resetter); ok {
		err = resetter.Reset(&r.file, nil)
	} else {
		r.inflater, err = zlib.NewReader(&r.file)
	}
	if err != nil {
		return errNotAnObject
	}
	r.object.Reset(r.inflater)
	header, _ := r.object.ReadSlice(0) // a failure leaves it unparsable
	var kind string
	var size int64
	_, err = fmt.Sscanf(string(header), "%s %d\x00", &kind, &size)
	if err != nil || objectKinds[kind] == 0 || size < 0 {
		return errNotAnObject
	}
	return use(objectKinds[kind], size, &r.object)
}

// boundedWriter fails once it has been given too much.
type boundedWriter struct {
	out  io.Writer
	left int64
}

func (w *boundedWriter) Write(data []byte) (int, error) {
	w.left -= int64(len(data))
	if w.left < 0 {
		return 0, errors.New("the bundle would be far larger than the objects are on disk")
	}
	return w.out.Write(data)
}
