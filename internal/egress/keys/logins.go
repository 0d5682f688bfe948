package keys

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/sys/unix"

	"sbxd/creds"
)

// login is what a user's sandboxes share about one refresh token. Its file lasts until the machine restarts.
type login struct {
	Source    string                `json:"source"`              // a digest of the token that its source holds
	Successor string                `json:"successor,omitempty"` // replaces that token, and is not in the source
	Grants    map[string]grantState `json:"grants"`              // by a digest of what is asked for

	file *os.File
}

// grantState is the token server's last answer.
type grantState struct {
	Token   string            `json:"token"`
	Expires time.Time         `json:"expires"`
	RenewAt time.Time         `json:"renew_at"`
	Style   oauth2.AuthStyle  `json:"style"`
	Wait    *creds.RetryError `json:"wait,omitempty"`
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// lockLogin reads the login called id, and keeps other sandboxes from it until unlock.
func lockLogin(ctx context.Context, dir, id string) (*login, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, digest(id)+".json"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := awaitLock(ctx, file); err != nil {
		file.Close()
		return nil, err
	}
	l := &login{}
	if json.NewDecoder(file).Decode(l) != nil || l.Grants == nil { // it is new
		l = &login{Grants: map[string]grantState{}}
	}
	l.file = file
	return l, nil
}

// awaitLock leaves time for the renewal: one that is cut short may have spent the token.
func awaitLock(ctx context.Context, file *os.File) error {
	const longest, pause = 40 * time.Second, 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	for {
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.New("another sandbox is renewing the token, and the token server has not answered it; try again")
		case <-time.After(pause):
		}
	}
}

// save writes in place, since the lock is on the file. A reader stops at the end of the JSON.
func (l *login) save() error {
	data, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if _, err := l.file.WriteAt(data, 0); err != nil {
		return fmt.Errorf("share the token with your other sandboxes: %w", err)
	}
	return l.file.Truncate(int64(len(data)))
}

func (l *login) unlock() {
	_ = unix.Flock(int(l.file.Fd()), unix.LOCK_UN) // a child between fork and exec may share the file
	l.file.Close()
}
