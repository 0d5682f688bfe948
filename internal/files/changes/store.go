package changes

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/zlib"
	"encoding/binary"
	"encoding/hex"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// The store reads only commits, tags and trees, which are small.
const (
	maxObject      = 16 << 20
	maxDeltaChain  = 4096 // git makes none that is longer
	maxObjectCache = 32 << 20
	maxOpenPacks   = 256
)

// The kinds of a pack's entries that are not in objectKinds.
const offsetDelta, refDelta = 6, 7

// objectStore finds objects by their ids in a directory of objects. go-git's reader would need a filesystem that it
// can walk by itself, and knows only SHA-1.
type objectStore struct {
	dir    location
	packs  []*indexedPack
	whole  bool // it also has the objects below the baseline
	unsure bool // a pack could not be read, so any object may be in it
	reader looseReader
}

// object is the content of an object. Its kind is zero if it could not be read.
type object struct {
	kind byte
	data []byte
}

// openStore opens the objects in dir, other than those in oldPacks.
func openStore(dir location, oldPacks []string) *objectStore {
	packs, _ := dir.walk(dir.now, "pack")
	return (&objectStore{dir: dir}).openPacks(dir.entries(packs, false), oldPacks)
}

// openWholeStore opens all objects that the sandbox saw in dir.
func openWholeStore(dir location) *objectStore {
	return (&objectStore{dir: dir, whole: true}).openPacks(dir.entries(dir.subdirectory("pack").now, true), nil)
}

func (s *objectStore) openPacks(files map[string]*node, oldPacks []string) *objectStore {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if !packName().MatchString(name) || slices.Contains(oldPacks, name) || !files[name].isRegular() {
			continue
		}
		index := files[strings.TrimSuffix(name, "pack")+"idx"]
		if !index.isRegular() { // git does not use the pack, or else it is an old one whose time git has changed
			continue
		}
		if len(s.packs) == maxOpenPacks {
			s.unsure = true
		} else if pack, ok := openPack(files[name], index); ok {
			s.packs = append(s.packs, pack)
		} else {
			s.unsure = true
		}
	}
	return s
}

// openWrittenStore opens the objects that the sandbox wrote to a repository.
func openWrittenStore(common location, oldPacks []string) *objectStore {
	dir := common.below("objects")
	dir.now.hasLower = false
	return openStore(dir, oldPacks)
}

func (s *objectStore) close() {
	for _, pack := range s.packs {
		pack.data.Close()
		pack.index.Close()
	}
}

func (s *objectStore) file(name string) *node {
	n := s.dir.file(name)
	if n == nil && s.whole && s.dir.now.hasLower {
		return s.dir.belowBaseline(join(s.dir.now.lower, name))
	}
	return n
}

// loose returns the file of a loose object, or nil. An id is always one that isObjectID accepts.
func (s *objectStore) loose(id string) *node {
	if n := s.file(path.Join(id[:2], id[2:])); n.isRegular() {
		return n
	}
	return nil
}

func (s *objectStore) packed(id string) (*indexedPack, int64) {
	raw, _ := hex.DecodeString(id)
	for _, pack := range s.packs {
		if offset, ok := pack.find(raw); ok {
			return pack, offset
		}
	}
	return nil, 0
}

// mayHave reports whether the object is in the store, or could be.
func (s *objectStore) mayHave(id string) bool {
	pack, _ := s.packed(id)
	return s.unsure || pack != nil || s.loose(id) != nil
}

func (s *objectStore) read(id string) (o object) {
	if pack, offset := s.packed(id); pack != nil {
		return pack.read(offset, len(id)/2, 0)
	}
	if file := s.loose(id); file != nil {
		_ = s.reader.read(file, func(kind byte, size int64, content io.Reader) error { // a failure leaves o empty
			o = readObject(kind, size, content)
			return nil
		})
	}
	return o
}

func readObject(kind byte, size int64, content io.Reader) object {
	data, err := io.ReadAll(io.LimitReader(content, min(size, maxObject)))
	if err != nil || int64(len(data)) != size {
		return object{}
	}
	return object{kind, data}
}

// links returns the ids in the header lines of a commit or a tag that have one of these names.
func (o object) links(names ...string) (ids []string) {
	if o.kind != objectKinds["commit"] && o.kind != objectKinds["tag"] {
		return nil
	}
	header, _, _ := bytes.Cut(o.data, []byte("\n\n"))
	for line := range strings.Lines(string(header)) {
		name, id, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		if slices.Contains(names, name) && isObjectID(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

const modeTree = 0o40000

type treeEntry struct {
	mode uint32
	id   string
}

// treeEntries returns the entries of a tree, by name.
func (o object) treeEntries(idSize int) map[string]treeEntry {
	entries := map[string]treeEntry{}
	for rest := o.data; o.kind == objectKinds["tree"]; {
		entry, after, ok := bytes.Cut(rest, []byte{0})
		if !ok || len(after) < idSize {
			break
		}
		octal, name, _ := strings.Cut(string(entry), " ")
		mode, _ := strconv.ParseUint(octal, 8, 32) // zero matches no entry of an index
		if mode == 0o100664 {                      // early versions of git wrote it
			mode = modeFile
		}
		entries[name], rest = treeEntry{uint32(mode), hex.EncodeToString(after[:idSize])}, after[idSize:]
	}
	return entries
}

// indexedPack is a pack with its index of version 2, as gitformat-pack(5) describes them.
type indexedPack struct {
	data, index *os.File
	header      packIndexHeader
	cache       map[int64]object // by offset, since many deltas have the same base
	cached      int
	inflater    io.Reader
}

type packIndexHeader struct {
	Magic   [4]byte
	Version uint32
	Fanout  [256]uint32 // how many ids start with this byte or a lower one
}

func openPack(data, index *node) (_ *indexedPack, ok bool) {
	p := &indexedPack{cache: map[int64]object{}}
	p.data, _ = data.openRegular()
	p.index, _ = index.openRegular()
	err := binary.Read(p.index, binary.BigEndian, &p.header)
	if err != nil || p.data == nil || string(p.header.Magic[:]) != "\xfftOc" || p.header.Version != 2 {
		p.data.Close()
		p.index.Close()
		return nil, false
	}
	return p, true
}

// find returns the offset of an object in the pack.
func (p *indexedPack) find(id []byte) (offset int64, ok bool) {
	at := func(position int64, size int) []byte {
		data := make([]byte, size)
		_, _ = p.index.ReadAt(data, position) // zeros match no id
		return data
	}
	var first int64
	if id[0] > 0 {
		first = int64(p.header.Fanout[id[0]-1])
	}
	ids, size, count := int64(binary.Size(&p.header)), int64(len(id)), int64(p.header.Fanout[255])
	i, ok := sort.Find(int(int64(p.header.Fanout[id[0]])-first), func(i int) int {
		return bytes.Compare(id, at(ids+(first+int64(i))*size, len(id)))
	})
	if !ok {
		return 0, false
	}
	const checksumSize, offsetSize, largeOffsetSize, isLarge = 4, 4, 8, 1 << 31
	offsets := ids + count*(size+checksumSize)
	offset = int64(binary.BigEndian.Uint32(at(offsets+(first+int64(i))*offsetSize, offsetSize)))
	if offset >= isLarge {
		position := offsets + count*offsetSize + (offset-isLarge)*largeOffsetSize
		offset = int64(binary.BigEndian.Uint64(at(position, largeOffsetSize)))
	}
	return offset, true
}

// read returns the object at an offset, which is the base of depth deltas.
func (p *indexedPack) read(offset int64, idSize, depth int) object {
	if o, ok := p.cache[offset]; ok || offset <= 0 || depth > maxDeltaChain {
		return o
	}
	o := p.decode(offset, idSize, depth)
	if p.cached += len(o.data); p.cached > maxObjectCache {
		clear(p.cache)
		p.cached = len(o.data)
	}
	p.cache[offset] = o
	return o
}

func (p *indexedPack) decode(offset int64, idSize, depth int) object {
	const more = 0x80
	// A failure to read the header shows when the content is inflated.
	entry := bufio.NewReaderSize(io.NewSectionReader(p.data, offset, 2*maxObject), 512)
	first, _ := entry.ReadByte()
	kind, size := first>>4&7, uint64(first&0x0f)
	if first&more != 0 {
		rest, _ := binary.ReadUvarint(entry)
		size |= rest << 4
	}
	var base object
	switch kind {
	case offsetDelta:
		b, _ := entry.ReadByte()
		distance := int64(b &^ more)
		for b&more != 0 {
			b, _ = entry.ReadByte()
			distance = (distance+1)<<7 | int64(b&^more)
		}
		base = p.read(offset-distance, idSize, depth+1)
	case refDelta:
		id := make([]byte, idSize)
		_, _ = io.ReadFull(entry, id)
		at, _ := p.find(id)
		base = p.read(at, idSize, depth+1)
	}
	var err error
	if resetter, ok := p.inflater.(zlib.Resetter); ok {
		err = resetter.Reset(entry, nil)
	} else {
		p.inflater, err = zlib.NewReader(entry)
	}
	if err != nil {
		return object{}
	}
	o := readObject(kind, int64(size), p.inflater)
	if kind < offsetDelta {
		return o
	}
	data, ok := applyDelta(base.data, o.data)
	if !ok {
		return object{}
	}
	return object{base.kind, data}
}

// applyDelta follows a delta's instructions, each of which copies a part of base or adds new bytes.
func applyDelta(base, delta []byte) (result []byte, ok bool) {
	const isCopy, defaultLength = 0x80, 0x10000
	in := bytes.NewBuffer(delta)
	_, _ = binary.ReadUvarint(in) // the size of base
	size, err := binary.ReadUvarint(in)
	if err != nil || size > maxObject {
		return nil, false
	}
	for in.Len() > 0 && uint64(len(result)) < size {
		instruction, _ := in.ReadByte()
		if instruction&isCopy == 0 {
			result = append(result, in.Next(int(instruction))...)
			continue
		}
		var fields [8]byte // four bytes of an offset and three of a length, of which only those with a bit are stored
		for i := range 7 {
			if instruction>>i&1 != 0 {
				fields[i], _ = in.ReadByte()
			}
		}
		start := uint64(binary.LittleEndian.Uint32(fields[:]))
		end := start + uint64(cmp.Or(binary.LittleEndian.Uint32(fields[4:]), defaultLength))
		if end > uint64(len(base)) {
			return nil, false
		}
		result = append(result, base[start:end]...)
	}
	return result, uint64(len(result)) == size
}
