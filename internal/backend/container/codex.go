package container

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"sbxd/internal/files/rootfs"
)

const codexDefaults = "/etc/codex/config.toml"

// trustInCodex spares the user Codex's question about the folder, if a kit's defaults for Codex end in an empty table
// of projects. Codex has no answer that covers every path, and the user's own config.toml may be read-only.
func (in *instance) trustInCodex(layout *rootfs.Layout) {
	for i, file := range layout.Files {
		if file.Path != codexDefaults || !bytes.HasSuffix(file.Data, []byte("\n[projects]\n")) {
			continue
		}
		text, seen := slices.Clone(file.Data), map[string]bool{`""`: true}
		for _, dir := range []string{in.dir, in.plan.Spec.WorkDir} {
			quoted, _ := json.Marshal(dir)                                          // a string always can be
			key := string(bytes.ReplaceAll(quoted, []byte{0x7f}, []byte(`\u007f`))) // TOML escapes only this besides
			if !seen[key] {
				text, seen[key] = fmt.Appendf(text, "%s = { trust_level = \"trusted\" }\n", key), true
			}
		}
		layout.Files[i].Data = text
	}
}
