package trust

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/crypto/cryptobyte"
)

const (
	maxColumns = 500 // NSS has about 120
	maxRows    = 2000
)

// sqliteReader reads tables from a file that a workload may have written. Each page is read once at most.
type sqliteReader struct {
	file             []byte
	pageSize, usable int
	seen             map[uint32]bool
}

// readTable returns a table's columns, and as many of its rows as can be read. A row may have fewer cells than that.
func readTable(file []byte, table string) (columns []string, rows [][]cell) {
	if len(file) < fileHeaderSize || !bytes.HasPrefix(file, []byte(sqliteMagic)) {
		return nil, nil
	}
	size := int(binary.BigEndian.Uint16(file[16:]))
	if size == 1 {
		size = 64 << 10
	}
	if size < 512 {
		return nil, nil
	}
	r := sqliteReader{file: file, pageSize: size, usable: size - int(file[20]), seen: map[uint32]bool{}}
	const name, rootPage, create = 1, 3, 4 // the columns of the schema
	for _, entry := range r.rows(1) {
		if len(entry) <= create || string(entry[name].data) != table {
			continue
		}
		_, list, _ := strings.Cut(string(entry[create].data), "(")
		for _, definition := range strings.SplitN(strings.TrimSuffix(list, ")"), ",", maxColumns) {
			column, _, _ := strings.Cut(strings.TrimSpace(definition), " ")
			columns = append(columns, column)
		}
		return columns, r.rows(entry[rootPage].number())
	}
	return nil, nil
}

// number returns the value of an integer that fits in 32 bits.
func (c cell) number() (n uint32) {
	const one = 9
	if c.serialType == one {
		return 1
	}
	for _, b := range c.data {
		n = n<<8 | uint32(b)
	}
	return n
}

func (r sqliteReader) page(n uint32) []byte {
	if n == 0 || int(n) > len(r.file)/r.pageSize || r.seen[n] {
		return nil
	}
	r.seen[n] = true
	return r.file[int(n-1)*r.pageSize:][:r.usable]
}

func (r sqliteReader) rows(root uint32) (rows [][]cell) {
	for queue, entries := []uint32{root}, 0; len(queue) > 0; queue = queue[1:] {
		page := r.page(queue[0])
		if page == nil {
			continue
		}
		header := page
		if queue[0] == 1 {
			header = page[fileHeaderSize:]
		}
		interior, pointers := header[0] == interiorOfTable, cryptobyte.String(header[leafHeaderSize:])
		if interior {
			pointers = header[interiorHeaderSize:]
			queue = append(queue, binary.BigEndian.Uint32(header[leafHeaderSize:]))
		}
		for range binary.BigEndian.Uint16(header[3:]) {
			var offset uint16
			entries++
			if entries > maxRows || !pointers.ReadUint16(&offset) || int(offset)+4 > len(page) {
				return rows
			}
			if interior {
				queue = append(queue, binary.BigEndian.Uint32(page[offset:]))
			} else if row := parseRecord(r.payload(page[offset:])); row != nil {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

// payload returns the record of a leaf's entry, of which a part may be in overflow pages.
func (r sqliteReader) payload(entry cryptobyte.String) (payload []byte) {
	size, _ := readVarint(&entry), readVarint(&entry) // the second is the row's id
	local := size
	if most, least := r.usable-35, (r.usable-12)*32/255-23; size > most {
		local = least + (size-least)%(r.usable-4)
		if local > most {
			local = least
		}
	}
	if size > maxRecordSize || !entry.ReadBytes(&payload, local) {
		return nil
	}
	for payload = slices.Clip(payload); len(payload) < size; {
		var next uint32
		entry.ReadUint32(&next) // if it is missing, there is no page 0
		if entry = r.page(next); entry == nil {
			return nil
		}
		payload = append(payload, entry[4:]...)
	}
	return payload[:size]
}

func parseRecord(payload []byte) (row []cell) {
	types := cryptobyte.String(payload)
	headerSize := readVarint(&types)
	if headerSize > len(payload) {
		return nil
	}
	body := cryptobyte.String(payload[headerSize:])
	for len(payload)-len(types) < headerSize {
		c := cell{serialType: readVarint(&types)}
		size := (c.serialType - 12) / 2
		if c.serialType < 12 {
			size = [12]int{0, 1, 2, 3, 4, 6, 8, 8}[c.serialType]
		}
		if len(row) == maxColumns || !body.ReadBytes(&c.data, size) {
			return nil
		}
		row = append(row, c)
	}
	return row
}

// readVarint reads a number of up to 28 bits, which is enough for any size or row here.
func readVarint(s *cryptobyte.String) (n int) {
	for i, b := 0, byte(0x80); i < 4 && b >= 0x80 && s.ReadUint8(&b); i++ {
		n = n<<7 | int(b&0x7f)
	}
	return n
}
