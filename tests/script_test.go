package tests

import (
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts covers what the CLI does before it needs a service.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{Dir: "testdata/script", RequireExplicitExec: true, Setup: func(env *testscript.Env) error {
		env.Setenv("PATH", filepath.Dir(plain)+":/usr/bin:/bin")
		env.Setenv("HOME", env.WorkDir+"/home")
		env.Setenv("SBXD_SOCKET", "/dev/null/no.sock") // a script that reaches for a service fails
		return nil
	}})
}
