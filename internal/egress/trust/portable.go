package trust

import (
	"errors"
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
