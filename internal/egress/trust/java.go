package trust

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
)

const javaPassword = "changeit" // every JDK's password for its trust store

func javaAlias(n int) string { return "root-" + strconv.Itoa(n) }

// javaStore adds the certificates to a trust store, and returns its file.
func javaStore(certificates [][]byte, store keystore.KeyStore) ([]byte, error) {
	now := time.Now()
	for i, der := range certificates {
		entry := keystore.TrustedCertificateEntry{CreationTime: now, Certificate: keystore.Certificate{Type: "X.509", Content: der}}
		if err := store.SetTrustedCertificateEntry(javaAlias(i), entry); err != nil {
			return nil, err
		}
	}
	var b bytes.Buffer
	err := store.Store(&b, []byte(javaPassword))
	return b.Bytes(), err
}

// importedIntoJava returns the entries of a store that sbxd did not write, except for the redundant
// certificates. One that cannot be read has none.
func importedIntoJava(file []byte, redundant [][]byte) keystore.KeyStore {
	store := keystore.New()
	if store.Load(bytes.NewReader(file), []byte(javaPassword)) != nil {
		return keystore.New()
	}
	for n := 0; store.IsTrustedCertificateEntry(javaAlias(n)); n++ {
		store.DeleteEntry(javaAlias(n))
	}
	for _, alias := range store.Aliases() {
		entry, err := store.GetTrustedCertificateEntry(alias)
		der := entry.Certificate.Content
		isSame := func(other []byte) bool { return bytes.Equal(der, other) }
		// update-ca-certificates adds the CA under an alias of its own.
		if err == nil && (slices.ContainsFunc(redundant, isSame) || isSandboxCA(der)) {
			store.DeleteEntry(alias)
		}
	}
	return store
}
