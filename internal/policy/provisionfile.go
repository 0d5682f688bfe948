package policy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"sbxd/internal/policy/jsonc"
	"sbxd/internal/sys/lazy"
	"sbxd/internal/sys/textfile"
)

func (f *File) decodeSetup(origin Origin) jsonc.Decoder {
	return func(v jsonc.Value) error {
		setup, own := Setup{Name: origin.Name}, &File{}
		err := v.Object(jsonc.Fields{
			"allow": own.rules(Allow), "allowFrom": jsonc.Strings(&setup.AllowFrom), "run": jsonc.Strings(&setup.Run),
			"independent": jsonc.Bool(&f.independentSetup),
		})
		if err == nil && len(setup.Run) == 0 {
			err = errors.New(`"setup" needs "run", a list of shell commands`)
		}
		setup.Allow = Texts(own.Allow)
		f.Setups = append(f.Setups, setup)
		return err
	}
}

func (f *File) decodeFiles(origin Origin) jsonc.Decoder {
	return func(v jsonc.Value) error {
		room := int64(textfile.MaxSize)
		return v.Map(func(target string, v jsonc.Value) error {
			source, err := v.Text()
			if err = errors.Join(err, CheckTarget(target)); err != nil {
				return err
			}
			files, name := origin.Files, path.Clean(source)
			if files == nil {
				name = secretDecoder{origin.Dir}.resolve(name)
				if rest, ok := strings.CutPrefix(name, "~/"); ok {
					name = filepath.Join(origin.Home, rest)
				}
				files, name = os.DirFS(filepath.Dir(name)), filepath.Base(name)
			} else if !fs.ValidPath(name) || strings.HasPrefix(name, "~/") {
				return fmt.Errorf("%s can use only files in its own folder, not %q; copy it there", origin.NoSecrets, shorten(source))
			}
			earlier := len(f.Files)
			if err := f.addFiles(files, name, target, &room); err != nil {
				return fmt.Errorf(`"files" cannot use %s: %w`, secretDecoder{origin.Dir}.resolve(source), err)
			}
			if origin.inputs != nil {
				origin.inputs.addCopied(origin.hostPath(source), target, f.Files[earlier:])
			}
			return nil
		})
	}
}

// addFiles adds a file, or all in a directory.
func (f *File) addFiles(files fs.FS, source, target string, room *int64) error {
	return fs.WalkDir(files, source, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := fs.Stat(files, name)
		if err != nil {
			return err
		} else if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", name)
		}
		file, err := files.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		data, err := io.ReadAll(io.LimitReader(file, *room+1))
		const overhead = 256
		if *room -= int64(len(data)) + overhead; *room < 0 {
			return fmt.Errorf(`"files" hold more than the limit of %d MiB; fetch large ones in "setup", or use --mount`, textfile.MaxSize>>20)
		}
		below, _ := filepath.Rel(source, name) // the walk stays below it
		f.Files = append(f.Files, Content{Target: path.Join(target, below), Data: data, Executable: info.Mode()&0o100 != 0})
		return err
	})
}

var volumeName = lazy.Regexp(`^[A-Za-z0-9][\w.-]*$`)

func (f *File) decodeVolumes(origin Origin) jsonc.Decoder {
	return func(v jsonc.Value) error {
		return v.Map(func(name string, v jsonc.Value) error {
			if len(name) > 48 || !volumeName().MatchString(name) {
				return errors.New("a volume's name has up to 48 letters, digits, -, _ and ., and starts with a letter or digit")
			}
			if origin.Scope != "" {
				name = fmt.Sprintf("%s.%.7x", name, sha256.Sum256([]byte(origin.Scope)))
			}
			target, err := v.Text()
			f.Volumes = append(f.Volumes, Volume{name, target})
			return errors.Join(err, CheckTarget(target))
		})
	}
}

func (f *File) decodeAgentSettings(origin Origin) jsonc.Decoder {
	return jsonc.Each(jsonc.Text(func(file string) error {
		if origin.NoSecrets != "" && !origin.BuiltIn {
			return fmt.Errorf(`"agentSettings" reads files of the host, so %s cannot have it; use "files" or --mount`, origin.NoSecrets)
		}
		if !strings.HasPrefix(file, "~/") {
			return errors.New("expected a path that starts with ~/")
		}
		f.AgentSettings = append(f.AgentSettings, file)
		return CheckTarget(file)
	}))
}
