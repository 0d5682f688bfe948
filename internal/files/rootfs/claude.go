package rootfs

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/rpc"
	"sbxd/runtime"
)

const (
	claudeState     = ".claude.json"
	claudeLogin     = ".credentials.json"
	maxClaudeState  = 32 << 20
	claudeKeySuffix = 20 // how many of a key's last characters Claude Code remembers it by
)

type claudeRequest struct {
	Placeholder string
	AfterLogin  bool
	Owner       runtime.Owner
}

const approveClaude rpc.Method[claudeRequest, rpc.None] = "approve claude"

// ApproveClaudeKey answers Claude Code's first questions in the volume with its state. It would ask whether to use the
// placeholder, with No as the default, and it has no setting or variable for the answer.
func (w *Worker) ApproveClaudeKey(ctx context.Context, volume runtime.Tree, placeholder string, owner runtime.Owner) error {
	return w.answerClaude(ctx, volume, claudeRequest{Placeholder: placeholder, Owner: owner})
}

// SkipClaudeWelcome spares a user who has logged in with `claude auth login` the first questions, which ask for that again.
func (w *Worker) SkipClaudeWelcome(ctx context.Context, volume runtime.Tree, owner runtime.Owner) error {
	return w.answerClaude(ctx, volume, claudeRequest{AfterLogin: true, Owner: owner})
}

func (w *Worker) answerClaude(ctx context.Context, volume runtime.Tree, request claudeRequest) error {
	top, err := os.Open(volume.Path())
	if err != nil {
		return err
	}
	defer top.Close()
	_, err = approveClaude.Call(ctx, w.process.Conn, request, top)
	return w.process.Explain(err)
}

// approve changes the ids of its thread, as seedRequest.create does. Other sandboxes may be reading the file, so it
// is replaced in one step.
func (r claudeRequest) approve(dir *os.File) error {
	owner := r.Owner.OnHost()
	if err := errors.Join(unix.Setfsgid(owner.GID), unix.Setfsuid(owner.UID)); err != nil {
		return err
	}
	if hasLogin := unix.Fstatat(int(dir.Fd()), claudeLogin, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil; r.AfterLogin && !hasLogin {
		return nil
	}
	state, err := readClaudeState(dir)
	if err != nil {
		return err
	}
	state, err = withApprovedKey(state, r.Placeholder)
	if err != nil || state == nil {
		return err
	}
	at, temporary := int(dir.Fd()), claudeState+".sbxd-"+rand.Text()
	fd, err := unix.Openat(at, temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return &fs.PathError{Op: "create", Path: temporary, Err: err}
	}
	f := os.NewFile(uintptr(fd), temporary)
	_, err = f.Write(state)
	err = errors.Join(err, f.Sync(), f.Close())
	if err == nil {
		err = unix.Renameat(at, temporary, at, claudeState)
	}
	if err != nil {
		return errors.Join(err, unix.Unlinkat(at, temporary, 0))
	}
	return nil
}

// readClaudeState returns nothing if there is no such file. A workload may have put anything in its place.
func readClaudeState(dir *os.File) ([]byte, error) {
	fd, err := unix.Openat(int(dir.Fd()), claudeState, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, &fs.PathError{Op: "open", Path: claudeState, Err: err}
	}
	f := os.NewFile(uintptr(fd), claudeState)
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxClaudeState {
		return nil, fmt.Errorf("%s is too large, or no plain file", claudeState)
	}
	return io.ReadAll(io.LimitReader(f, maxClaudeState))
}

// withApprovedKey returns the state with the key approved and the onboarding done, or nil if it is to stay as it is.
// It does stay if it has a login, since the choice between that and a key, which is billed apart, is the user's.
// With no key, as when a token or a cloud provider takes its place, only the onboarding is marked as done.
func withApprovedKey(text []byte, key string) ([]byte, error) {
	const responsesField, onboardedField = "customApiKeyResponses", "hasCompletedOnboarding"
	state, responses := map[string]json.RawMessage{}, map[string][]string{}
	damaged := fmt.Errorf("%s cannot be parsed", claudeState)
	if len(text) > 0 && json.Unmarshal(text, &state) != nil || state == nil {
		return nil, damaged
	}
	if key == "" {
		if string(state[onboardedField]) == "true" {
			return nil, nil
		}
		state[onboardedField] = json.RawMessage("true")
		return json.Marshal(state)
	}
	isSet := func(field string) bool { return state[field] != nil && string(state[field]) != "null" }
	if isSet("oauthAccount") || isSet("primaryApiKey") {
		return nil, nil
	}
	if isSet(responsesField) && json.Unmarshal(state[responsesField], &responses) != nil {
		return nil, damaged
	}
	key = key[max(len(key)-claudeKeySuffix, 0):]
	if slices.Contains(responses["approved"], key) && string(state[onboardedField]) == "true" {
		return nil, nil
	}
	others := func(list string) []string {
		return slices.DeleteFunc(append([]string{}, responses[list]...), func(other string) bool { return other == key })
	}
	responses["approved"], responses["rejected"] = append(others("approved"), key), others("rejected")
	state[responsesField], _ = json.Marshal(responses) // strings always can be
	state[onboardedField] = json.RawMessage("true")
	return json.Marshal(state)
}
