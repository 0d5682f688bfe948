// Package trust makes every common client in a sandbox trust the sandbox's CA, beside the roots that it trusted before.
package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"

	"sbxd/runtime"
)

// bundles are where distributions keep their roots. The first is always written, and is the one that variables name.
var bundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
}

// javaStores match the trust stores of installed JDKs. Most are symlinks to one of the first two.
var javaStores = []string{
	"/etc/ssl/certs/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts",
	"/usr/lib/jvm/*/lib/security/cacerts", "/usr/lib/jvm/*/jre/lib/security/cacerts", "/usr/local/*/lib/security/cacerts",
	"/opt/*/lib/security/cacerts", "/opt/java/*/lib/security/cacerts", "/opt/conda/lib/jvm/lib/security/cacerts",
}

// Env returns the variables for clients that carry roots of their own.
func Env() (env []string) {
	for _, name := range []string{
		"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	} {
		env = append(env, name+"="+bundles[0])
	}
	return env
}

// Install adds ca, and the roots that this process was given in SSL_CERT_FILE, to root's stores and to those in home.
func Install(root *runtime.Root, ca *x509.Certificate, home string, user runtime.Owner) error {
	ours := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw})
	if file := os.Getenv("SSL_CERT_FILE"); file != "" {
		given, err := os.ReadFile(file)
		if err != nil {
			return fmt.Errorf("the service's SSL_CERT_FILE: %w", err)
		}
		for _, der := range certificates(given) { // and nothing else: the file might hold a key too
			ours = append(ours, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
		}
	}
	bundle := slices.Concat(publicRoots(root), []byte("\n"), ours)
	write := func(path string, data []byte) error { return root.WriteFile(path, data, 0o644, runtime.Owner{}) }
	// With this file, update-ca-certificates keeps the CA.
	err := write("/usr/local/share/ca-certificates/sbxd.crt", ours)
	others := slices.DeleteFunc(root.Glob(bundles[1:]...), func(path string) bool { return path == bundles[0] })
	for _, path := range append(others, bundles[0]) {
		err = errors.Join(err, write(path, bundle))
	}
	if stores := root.Glob(javaStores...); stores != nil {
		store, storeErr := javaStore(certificates(bundle))
		err = errors.Join(err, storeErr)
		for _, path := range stores {
			err = errors.Join(err, write(path, store))
		}
	}
	return errors.Join(err, root.WriteFile(path.Join(home, ".pki/nssdb/cert9.db"), nssDatabase(certificates(ours)), 0o600, user))
}

// publicRoots returns root's own bundle or, if it has none, the host's. Kernel-lane hosts show their own certificates.
func publicRoots(root *runtime.Root) []byte {
	for _, read := range []func(string) ([]byte, error){root.ReadFile, os.ReadFile} {
		for _, path := range bundles {
			if roots, err := read(path); err == nil && len(roots) > 0 {
				return roots
			}
		}
	}
	return nil
}

func certificates(bundle []byte) (all [][]byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			all = append(all, block.Bytes)
		}
	}
	return all
}

func javaStore(certificates [][]byte) ([]byte, error) {
	store, now := keystore.New(), time.Now()
	for i, der := range certificates {
		entry := keystore.TrustedCertificateEntry{CreationTime: now, Certificate: keystore.Certificate{Type: "X.509", Content: der}}
		if err := store.SetTrustedCertificateEntry("root-"+strconv.Itoa(i), entry); err != nil {
			return nil, err
		}
	}
	var b bytes.Buffer
	err := store.Store(&b, []byte("changeit")) // every JDK's password for this file
	return b.Bytes(), err
}
