package trust

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Chromium trusts what is in the user's NSS database: an SQLite file with one row for each PKCS #11 object and one
// column for each attribute, named by its number.
var nssColumns = strings.Fields(`id a0 a1 a2 a3 a10 a11 a12 a80 a81 a82 a83 a84 a85 a86 a87 a88 a89 a8a a8b a90 a100 a101 a102
	a103 a104 a105 a106 a107 a108 a109 a10a a10b a10c a110 a111 a120 a121 a122 a123 a124 a125 a126 a127 a128 a129 a130 a131
	a132 a133 a134 a160 a161 a162 a163 a164 a165 a166 a170 a180 a181 a200 a201 a202 a210 a300 a301 a302 a400 a401 a402 a403
	a404 a405 a406 a480 a481 a482 a500 a501 a502 a503 a40000211 a40000212 a80000001 ace534351 ace534352 ace534353 ace534354
	ace534355 ace534356 ace534357 ace534358 ace534364 ace534365 ace534366 ace534367 ace534368 ace534369 ace534373 ace534374
	ace536351 ace536352 ace536353 ace536354 ace536355 ace536356 ace536357 ace536358 ace536359 ace53635a ace53635b ace53635c
	ace53635d ace53635e ace53635f ace536360 ace5363b4 ace5363b5 ad5a0db00`)

const (
	nssTable, nssLabel = "nssPublic", "sbxd "

	attrClass, attrToken, attrPrivate, attrLabel, attrValue = "a0", "a1", "a2", "a3", "a11"
	attrCertificateType, attrIssuer, attrSerial             = "a80", "a81", "a82"
	attrSubject, attrID, attrModifiable                     = "a101", "a102", "a170"
	attrServerAuth, attrClientAuth                          = "ace536358", "ace536359"
	attrCodeSigning, attrEmail, attrStepUp                  = "ace53635a", "ace53635b", "ace536360"
	attrSHA1, attrMD5                                       = "ace5363b4", "ace5363b5"

	classCertificate, classTrust = 1, 0xce534353
	trustedCA, mustVerify        = 0xce534352, 0xce534353
)

// nssDatabase returns a cert9.db that trusts the certificates for servers, and has what a user has imported into the
// earlier one.
func nssDatabase(certificates [][]byte, earlier []byte) []byte {
	columns, rows := importedIntoNSS(earlier)
	return sqliteFile(nssTable, columns, append(nssRows(certificates, columns), rows...))
}

// importedIntoNSS returns the objects that sbxd did not write. They keep their ids, by which key4.db signs them.
func importedIntoNSS(file []byte) (columns []string, rows [][]cell) {
	found, rows := readTable(file, nssTable)
	// A later NSS adds columns.
	columns = slices.Clone(nssColumns)
	for _, column := range found {
		if !slices.Contains(columns, column) && isAttribute(column) {
			columns = append(columns, column)
		}
	}
	for i, row := range rows {
		rows[i] = make([]cell, len(columns))
		for j, value := range row[:min(len(row), len(found))] {
			if k := slices.Index(columns, found[j]); k >= 0 {
				rows[i][k] = value
			}
		}
	}
	label, value := slices.Index(columns, attrLabel), slices.Index(columns, attrValue)
	return columns, slices.DeleteFunc(rows, func(row []cell) bool {
		return bytes.HasPrefix(row[label].data, []byte(nssLabel)) || isSandboxCA(row[value].data)
	})
}

// withoutNSSPassword returns a replacement for a key4.db that holds no key, or else nil. Once that file has a password,
// even an empty one, NSS ignores any trust that was not signed with it, as that of a new CA is not.
func withoutNSSPassword(file []byte) []byte {
	const table = "nssPrivate"
	columns, keys := readTable(file, table)
	if columns == nil || keys != nil {
		return nil
	}
	return sqliteFile(table, nssColumns, nil)
}

func isAttribute(column string) bool {
	number, found := strings.CutPrefix(column, "a")
	_, err := strconv.ParseUint(number, 16, 32)
	return found && err == nil
}

// nssRows numbers its objects from 1. NSS numbers its own by the time.
func nssRows(certificates [][]byte, columns []string) (rows [][]cell) {
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	yes, no := []byte{1}, []byte{0}
	for i, der := range certificates {
		c, err := x509.ParseCertificate(der)
		if err != nil {
			continue
		}
		serial, _ := asn1.Marshal(c.SerialNumber) // it was just parsed
		bySHA1, byMD5 := sha1.Sum(der), md5.Sum(der)
		for _, object := range []map[string][]byte{
			{attrClass: number(classCertificate), attrValue: der, attrCertificateType: number(0), attrSubject: c.RawSubject, attrID: bySHA1[:]},
			{
				attrClass: number(classTrust), attrServerAuth: number(trustedCA), attrClientAuth: number(mustVerify),
				attrCodeSigning: number(mustVerify), attrEmail: number(mustVerify), attrStepUp: no, attrSHA1: bySHA1[:], attrMD5: byMD5[:],
			},
		} {
			object[attrToken], object[attrPrivate], object[attrModifiable] = yes, no, yes
			object[attrLabel], object[attrIssuer], object[attrSerial] = fmt.Appendf(nil, "%s%d", nssLabel, i), c.RawIssuer, serial
			row := []cell{integer(uint32(len(rows) + 1))}
			for _, column := range columns[1:] {
				row = append(row, blob(object[column]))
			}
			rows = append(rows, row)
		}
	}
	return rows
}
