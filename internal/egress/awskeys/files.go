package awskeys

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"sbxd/internal/sys/textfile"
)

// sharedFiles are the paths of AWS's two files of profiles.
type sharedFiles struct{ config, credentials string }

func findSharedFiles() sharedFiles {
	return sharedFiles{
		config:      inHome(cmp.Or(os.Getenv("AWS_CONFIG_FILE"), "~/.aws/config")),
		credentials: inHome(cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws/credentials")),
	}
}

func inHome(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(cmp.Or(os.Getenv("HOME"), "/"), strings.TrimPrefix(path, "~/"))
}

// checkReadable fails for a file that AWS's library would take for empty, and so find other keys than the user means.
func (f sharedFiles) checkReadable() error {
	for _, path := range []string{f.config, f.credentials} {
		file, err := os.Open(path)
		if err == nil {
			file.Close()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// withKeys lists the files that hold keys or logins, of any profile.
func (f sharedFiles) withKeys() []string {
	paths := []string{f.credentials}
	config, _ := textfile.Read(f.config) // what the caller cannot read, a sandbox cannot either
	if bytes.Contains(bytes.ToLower(config), []byte("aws_secret_access_key")) {
		paths = append(paths, f.config)
	}
	for _, cache := range []string{"sso", "cli", "login"} {
		dir := inHome("~/.aws/" + cache + "/cache")
		entries, _ := os.ReadDir(dir) // most users have none
		for _, entry := range entries[:min(len(entries), 256)] {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths
}
