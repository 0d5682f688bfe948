//go:build daily || agents || vm

package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"
)

// userShell is a person's bash in tmux, which turns its output into a screen.
type userShell struct {
	person
	tmux string
}

func (p person) openShell(name string, columns, rows int) userShell {
	need(p.t, "tmux")
	s := userShell{p, fmt.Sprintf("tmux -u -f /dev/null -S %s/%s.sock ", p.home, name)}
	p.does(fmt.Sprintf(`SHELL=/bin/sh %s new-session -d -x %d -y %d "PS1='outside> ' PATH=%s:/usr/bin:/bin exec bash --norc"`,
		s.tmux, columns, rows, filepath.Dir(binary)))
	p.t.Cleanup(func() { p.finish(p.command(s.tmux + "kill-server")) })
	s.shows(`outside>$`)
	return s
}

func (s userShell) keys(keys string) { s.t.Helper(); s.does(s.tmux + "send-keys " + keys) }

func (s userShell) enter(line string) {
	s.t.Helper()
	s.keys("-l '" + strings.ReplaceAll(line, "'", `'\''`) + "'")
	s.keys("Enter")
}

func (s userShell) shows(pattern string) {
	s.t.Helper()
	s.awaitOutput(`printf %s "$(`+s.tmux+`capture-pane -p)"`, pattern)
}

// hasModes takes the alternate screen, the cursor keys, the mouse and the cursor, each as 0 or 1.
func (s userShell) hasModes(modes string) {
	s.t.Helper()
	s.awaitOutput(s.tmux+`display -p '#{alternate_on}#{keypad_cursor_flag}#{mouse_any_flag}#{cursor_flag}'`, "^"+modes)
}

func (p person) writeProgram(name, text string) {
	require.NoError(p.t, os.WriteFile(filepath.Join(p.home, "project", name), []byte(text), 0o755))
}
