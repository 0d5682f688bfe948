package supervisor

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"

	"sbxd/internal/policy"
	"sbxd/runtime"
)

const infoDir = "/run/sbxd-info"

// info is the read-only notes for whoever works inside the sandbox.
type info struct {
	dir string

	mu     sync.Mutex
	denied *os.File
}

func (n *info) mount(root *runtime.Root) (err error) {
	tree, err := root.NewTree()
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dir = tree.Path()
	if n.denied, err = os.OpenFile(filepath.Join(n.dir, "denied.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err != nil {
		return err
	}
	return root.Share(tree, infoDir, false)
}

func (n *info) close() error { return n.denied.Close() }

func (n *info) logDenied(line string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, err := fmt.Fprintln(n.denied, time.Now().UTC().Format(time.RFC3339), line); err != nil {
		slog.Error("write denied.log", "err", err)
	}
}

func (b *box) writeReadme(p *policy.Policy) error {
	s := b.s
	var text strings.Builder
	fmt.Fprintf(&text, "# You are in the sbxd sandbox %s\n\nOnly what the rules below allow can be reached. Proxy settings make no difference.\n", s.Run.Name)
	list := func(title string, items []string) {
		const most = 500
		if len(items) > most {
			items = append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
		}
		if len(items) > 0 {
			fmt.Fprintf(&text, "\n## %s\n\n- %s\n", title, strings.Join(items, "\n- "))
		}
	}
	allowed := policy.Texts(p.Rules().Allow)
	if len(allowed) == 0 {
		allowed = []string{"nothing"}
	}
	list("Allowed", allowed)
	list("Denied, even if allowed above", policy.Texts(p.Rules().Deny))
	var credentials []string
	for _, name := range slices.Sorted(maps.Keys(b.keys.Credentials)) {
		c := b.keys.Credentials[name]
		line := name + ": added to requests to " + strings.Join(c.Hosts(), ", ")
		if len(c.Env) > 0 {
			line += ". Use $" + c.Env[0] + " as if it were the key; it holds a placeholder"
		}
		credentials = append(credentials, line)
	}
	list("Keys, which are kept outside", credentials)
	fmt.Fprintf(&text, `
## If something is blocked

%s/denied.log says what was blocked, and why. Do not retry it, and do not look for a way around.
If the task needs it, ask the user to run this outside the sandbox. It takes effect at once.

    sbxd allow %s HOST
`, infoDir, s.Run.Name)
	return renameio.WriteFile(filepath.Join(b.info.dir, "README.md"), []byte(text.String()), 0o644, renameio.WithTempDir(b.info.dir))
}
