package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"sbxd/internal/api"
	"sbxd/internal/audit"
	"sbxd/internal/files/gitimport"
	"sbxd/internal/files/gitsync"
)

// SyncOptions say how [Client.Sync] works. There are none yet.
type SyncOptions struct{ _ extensible }

// Synced is what [Client.Sync] did. The sandbox chose some of the names in it, so escape them for a terminal.
type Synced struct {
	_       extensible
	Sandbox string
	// FileCount is how many files have changed in the sandbox. Files has the paths and statuses of the first thousand.
	FileCount int
	Files     []FileChange
	// Conflicts are the paths of the first thousand files that do not merge. With any, nothing has changed.
	Conflicts []string
	// Refs are those that were made, moved or deleted. Commit is the one at HEAD, if that has moved.
	Refs   []string
	Commit string
	// Merges are left for the user, inside the sandbox.
	Merges []PendingMerge
	// Notices say what was left out. They are safe to print.
	Notices []string
}

// PendingMerge is a branch on which both the user and the sandbox have commits.
type PendingMerge struct {
	_ extensible
	// Branch is the sandbox's, and From is the name that the user's commit has there.
	Branch, From string
	// Command is the shell command that joins the two inside the sandbox.
	Command string
}

// Sync merges the user's later edits and commits into a sandbox with a cow project, which may be running or stopped.
// They then no longer count among its changes. After [ErrConflict] nothing has changed, and the result has the files.
// If it is interrupted, the next call finishes the job. It runs the user's git, which only reads the user's repository.
func (c *Client) Sync(ctx context.Context, sandbox string, _ SyncOptions) (*Synced, error) {
	request := &api.Sync{Target: api.Target{Sandbox: sandbox}, Git: gitConfigPaths(c.who.Home)}
	var offered gitimport.Offered
	var result *api.Synced
	err := c.exchange(ctx, api.Request{Sync: request}, func(conn *api.Conn, event api.Event) (err error) {
		result = cmp.Or(event.Synced, result)
		if event.Syncing != nil {
			offered, err = c.offer(ctx, event.Syncing, conn.TakeFiles())
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.EPIPE) {
			return nil // the service's next event says why
		}
		return err
	})
	switch {
	case err != nil:
		return nil, err
	case result == nil:
		return nil, errors.New("the service did not say what it synced")
	case result.Conflicts != nil:
		conflicts := convertAll(result.Conflicts, func(f api.FileChange) string { return string(f.Path) })
		return &Synced{Sandbox: sandbox, Conflicts: conflicts}, syncConflict(sandbox, conflicts, result.Count)
	}
	return newSynced(sandbox, result, offered), nil
}

func (c *Client) offer(ctx context.Context, to *api.Syncing, pipes []*os.File) (gitimport.Offered, error) {
	closePipes := func() { closeFiles(pipes) }
	defer closePipes()
	defer context.AfterFunc(ctx, closePipes)()
	if len(pipes) != 2 {
		return gitimport.Offered{}, errStreamCount
	}
	var state gitsync.State
	if err := json.NewDecoder(pipes[0]).Decode(&state); err != nil {
		return gitimport.Offered{}, err
	}
	offered, err := gitimport.Offer(ctx, c.who, string(to.Project), state, pipes[1])
	if err != nil {
		return offered, fmt.Errorf("nothing was synced: %w", err)
	}
	return offered, nil
}

func syncConflict(sandbox string, files []string, count int) error {
	const few = 20
	named := convertAll(files[:min(few, len(files))], audit.Printable)
	if count > few {
		named = append(named, fmt.Sprintf("and %d more", count-few))
	}
	return withKind(ErrConflict, fmt.Errorf("nothing was synced: you and the sandbox changed the same part of %s; "+
		"run `sbxd apply %s --merge`, resolve the conflicts in your files, and sync again", strings.Join(named, ", "), sandbox))
}

func newSynced(sandbox string, result *api.Synced, offered gitimport.Offered) *Synced {
	s := &Synced{
		Sandbox: sandbox, FileCount: result.Count, Files: convertAll(result.Files, newFileChange),
		Refs:   slices.Sorted(maps.Keys(offered.Set)),
		Merges: convertAll(offered.Merges, func(m gitsync.Merge) PendingMerge { return newPendingMerge(m, offered.Unseen) }),
	}
	if offered.Moved {
		s.Commit = offered.Commit
	}
	notice := func(format string, args ...any) {
		s.Notices = append(s.Notices, audit.Printable(fmt.Sprintf(format, args...)))
	}
	if offered.Problem != "" {
		notice("only the files were synced, and no commits, since %s", offered.Problem)
	}
	for _, ref := range offered.Skipped {
		notice("%s was left out, since the sandbox uses that name; rename the one inside, and sync again", ref)
	}
	for _, file := range result.Policies {
		notice("%s is a policy file, so the sandbox keeps it as it was, read-only; `sbxd allow` and `sbxd deny` change its rules", file)
	}
	return s
}

func newPendingMerge(m gitsync.Merge, unseen gitimport.Unseen) PendingMerge {
	from, into := audit.ShellQuote(m.From), audit.ShellQuote(m.Into)
	command := fmt.Sprintf("git switch %s && git merge %s", into, from)
	if m.Current { // a plain merge would refuse the files that have the changes already
		steps := []string{"git merge -s ours --no-ff --no-commit " + from, "git add -A"}
		onFiles := func(step string, files []string) {
			if files != nil {
				steps = append(steps, step+" -- "+strings.Join(convertAll(files, audit.ShellQuote), " "))
			}
		}
		onFiles("git --literal-pathspecs reset -q "+from, unseen.Changed)
		onFiles("git --literal-pathspecs add -Nf --no-warn-embedded-repo", unseen.Removed)
		onFiles("git update-index --skip-worktree", slices.Concat(unseen.Stale, unseen.Removed))
		command = strings.Join(append(steps, "git commit --no-edit"), " && ")
	}
	return PendingMerge{Branch: m.Into, From: m.From, Command: command}
}
