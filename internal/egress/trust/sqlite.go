package trust

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// This writes the simplest file of https://www.sqlite.org/fileformat2.html: one table, with no index. An SQLite
// library would add megabytes to a binary that is started four times for every sandbox.

const (
	sqliteMagic    = "SQLite format 3\x00"
	fileHeaderSize = 100
	pageSize       = 32 << 10
	maxRecordSize  = pageSize - 64 // a larger one would need overflow pages

	interiorOfTable, interiorHeaderSize = 0x05, 12
	leafOfTable, leafHeaderSize         = 0x0d, 8
)

// cell is a value in a record: its serial type, and its bytes.
type cell struct {
	serialType int
	data       []byte
}

func integer(n uint32) cell { return cell{4, binary.BigEndian.AppendUint32(nil, n)} }
func text(s string) cell    { return cell{13 + 2*len(s), []byte(s)} }

// blob returns NULL for nil.
func blob(b []byte) cell {
	if b == nil {
		return cell{}
	}
	return cell{12 + 2*len(b), b}
}

func appendVarint(b []byte, n int) []byte {
	digits := []byte{byte(n & 0x7f)}
	for n >>= 7; n > 0; n >>= 7 {
		digits = append(digits, byte(n&0x7f|0x80))
	}
	slices.Reverse(digits)
	return append(b, digits...)
}

func record(row []cell) []byte {
	var types, body []byte
	for _, c := range row {
		types, body = appendVarint(types, c.serialType), append(body, c.data...)
	}
	headerSize := len(types) + 1 // it counts its own varint
	if headerSize > 0x7f {
		headerSize++
	}
	return slices.Concat(appendVarint(nil, headerSize), types, body)
}

func leafEntry(id int, row []cell) []byte {
	payload := record(row)
	return append(appendVarint(appendVarint(nil, len(payload)), id), payload...)
}

// fillPage returns a page with its header at the offset, and how many of the entries fit in it.
func fillPage(kind byte, offset int, entries [][]byte) (page []byte, count int) {
	page = make([]byte, pageSize)
	pointer, content := offset+leafHeaderSize, pageSize
	if kind == interiorOfTable {
		pointer = offset + interiorHeaderSize
	}
	for _, entry := range entries {
		if content-len(entry) < pointer+2 {
			break
		}
		content -= len(entry)
		copy(page[content:], entry)
		binary.BigEndian.PutUint16(page[pointer:], uint16(content))
		count, pointer = count+1, pointer+2
	}
	page[offset] = kind
	binary.BigEndian.PutUint16(page[offset+3:], uint16(count))
	binary.BigEndian.PutUint16(page[offset+5:], uint16(content))
	return page, count
}

// tablePages returns a table that starts at the page root: one leaf, or an interior page and the leaves below it.
func tablePages(root uint32, rows [][]cell) []byte {
	var entries, children [][]byte
	for _, row := range rows {
		if entry := leafEntry(len(entries)+1, row); len(entry) <= maxRecordSize {
			entries = append(entries, entry)
		}
	}
	leaves, done := fillPage(leafOfTable, 0, entries)
	if done == len(entries) {
		return leaves
	}
	last := root + 1
	for ; done < len(entries); last++ {
		children = append(children, appendVarint(binary.BigEndian.AppendUint32(nil, last), done))
		leaf, count := fillPage(leafOfTable, 0, entries[done:])
		leaves, done = append(leaves, leaf...), done+count
	}
	interior, _ := fillPage(interiorOfTable, 0, children) // it has room for 100 MB of leaves
	binary.BigEndian.PutUint32(interior[leafHeaderSize:], last)
	return append(interior, leaves...)
}

func sqliteFile(table string, columns []string, rows [][]cell) []byte {
	const tablePage = 2
	create := fmt.Sprintf("CREATE TABLE %s (%s)", table, strings.Join(columns, ", "))
	schema := leafEntry(1, []cell{text("table"), text(table), text(table), integer(tablePage), text(create)})
	first, _ := fillPage(leafOfTable, fileHeaderSize, [][]byte{schema})
	rest := tablePages(tablePage, rows)
	count := uint32(1 + len(rest)/pageSize)
	copy(first, sqliteMagic)
	binary.BigEndian.PutUint16(first[16:], pageSize)
	copy(first[18:], []byte{1, 1, 0, 64, 32, 32}) // a rollback journal, no reserved bytes, and three fixed fractions
	const changeCounter, pages, schemaFormat, encoding, validFor = 24, 28, 44, 56, 92
	for offset, value := range map[int]uint32{changeCounter: 1, pages: count, schemaFormat: 4, encoding: 1, validFor: 1} {
		binary.BigEndian.PutUint32(first[offset:], value)
	}
	return append(first, rest...)
}
