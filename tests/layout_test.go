package tests

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMechanismsImportNothingOfOurs(t *testing.T) {
	for _, mechanism := range strings.Fields("bpf nft dnsguard sni creds runtime") {
		imports, err := exec.Command("go", "list", "-f", `{{join .Imports "\n"}}`, "../"+mechanism).Output()
		require.NoError(t, err)
		require.NotRegexp(t, `(?m)^sbxd/`, string(imports), mechanism)
	}
}
