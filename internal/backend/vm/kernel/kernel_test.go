package kernel

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/cavaliergopher/cpio"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"github.com/ulikunitz/xz"
)

func compressed[W io.WriteCloser](t *testing.T, text string, open func(io.Writer) (W, error)) string {
	var data bytes.Buffer
	w, err := open(&data)
	require.NoError(t, err)
	w.Write([]byte(text))
	require.NoError(t, w.Close())
	return data.String()
}

func fakePackage(t *testing.T) (root string) {
	root = t.TempDir()
	for name, text := range map[string]string{
		"../../../boot/vmlinuz-9.9-test": "image",
		"modules.dep": "virtiofs.ko.xz: fuse.ko.zst ring.ko\nfuse.ko.zst:\nring.ko:\nvirtio-net.ko.gz: ring.ko\n" +
			"ext4.ko:\ncrc32c-intel.ko:\ncrc32c_generic.ko:\n",
		"modules.builtin":  "kernel/drivers/virtio_mmio.ko\nkernel/drivers/virtio_console.ko\n",
		"modules.softdep":  "# comment\nsoftdep ext4 pre: crypto-crc32c absent post: ring\n",
		"modules.alias":    "alias crypto-crc32c crc32c_intel\nalias crypto-crc32c crc32c_generic\nalias virtio:d00000001v* virtio_net\n",
		"ring.ko":          "ring",
		"virtiofs.ko.xz":   compressed(t, "virtiofs", xz.NewWriter),
		"fuse.ko.zst":      compressed(t, "fuse", func(w io.Writer) (*zstd.Encoder, error) { return zstd.NewWriter(w) }),
		"virtio-net.ko.gz": compressed(t, "virtio_net", func(w io.Writer) (*gzip.Writer, error) { return gzip.NewWriterLevel(w, 1) }),
	} {
		path := filepath.Join(root, "lib/modules/9.9-test", name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return root
}

func TestModulesComeAfterWhatTheyNeed(t *testing.T) {
	m, err := ReadModules(fakePackage(t) + "/lib/modules/9.9-test")
	require.NoError(t, err)
	for name, want := range map[string][]string{
		"virtiofs": {"ring.ko", "fuse.ko.zst", "virtiofs.ko.xz"}, "virtio-mmio": nil,
		"virtio:d00000001v00001AF4": {"ring.ko", "virtio-net.ko.gz"}, "ext4": {"crc32c-intel.ko", "crc32c_generic.ko", "ext4.ko"},
	} {
		files, err := m.Files(name)
		require.NoError(t, err)
		require.Equal(t, want, files, name)
	}
	_, err = m.Files("absent")
	require.ErrorIs(t, err, errNoModule)
}

func TestTheInitramfsHasThisProgramAndItsModulesDecompressed(t *testing.T) {
	k, err := Find(fakePackage(t)+"/boot/vmlinuz-9.9-test", "")
	require.NoError(t, err)
	var data bytes.Buffer
	require.NoError(t, k.writeInitramfs(&data))
	var entries []string
	for archive := cpio.NewReader(&data); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		start, _ := io.ReadAll(io.LimitReader(archive, 4))
		entries = append(entries, header.Name+"="+string(start))
	}
	require.Equal(t, []string{
		"init=\x7fELF", "modules=", "modules/00-ring=ring", "modules/01-virtio_net=virt", "modules/02-fuse=fuse", "modules/03-virtiofs=virt",
	}, entries)
}

func TestModulesMustBeThoseOfTheKernelsRelease(t *testing.T) {
	root := fakePackage(t)
	image, modules := root+"/boot/vmlinuz-9.9-test", root+"/lib/modules/9.9-test"
	_, err := Find("", root+"/lib/modules")
	require.ErrorContains(t, err, "one release, as in "+modules)

	header := make([]byte, 0x400)
	copy(header[0x202:], "HdrS")
	copy(header[0x20e:], "\x00\x01")
	copy(header[0x300:], "9.9-test (builder) #1")
	require.NoError(t, os.WriteFile(image, header, 0o600))
	require.NoError(t, os.WriteFile(modules+"/ring.ko", []byte("vermagic=9.9-test SMP"), 0o600))
	_, err = Find(image, modules)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(modules+"/ring.ko", []byte("vermagic=8.8-test SMP"), 0o600))
	_, err = Find(image, modules)
	require.ErrorContains(t, err, `are for "8.8-test"`)
}
