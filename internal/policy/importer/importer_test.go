package importer

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/policy"
)

var update = flag.Bool("update", false, `rewrite "want" in testdata`)

// inMemory is a file system whose root has the files, and no others.
func inMemory(files ...txtar.File) Files {
	tree := fstest.MapFS{}
	for _, f := range files {
		tree[f.Name] = &fstest.MapFile{Data: f.Data}
	}
	return Files{
		Read: func(path string) ([]byte, error) { return fs.ReadFile(tree, strings.TrimPrefix(path, "/")) },
		Glob: func(pattern string) ([]string, error) { return fs.Glob(tree, strings.TrimPrefix(pattern, "/")) },
	}
}

func importText(text string, clients ...string) (*Result, error) {
	return Import(Source{Path: "/f", Clients: clients, Files: inMemory(txtar.File{Name: "f", Data: []byte(text)})})
}

// load reads a result as --policy would.
func load(t require.TestingT, result *Result) *policy.Policy {
	text, err := result.JSON()
	require.NoError(t, err)
	file, err := policy.ParseFile(policy.Origin{Name: "imported"}, text)
	require.NoError(t, err)
	p, err := file.Policy(false, policy.Bounds{})
	require.NoError(t, err)
	return p
}

func archives(t testing.TB) map[string]*txtar.Archive {
	paths, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	all := map[string]*txtar.Archive{}
	for _, path := range paths {
		all[path], err = txtar.ParseFile(path)
		require.NoError(t, err)
	}
	return all
}

func TestImportsDecideAsTheirSources(t *testing.T) {
	for path, archive := range archives(t) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			source := Source{Path: "/" + archive.Files[0].Name, Files: inMemory(archive.Files...)}
			if clients, err := source.Files.Read("clients"); err == nil {
				source.Clients = strings.Fields(string(clients))
			}
			result, err := Import(source)
			require.NoError(t, err)
			p := load(t, result)
			urls, err := source.Files.Read("urls")
			require.NoError(t, err)
			for line := range strings.Lines(string(urls)) {
				want, url, _ := strings.Cut(line, " ")
				verdict, err := p.Check(url)
				require.NoError(t, err)
				assert.Equal(t, want == "allow", verdict.Allow, line)
			}

			var got strings.Builder
			for _, note := range result.Notes {
				fmt.Fprintln(&got, note)
			}
			fmt.Fprintf(&got, "allow %q\ndeny %q\n", result.Allow, result.Deny)
			want := &archive.Files[len(archive.Files)-1]
			if *update {
				want.Data = []byte(got.String())
				require.NoError(t, os.WriteFile(path, txtar.Format(archive), 0o644))
			}
			assert.Equal(t, string(want.Data), got.String())
		})
	}
}

func TestBadInputGetsItsCauseAndPlace(t *testing.T) {
	const kit = "schemaVersion: \"2\"\npermissions:\n  network:\n    allow: "
	for text, problem := range map[string]string{
		" \n":                                                "the file is empty",
		`{"allow": ["a.test"]}`:                              "a policy already",
		".a.test\nb.test\n":                                  "--allow-file",
		`{"model": "x"}`:                                     "has no network rules",
		"<html>":                                             "is not a Squid configuration, ",
		"acl a dstdomain a.test\n":                           "no http_access line",
		"\nhttp_access allow sites":                          `/f:2: no ACL called "sites"`,
		"http_access permit all":                             "/f:1: expected allow or deny",
		`acl a dstdomain "/x/list"`:                          "there is no file /x/list",
		"include /f":                                         "include each other",
		"acl a port 1\nacl a dst 2":                          "has the type port already",
		"if 1 = 1\nacl a port 1":                             "a conditional",
		`{"network": {"allowedDomains": "a.test"}}`:          "/f:1: expected a list",
		`{"network": {"allowedDomains": ["a.test"]`:          "not valid JSON",
		kit + "a.test":                                       "line 4: expected a list",
		kit + "[*.a.test]":                                   "put quotes around",
		kit + "[{a.test: 443}]":                              "line 4: expected a host",
		kit + "\n\t- a.test":                                 "line 5 is indented with a tab",
		"kind:\u00a0mixin\nschemaVersion: 2":                 "line 1 has a no-break space",
		"```yaml\nschemaVersion: 2\n```":                     "remove the ``` lines",
		"schemaVersion: 9":                                   "only 1, 2 and 3",
		"kind: CiliumNetworkPolicy":                          "no Cilium policy with a spec",
		"kind: CiliumNetworkPolicy\nspec: {egress: [a.b]}\n": "line 2: expected keys with values",
	} {
		_, err := importText(text)
		assert.ErrorContains(t, err, problem, text)
	}
	_, err := importText("http_access allow all", "staff")
	assert.ErrorContains(t, err, `no ACL about clients that is called "staff"`)
	_, err = importText(kit+"[a.test]", "staff")
	assert.ErrorContains(t, err, "--client is for Squid")
}

func TestNotesSpeakOfTheSource(t *testing.T) {
	const cilium = `{"kind": "CiliumNetworkPolicy", "spec": {"egress": [{"toFQDNs": [{"matchName": "a.test"}],
		"toPorts": [{"ports": [{"port": "443"}], "rules": {"http": [{"method": "GET"}]}}]}]}}`
	for text, note := range map[string]string{
		`{"sandbox": {"network": {"allowedDomains": ["*.com"]}}}`: `left out: "*.com": `,
		cilium: "a.test on port 443 have no terminatingTLS",
	} {
		result, err := importText(text)
		require.NoError(t, err)
		assert.Contains(t, fmt.Sprint(result.Notes), note)
		assert.NotContains(t, fmt.Sprint(result.Notes), "**.com")
	}
}

func TestLongListsAreImportedUpToTheLimit(t *testing.T) {
	config := func(hosts int) string {
		var text strings.Builder
		for i := range hosts {
			fmt.Fprintf(&text, "acl a dstdomain h%d.test\n", i)
		}
		return text.String() + "acl p port 8001-8026\nhttp_access allow a p\n"
	}
	result, err := importText(config(100))
	require.NoError(t, err)
	assert.Len(t, result.Allow, 2600)
	_, err = importText(config(2000))
	assert.ErrorContains(t, err, "at most 50000 rules")
}

func FuzzImport(f *testing.F) {
	for _, archive := range archives(f) {
		f.Add(string(archive.Files[0].Data))
	}
	f.Fuzz(func(t *testing.T, text string) {
		result, err := importText(text)
		if err != nil {
			return
		}
		rules := load(t, result).Rules()
		require.True(t, slices.Equal(result.Allow, policy.Texts(rules.Allow)), "an entry became several rules")
		for _, rule := range rules.Allow {
			name, _ := rule.Name()
			require.NotEqual(t, policy.HostService, name)
		}
	})
}
