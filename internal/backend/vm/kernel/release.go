package kernel

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
)

// checkLevel refuses a directory such as /lib/modules, which holds one directory for each release.
func checkLevel(modulesDir string) error {
	if _, err := os.Stat(filepath.Join(modulesDir, "modules.dep")); modulesDir == "" || err == nil {
		return nil
	}
	example := filepath.Join(modulesDir, "RELEASE")
	if found, _ := filepath.Glob(filepath.Join(modulesDir, "*/modules.dep")); found != nil { // a bad pattern finds nothing
		example = filepath.Dir(found[0])
	} else if filepath.Base(modulesDir) != "modules" {
		return nil
	}
	return fmt.Errorf("vm.modules is %s, which has no modules.dep; have the administrator name the directory of one release, as in %s",
		modulesDir, example)
}

// checkRelease refuses modules that were built for another kernel. It passes if either release cannot be read.
func (k *Kernel) checkRelease() error {
	wanted := imageRelease(k.Image)
	if wanted == "" || len(k.early) == 0 {
		return nil
	}
	module, _ := k.modules.read(k.early[0]) // WriteTo reports a failure
	_, magic, _ := bytes.Cut(module, []byte("vermagic="))
	if built := firstWord(magic); built != "" && built != wanted {
		return fmt.Errorf("the kernel %s is release %q, but the modules in %s are for %q; "+
			"have the administrator set vm.kernel and vm.modules to the same release", k.Image, wanted, k.ModulesDir, built)
	}
	return nil
}

// imageRelease reads the release from the header of x86's boot protocol. It returns "" for any other file.
func imageRelease(image string) string {
	const base, magicAt, pointerAt = 0x200, 0x202, 0x20e
	file, err := os.Open(image)
	if err != nil {
		return ""
	}
	defer file.Close()
	header, version := make([]byte, pointerAt+2), make([]byte, 128)
	if _, err := file.ReadAt(header, 0); err != nil || !bytes.HasPrefix(header[magicAt:], []byte("HdrS")) {
		return ""
	}
	pointer := int64(binary.LittleEndian.Uint16(header[pointerAt:]))
	if _, err := file.ReadAt(version, base+pointer); err != nil || pointer == 0 {
		return ""
	}
	return firstWord(version)
}

func firstWord(text []byte) string {
	return string(text[:max(0, bytes.IndexAny(text, " \x00"))])
}
