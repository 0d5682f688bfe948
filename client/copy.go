package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"sbxd/internal/api"
	"sbxd/internal/files/outfile"
	"sbxd/internal/files/treecopy"
)

// Location is a path in a sandbox, or on the host.
type Location struct {
	_ extensible
	// Sandbox is the sandbox's name. It is empty for the host.
	Sandbox string
	// Path may start with ~/. In a sandbox, a relative one is in the project.
	Path string
}

// ParseLocation reads NAME:PATH, or else a path on the host. Such a path may have a colon if it starts with / or ./.
func ParseLocation(text string) Location {
	sandbox, path, found := strings.Cut(text, ":")
	name := sandbox
	if uid, rest, ok := strings.Cut(sandbox, "/"); ok && uid != "" && strings.Trim(uid, "0123456789") == "" {
		name = rest
	}
	if !found || api.CheckName("sandbox", name) != nil {
		return Location{Path: text}
	}
	return Location{Sandbox: sandbox, Path: path}
}

// CopyResult describes a copy that was made.
type CopyResult struct {
	_ extensible
	// Notices say what was left out, such as sockets. They are safe to print.
	Notices []string
}

// Copy copies a file or a tree out of a sandbox or into one, which may be running or stopped.
//
// As with `cp -r`, a copy goes into the destination if that is a directory, and a source that ends with "/." stands for
// its contents. Modes and times are kept, but no owners or set-id bits. A symlink is copied as it is, and nothing is
// written through one. After an error, each file is either as it was or whole.
//
// A copy out never changes a git directory or a .git file that exists. If it leaves one out, nothing counts as taken out.
func (c *Client) Copy(ctx context.Context, from, to Location) (CopyResult, error) {
	switch {
	case (from.Sandbox == "") == (to.Sandbox == ""):
		return CopyResult{}, errors.New("exactly one of the two paths must be in a sandbox, as NAME:PATH; " +
			"start a path of yours with ./ if it has a colon")
	case from.Sandbox == "" && from.Path == "", to.Sandbox == "" && to.Path == "":
		return CopyResult{}, errors.New("the path on the host is empty; for the current directory, write a dot")
	case from.Sandbox == "":
		return c.copyIn(ctx, c.hostPath(from.Path), to)
	}
	return c.copyOut(ctx, from, c.hostPath(to.Path))
}

// hostPath expands ~/, and keeps the end of the path, which has a meaning.
func (c *Client) hostPath(path string) string {
	if strings.HasPrefix(path+"/", "~/") {
		return c.who.Home + path[1:]
	}
	return path
}

func openOnHost(path string, flags int) (*os.File, error) { return os.OpenFile(path, flags, 0) }

// checkLinks refuses a path that leads through a symlink which a sandbox could have put into the project.
func checkLinks(copying *api.Copying, path string) error {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	return outfile.CheckPath(string(copying.Project), absolute)
}

// usePipe calls use with the pipe that came with an event, and with the caller's rights.
func (c *Client) usePipe(ctx context.Context, conn *api.Conn, use func(*os.File) error) error {
	pipes := conn.TakeFiles()
	defer closeFiles(pipes)
	if len(pipes) != 1 {
		return errStreamCount
	}
	defer context.AfterFunc(ctx, func() { pipes[0].Close() })()
	return c.who.Do(func() error { return use(pipes[0]) })
}

func (r *CopyResult) noteSpecial(files []string) {
	for _, file := range files {
		r.Notices = append(r.Notices, file+" was left out, since it is hidden, or is a device, a socket or a named pipe")
	}
}

func (c *Client) copyOut(ctx context.Context, from Location, destination string) (result CopyResult, err error) {
	request := &api.Copy{Target: api.Target{Sandbox: from.Sandbox}, Path: api.Bytes(from.Path)}
	var cutShort error // the service's next event says why
	var skipped int
	skipGit := func(path string) {
		const mostNamed = 20
		skipped++
		if skipped <= mostNamed {
			result.Notices = append(result.Notices, fmt.Sprintf("%.300q was left out, since it would overwrite git's own files, "+
				"so this copy does not count as taken out; copy to a new directory, or take commits with `sbxd branch`", path))
		}
	}
	err = c.exchange(ctx, api.Request{Copy: request}, func(conn *api.Conn, event api.Event) error {
		if event.Copied != nil {
			result.noteSpecial(event.Copied.Special)
			if event.Copied.Notice != "" {
				result.Notices = append(result.Notices, event.Copied.Notice)
			}
			_ = api.Send(conn, api.Input{Saved: new(cutShort == nil && skipped == 0)}) // a failure shows in the next event
		}
		if event.Copying == nil {
			return nil
		}
		err := c.usePipe(ctx, conn, func(pipe *os.File) error {
			if err := checkLinks(event.Copying, destination); err != nil {
				return err
			}
			name := treecopy.Name(string(event.Copying.Path))
			return treecopy.Unpack(pipe, treecopy.Destination{
				Open: openOnHost, Path: destination, Name: name, Sync: true, SkipGit: skipGit,
			})
		})
		if errors.Is(err, treecopy.ErrCutShort) {
			cutShort = err
		} else if err != nil {
			return fmt.Errorf("copy to %s: %w", destination, err)
		}
		return nil
	})
	if err != nil {
		return result, err
	}
	return result, cutShort
}

func (c *Client) copyIn(ctx context.Context, source string, to Location) (result CopyResult, err error) {
	request := &api.Copy{
		Target: api.Target{Sandbox: to.Sandbox}, Path: api.Bytes(to.Path), Into: true, Name: api.Bytes(treecopy.Name(source)),
	}
	var report treecopy.Report
	var cutShort error // the service's next event says why
	err = c.exchange(ctx, api.Request{Copy: request}, func(conn *api.Conn, event api.Event) error {
		if event.Copying == nil {
			return nil
		}
		err := c.usePipe(ctx, conn, func(pipe *os.File) (err error) {
			followed := source[:strings.LastIndexByte(source, '/')+1] // a symlink at the end is copied as it is
			if err := checkLinks(event.Copying, followed); err != nil {
				return err
			}
			report, err = treecopy.Pack(pipe, openOnHost, source)
			return err
		})
		if errors.Is(err, syscall.EPIPE) {
			cutShort = err
		} else if err != nil {
			return fmt.Errorf("copy %s: %w", source, err)
		}
		return nil
	})
	result.noteSpecial(report.Special)
	if err != nil {
		return result, err
	}
	return result, errors.Join(cutShort, report.Err())
}
