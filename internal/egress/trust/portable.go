package trust

import (
	"crypto/sha1"
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"sbxd/runtime"
)

// PortableDir is where a container whose files must stay as they are finds its roots. /dev is no part of an image that
// is built from the container.
const PortableDir = "/dev/.sbxd-trust"

const portableBundle, portableJava = "ca.pem", "cacerts"

// Bundle returns the roots of a root filesystem, or nil.
func Bundle(root runtime.Files) []byte { return encode(certificates(firstBundle(root.ReadFile))) }

// HasJava reports whether a root filesystem has a JDK.
func HasJava(root runtime.Files) bool { return root.Glob(javaStores...) != nil }

// WritePortable fills a directory, which is to be mounted at PortableDir, with the certificates of the bundles.
func WritePortable(dir string, java bool, bundles ...[]byte) error {
	roots := certificates(slices.Concat(bundles...))
	slices.SortFunc(roots, slices.Compare)
	roots = slices.CompactFunc(roots, slices.Equal)
	inside := path.Join(PortableDir, portableBundle)
	files := map[string][]byte{
		portableBundle: encode(roots),
		"apt.conf":     []byte(`Acquire::https::CAInfo "` + inside + `";` + "\n"),
		"wgetrc":       []byte("ca_certificate = " + inside + "\n"),
	}
	var err error
	if java {
		files[portableJava], err = javaStore(roots, importedIntoJava(nil, nil))
	}
	err = errors.Join(err, os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755))
	for name, data := range files {
		err = errors.Join(err, os.WriteFile(path.Join(dir, name), data, 0o644), os.Chmod(path.Join(dir, name), 0o644))
	}
	return err
}

// PortableEnv returns the variables that lead clients to PortableDir. getenv has those of the container.
func PortableEnv(java bool, getenv func(string) string) (env []string) {
	for _, name := range append(slices.Clone(variables), "GIT_SSL_CAINFO") {
		env = append(env, name+"="+path.Join(PortableDir, portableBundle))
	}
	for _, file := range [][2]string{{"APT_CONFIG", "apt.conf"}, {"SYSTEM_WGETRC", "wgetrc"}} {
		if getenv(file[0]) == "" {
			env = append(env, file[0]+"="+path.Join(PortableDir, file[1]))
		}
	}
	const store = "-Djavax.net.ssl.trustStore="
	if options := getenv("JAVA_TOOL_OPTIONS"); java && !strings.Contains(options, store) {
		env = append(env, "JAVA_TOOL_OPTIONS="+strings.TrimSpace(options+" "+store+path.Join(PortableDir, portableJava)))
	}
	return env
}

// Mount is a file or directory to show in a container, read-only.
type Mount struct{ Source, Target string }

// PortableMounts follows WritePortable, and returns the mounts for dir and for the clients that no variable reaches.
// They only add files, since one over a store of the image's would keep its package manager from replacing that.
func PortableMounts(dir string, bundle []byte) ([]Mount, error) {
	mounts := []Mount{{dir, PortableDir}}
	roots := certificates(bundle)
	i := slices.IndexFunc(roots, isSandboxCA)
	if i < 0 {
		return mounts, errors.New("the sandbox's CA is not among the roots")
	}
	ca, err := x509.ParseCertificate(roots[i])
	if err != nil {
		return nil, err
	}
	own, policy := path.Join(dir, "sbxd.crt"), path.Join(dir, "chromium.json")
	mounts = append(mounts, Mount{own, "/usr/local/share/ca-certificates/sbxd.crt"}, Mount{own, "/etc/ssl/certs/" + subjectHash(ca) + ".0"})
	for _, browser := range []string{"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"} {
		mounts = append(mounts, Mount{policy, browser + "/policies/managed/sbxd.json"})
	}
	text := fmt.Appendf(nil, `{"CACertificates": [%q]}`, base64.StdEncoding.EncodeToString(ca.Raw))
	return mounts, errors.Join(os.WriteFile(own, encode(roots[i:i+1]), 0o644), os.Chmod(own, 0o644), os.WriteFile(policy, text, 0o644), os.Chmod(policy, 0o644))
}

// subjectHash is the name under which OpenSSL looks for a certificate in a directory. It is for the plain subjects of our CAs.
func subjectHash(c *x509.Certificate) string {
	type attribute struct {
		Type  asn1.ObjectIdentifier
		Value string `asn1:"utf8"`
	}
	var canonical []byte
	for _, name := range c.Subject.Names {
		set, _ := asn1.MarshalWithParams([]attribute{{name.Type, strings.ToLower(fmt.Sprint(name.Value))}}, "set") // it was parsed from such
		canonical = append(canonical, set...)
	}
	digest := sha1.Sum(canonical)
	return fmt.Sprintf("%08x", binary.LittleEndian.Uint32(digest[:]))
}
