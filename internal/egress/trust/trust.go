// Package trust makes every common client in a sandbox trust the sandbox's CA, beside the roots that it trusted before.
package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"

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

// variables are for clients that carry roots of their own.
var variables = []string{
	"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE",
	"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// Env returns the variables that lead those to the bundle.
func Env() (env []string) {
	for _, name := range variables {
		env = append(env, name+"="+bundles[0])
	}
	return env
}

// Additions returns ca and the roots that this process was given in SSL_CERT_FILE, as PEM.
func Additions(ca *x509.Certificate) ([]byte, error) {
	added := [][]byte{ca.Raw}
	if file := os.Getenv("SSL_CERT_FILE"); file != "" {
		given, err := os.ReadFile(file)
		if err != nil {
			return nil, fmt.Errorf("the service's SSL_CERT_FILE: %w", err)
		}
		added = append(added, certificates(given)...) // and nothing else: the file might hold a key too
	}
	return encode(added), nil
}

// HostRoots returns the certificates in the host's bundle, and nothing else that the file holds.
func HostRoots() []byte { return encode(certificates(firstBundle(os.ReadFile))) }

// Install adds certificates to root's stores and to those in the user's home. Hosts in the kernel lane show their own
// certificates, so a root that has no bundle also gets the fallback's.
func Install(root runtime.Files, added []byte, fallback func() ([]byte, error), home string, user runtime.Owner) error {
	s := stores{root: root, added: added}
	if err := s.installBundle(firstBundle(root.ReadFile), fallback); err != nil {
		return err
	}
	return s.installNSS(home, user)
}

// Replace is Install for a root that a workload has used. The CAs of earlier starts go, and other certificates stay.
// Only the bundle has to succeed, since the workload may have left anything in the way of the other stores.
func Replace(root runtime.Files, added []byte, fallback func() ([]byte, error), home string, user runtime.Owner) error {
	s := stores{root: root, added: added, used: true}
	_ = s.installNSS(home, user)
	return s.installBundle(withoutAdditions(firstBundle(root.ReadFile), added), fallback)
}

// stores are the trust stores of a root.
type stores struct {
	root  runtime.Files
	added []byte
	used  bool // by a workload
}

// earlier returns a store into which someone may have imported certificates, or nil.
func (s stores) earlier(path string) []byte {
	const largest = 8 << 20 // what is read from a larger one might not fit in the worker's memory
	if info, err := s.root.Stat(path); err != nil || info.Size() > largest {
		return nil
	}
	file, _ := s.root.ReadFile(path) // the store is then written anew
	return file
}

// withoutAdditions returns the certificates of a bundle that are neither a sandbox's CA nor among added.
func withoutAdditions(bundle, added []byte) []byte {
	again := certificates(added)
	return encode(slices.DeleteFunc(certificates(bundle), func(der []byte) bool {
		return isSandboxCA(der) || slices.ContainsFunc(again, func(other []byte) bool { return bytes.Equal(der, other) })
	}))
}

func isSandboxCA(der []byte) bool {
	const organization = "sbxd"
	if !bytes.Contains(der, []byte(organization)) { // parsing every root would slow the start
		return false
	}
	c, err := x509.ParseCertificate(der)
	return err == nil && slices.Equal(c.Subject.Organization, []string{organization})
}

func (s stores) installNSS(home string, user runtime.Owner) error {
	file, keys := path.Join(home, ".pki/nssdb/cert9.db"), path.Join(home, ".pki/nssdb/key4.db")
	if !s.used {
		return s.root.WriteFile(file, nssDatabase(certificates(s.added), nil), 0o600, user)
	}
	if unlocked := withoutNSSPassword(s.earlier(keys)); unlocked != nil {
		if err := s.root.WriteFile(keys, unlocked, 0o600, user); err != nil {
			return err
		}
	}
	return s.root.WriteFile(file, nssDatabase(certificates(s.added), s.earlier(file)), 0o600, user)
}

func (s stores) installBundle(public []byte, fallback func() ([]byte, error)) (err error) {
	if public == nil {
		if public, err = fallback(); err != nil {
			return err
		}
	}
	bundle := slices.Concat(public, []byte("\n"), s.added)
	// With this file, update-ca-certificates keeps the CA.
	err = s.writeOther("/usr/local/share/ca-certificates/sbxd.crt", s.added)
	for _, path := range s.root.Glob(bundles[1:]...) {
		if path != bundles[0] {
			err = errors.Join(err, s.writeOther(path, bundle))
		}
	}
	return errors.Join(err, s.installJava(bundle), s.root.WriteFile(bundles[0], bundle, 0o644, runtime.Owner{}))
}

func (s stores) installJava(bundle []byte) error {
	paths := s.root.Glob(javaStores...)
	if paths == nil {
		return nil
	}
	roots := certificates(bundle)
	var redundant [][]byte
	if !s.used { // a JDK's own store is mostly the same roots, while a workload's aliases must stay
		redundant = roots
	}
	for _, path := range paths {
		store, err := javaStore(roots, importedIntoJava(s.earlier(path), redundant))
		if err != nil {
			return err
		}
		if err := s.writeOther(path, store); err != nil {
			return err
		}
	}
	return nil
}

// writeOther writes a store other than the first bundle.
func (s stores) writeOther(path string, data []byte) error {
	err := s.root.WriteFile(path, data, 0o644, runtime.Owner{})
	// A store in a private directory of the host's must not keep every sandbox from starting.
	if s.used || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

func firstBundle(read func(path string) ([]byte, error)) []byte {
	for _, path := range bundles {
		if roots, err := read(path); err == nil && len(roots) > 0 {
			return roots
		}
	}
	return nil
}

func encode(certificates [][]byte) (bundle []byte) {
	for _, der := range certificates {
		bundle = append(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return bundle
}

func certificates(bundle []byte) (all [][]byte) {
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			all = append(all, block.Bytes)
		}
	}
	return all
}
