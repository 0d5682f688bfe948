package trust

import (
	"bytes"
	"slices"
	"testing"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/stretchr/testify/require"
)

func TestATableOfManyPagesIsReadBack(t *testing.T) {
	for _, count := range []int{1, 11, 300} {
		var want [][]cell
		for i := range count {
			want = append(want, []cell{integer(uint32(i)), blob(bytes.Repeat([]byte{byte(i)}, 3000))})
		}
		columns, rows := readTable(sqliteFile("t", []string{"id", "a0"}, want), "t")
		slices.SortFunc(rows, func(a, b []cell) int { return int(a[0].number()) - int(b[0].number()) })
		require.Equal(t, []string{"id", "a0"}, columns)
		require.Equal(t, want, rows)
	}
}

func TestImportedObjectsKeepTheirIdsAndAttributes(t *testing.T) {
	earlier := sqliteFile(nssTable, []string{"id PRIMARY KEY", attrLabel, "a7777"}, [][]cell{
		{integer(1), blob([]byte("sbxd 0"))}, {integer(900), blob([]byte("mine")), blob([]byte("new"))},
	})
	columns, rows := readTable(nssDatabase(nil, earlier), nssTable)
	require.Len(t, rows, 1)
	require.EqualValues(t, 900, rows[0][0].number())
	require.Equal(t, "mine", string(rows[0][slices.Index(columns, attrLabel)].data))
	require.Equal(t, "new", string(rows[0][slices.Index(columns, "a7777")].data))
}

func TestAStoreOfKeysIsReplacedOnlyIfItIsEmpty(t *testing.T) {
	require.NotNil(t, withoutNSSPassword(sqliteFile("nssPrivate", nssColumns, nil)))
	require.Nil(t, withoutNSSPassword(sqliteFile("nssPrivate", nssColumns, [][]cell{{integer(1)}})))
	require.Nil(t, withoutNSSPassword([]byte("of another format")))
}

func TestAJavaStoreKeepsOnlyWhatOthersImported(t *testing.T) {
	store := keystore.New()
	for alias, der := range map[string][]byte{"mine": {1}, "public": {2}} {
		entry := keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X.509", Content: der}}
		require.NoError(t, store.SetTrustedCertificateEntry(alias, entry))
	}
	file, err := javaStore([][]byte{{2}, {3}}, store)
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"mine", "public"}, importedIntoJava(file, nil).Aliases())
	require.Equal(t, []string{"mine"}, importedIntoJava(file, [][]byte{{2}}).Aliases())
	require.Empty(t, importedIntoJava(file[:len(file)-1], nil).Aliases())
}

// FuzzEarlierStores checks that whatever a workload leaves in a store, the next one can be written and read.
func FuzzEarlierStores(f *testing.F) {
	// A file of two small pages, in which most changes matter.
	small := make([]byte, 1024)
	copy(small, sqliteMagic+"\x02\x00")
	copy(small[fileHeaderSize:], "\x0d\x00\x00\x00\x01\x00\x6e\x00\x00\x6e"+
		string(leafEntry(1, []cell{text("table"), text(nssTable), text(nssTable), integer(2), text("(id, a3)")})))
	copy(small[512:], "\x0d\x00\x00\x00\x01\x00\x0a\x00\x00\x0a"+string(leafEntry(1, []cell{integer(9), text("mine")})))
	_, rows := readTable(small, nssTable)
	require.Len(f, rows, 1)
	java, err := javaStore([][]byte{{1}}, keystore.New())
	require.NoError(f, err)
	f.Add(small)
	f.Add(java)
	f.Fuzz(func(t *testing.T, earlier []byte) {
		columns, _ := readTable(nssDatabase(nil, earlier), nssTable)
		require.Equal(t, nssColumns, columns[:len(nssColumns)])
		_, err := javaStore([][]byte{{1}}, importedIntoJava(earlier, nil))
		require.NoError(t, err)
	})
}
