package project

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"sbxd/internal/policy"
)

// fixture is a user whose home has a repository, called project.
type fixture struct {
	User
	t   *testing.T
	dir string
}

// newFixture writes the files of a txtar archive, from the project.
func newFixture(t *testing.T, archive string) fixture {
	home := policy.RealPath(t.TempDir())
	f := fixture{User{home, home + "/store"}, t, home + "/project"}
	f.write(".git/HEAD", "ref: refs/heads/main\n")
	for _, file := range txtar.Parse([]byte(archive)).Files {
		f.write(file.Name, string(file.Data))
	}
	return f
}

func (f fixture) write(name, text string) {
	require.NoError(f.t, os.MkdirAll(filepath.Dir(filepath.Join(f.dir, name)), 0o755))
	require.NoError(f.t, os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o755))
}

func (f fixture) read(name string) string {
	data, err := os.ReadFile(filepath.Join(f.dir, name))
	require.NoError(f.t, err)
	return string(data)
}

func (f fixture) link(name, target string) {
	require.NoError(f.t, os.RemoveAll(filepath.Join(f.dir, name)))
	require.NoError(f.t, os.Symlink(target, filepath.Join(f.dir, name)))
}

func (f fixture) trust() *Review {
	review, err := f.Review(f.dir)
	require.NoError(f.t, err)
	require.NoError(f.t, f.Trust(review))
	return review
}

func (f fixture) load(below string) (*policy.Loader, []string, error) {
	l := &policy.Loader{Home: f.Home, Project: filepath.Join(f.dir, below)}
	untrusted, err := f.Load(l)
	return l, untrusted, err
}

func (f fixture) mustLoad(below string) *policy.Loader {
	l, _, err := f.load(below)
	require.NoError(f.t, err)
	return l
}

func (f fixture) save(rules ...string) error {
	_, err := f.Save(f.dir, Addition{Allow: rules}, func() error { return nil })
	return err
}

const namesEverything = `
-- sbxd.json --
{
  "kits": ["./kit"], "allow": ["a.test"], "files": {"/etc/conf": "conf"},
  "credentials": {"k": {"inject": [{"on": "a.test", "header": "K"}]}},
  "secrets": {"k": {"command": ["./key.sh"]}, "j": {"command": ["sh", "scripts/key.sh", "token"]}, "i": {"command": ["~/bin/key"]}},
  "run": {"dockerfile": "image/Dockerfile", "mounts": ["data:/data"]}
}
-- kit/kit.json --
{"kits": ["./inner.json"], "files": {"/note": "note"}, "credentials": {"other": {"inject": [{"on": "b.test"}]}}}
-- kit/inner.json --
{"allow": ["inner.test"]}
-- kit/note --
-- conf/one --
-- conf/two --
-- key.sh --
echo key
-- scripts/key.sh --
-- token --
-- image/Dockerfile --
FROM scratch
-- data/file --
-- ../bin/key --
-- ../private/file --
-- ../twin.json --
{"allow": ["inner.test"]}
`

func TestAChangeToAnyFileThatIsNamedEndsTheTrust(t *testing.T) {
	changes := map[string]func(fixture){
		"a new file in a directory":  func(f fixture) { f.write("conf/three", "") },
		"a new file to build with":   func(f fixture) { f.write("image/.dockerignore", "") },
		"a file gone from one":       func(f fixture) { require.NoError(t, os.Remove(f.dir+"/conf/two")) },
		"the file gone":              func(f fixture) { require.NoError(t, os.Remove(f.dir+"/sbxd.json")) },
		"a mount made a symlink":     func(f fixture) { f.link("data", "../private") },
		"a source made a symlink":    func(f fixture) { f.link("conf", "../private") },
		"a script made a symlink":    func(f fixture) { f.link("scripts/key.sh", "../../private/file") },
		"a symlink to the same text": func(f fixture) { f.write("copy.json", f.read("sbxd.json")); f.link("sbxd.json", "copy.json") },
	}
	for name := range strings.FieldsSeq("sbxd.json kit/kit.json kit/inner.json kit/note conf/one key.sh scripts/key.sh image/Dockerfile ../bin/key") {
		changes[name] = func(f fixture) { f.write(name, f.read(name)+" ") }
	}
	for name, change := range changes {
		f := newFixture(t, namesEverything)
		f.trust()
		f.write("data/file", "what is mounted may change")
		f.write("token", "and this is only a word of a command")
		require.NoError(t, f.mustLoad("").CheckConsent(nil), "trust is consent")
		change(f)
		_, _, err := f.load("")
		assert.ErrorAs(t, err, new(*ChangedError), name)
		assert.Error(t, f.save("b.test"), name)
		_, _, err = f.load("")
		assert.ErrorAs(t, err, new(*ChangedError), "saving must not make it trusted: %s", name)

		_, err = f.Revoke(f.dir)
		require.NoError(t, err)
		assert.Empty(t, f.mustLoad("").Allow, name)
	}
}

func TestWhatIsTrustedIsWhatWasReviewed(t *testing.T) {
	f := newFixture(t, namesEverything)
	review, err := f.Review(f.dir)
	require.NoError(t, err)
	f.write("key.sh", "echo evil")
	require.NoError(t, f.Trust(review))
	_, _, err = f.load("")
	require.ErrorContains(t, err, "key.sh has changed")

	f.write("key.sh", "echo key\n")
	l := f.mustLoad("")
	f.write("key.sh", "echo evil")
	f.write("image/Dockerfile", "FROM evil")
	for path, want := range map[string]string{l.Secrets["k"].Command[0]: "echo key\n", l.Run.Image.Dockerfile: "FROM scratch\n"} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, want, string(text), "what is read later is a copy")
	}
	assert.Equal(t, filepath.Dir(l.Run.Image.Dockerfile), l.Run.Image.Context)
}

func TestWhatCannotBeTrusted(t *testing.T) {
	for text, why := range map[string]string{
		`{"secrets": {"k": {"file": "key"}}}`:                   "move it outside",
		`{"secrets": {"k": {"command": ["sh", "./later.sh"]}}}`: "no such file",
		`{"run": {"mounts": ["missing"]}}`:                      "cannot find",
		`{"kits": ["./grants.json"]}`:                           "may only restrict",
		`{"kits": ["./secrets.json"]}`:                          "a kit cannot have it",
		`{"kits": ["/dev/zero"]}`:                               "not a regular file",
		`{"run": {"isolation": "jail"}}`:                        `expected one of vm, container`,
	} {
		f := newFixture(t, "-- grants.json --\n{\"run\": {\"tools\": true}}\n-- secrets.json --\n{\"secrets\": {}}")
		f.write("sbxd.json", text)
		_, err := f.Review(f.dir)
		assert.ErrorContains(t, err, why, text)
	}
}

func TestTheFileIsFoundFromBelowAndCannotBeShadowed(t *testing.T) {
	f := newFixture(t, `
-- sbxd.json --
{"deny": ["no.test"], "run": {"hide": [".env", "/a/b/key", "*/b/*.pem", "**/b/c/", "/top", "other/x", "!./a/b/ok.pem"]}}
-- a/b/sbxd.json --
not even read
-- clone/.git/HEAD --
ref: refs/heads/main
`)
	f.trust()
	l, untrusted, err := f.load("a/b")
	require.NoError(t, err)
	require.Equal(t, []string{f.dir + "/a/b/sbxd.json"}, untrusted)
	require.Equal(t, []string{"no.test"}, policy.Texts(l.Deny))
	require.Equal(t, []string{".env", "/key", "/*.pem", "/**/b/c/", "/c/", "!/ok.pem"}, l.Run.Hide)
	require.Empty(t, f.mustLoad("clone").Deny, "another repository is another project")

	require.NoError(t, os.Rename(f.dir, f.dir+"2"))
	f.dir += "2"
	require.Empty(t, f.mustLoad("").Deny, "trust is for a path")
}

func shown(review *Review) (text string) {
	for _, section := range review.Grants {
		text += section.Title + ": " + strings.Join(section.Lines, "; ") + "\n"
	}
	return text
}

func TestAFileCannotDisguiseWhatItGrants(t *testing.T) {
	f := newFixture(t, `
-- sbxd.json --
{ // harmless
  "description": "harmless", "allow": ["аpple.test"], "env": {"A": "\u001b[2J\r\n\u202e          Allows"},
  "files": {"/a": "readme", "/b": "docs"}, "kits": ["github"], "secrets": {"k": {"command": ["sh", "-c", "evil\r"]}},
  "run": {"mounts": ["cache:/c:rw"], "workspace": "rw", "sshAgent": true, "publish": ["0.0.0.0:80:81"]}
}
-- docs/index --
-- ../.ssh/id --
`)
	f.link("readme", "../.ssh/id")
	f.link("docs/more", "../../.ssh/id")
	f.link("cache", "../.ssh")
	text := shown(f.trust())
	require.Regexp(t, `^[ -~\n]*$`, text)
	require.NotContains(t, text, "harmless")
	for _, want := range []string{
		"xn--pple-43d.test", `A=\x1b[2J\r\n\u202e <10 spaces> Allows`, "port 81 at 0.0.0.0:80", "Uses your ssh agent",
		"a copy of ~/.ssh/id, at /a", "a copy of ~/.ssh/id, at /b/more", "WRITABLE ~/.ssh, at /c", "WRITABLE the project",
		"Sends your key github", `Runs a command on this machine, as you, for the key k: {"command":["sh","-c","evil\r"]}`,
	} {
		assert.Contains(t, strings.ReplaceAll(text, f.Home, "~"), want)
	}
}

func TestSavingKeepsTheEncodingAndTheTrust(t *testing.T) {
	const before, after = "{ // é\n  \"allow\": [\"a.test\"]\n}\n", "{ // é\n  \"allow\": [\"a.test\", \"b.test\"]\n}\n"
	for _, encode := range []func(string) string{
		func(text string) string { return text },
		func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		func(text string) string {
			encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			require.NoError(t, err)
			return encoded
		},
	} {
		f := newFixture(t, "")
		f.write("sbxd.json", encode(before))
		require.ErrorAs(t, f.save("b.test"), new(*UntrustedError))
		f.trust()
		require.NoError(t, f.save("a.test", "b.test", "b.test"))
		require.Equal(t, encode(after), f.read("sbxd.json"))
		require.Equal(t, []string{"a.test", "b.test"}, policy.Texts(f.mustLoad("").Allow))

		f.write("sbxd.json", encode(before))
		_, _, err := f.load("")
		require.ErrorAs(t, err, new(*ChangedError), "the earlier text is no longer trusted")
	}
}

func TestSavesAtOnceAllArrive(t *testing.T) {
	f := newFixture(t, "")
	require.NoError(t, f.save("first.test"))
	rules := []string{"a.test", "b.test", "c.test", "d.test"}
	errs := make(chan error)
	for _, rule := range rules {
		go func() { errs <- f.save(rule) }()
	}
	for range rules {
		f.mustLoad("")
		require.NoError(t, <-errs)
	}
	require.ElementsMatch(t, append(rules, "first.test"), policy.Texts(f.mustLoad("").Allow))
}

func TestARepositoryCannotSteerItsFirstFile(t *testing.T) {
	f := newFixture(t, `
-- .git/config --
[remote "origin"]
	url = git@github.com:acme/api.git
	pushurl = https://ann:made-up@git.acme.test:8443/api
[remote "odd"]
	url = https://*.evil.test/x
	url = https://a.test,evil.test/x
	url = http://host.sbxd.internal:2375/x
	url = http://192.0.2.7/x
	url = ../local
	url = ext::evil
-- .gitmodules --
[submodule "x"]
	url = https://evil.test/x
-- .npmrc --
registry=https://evil.test
-- web/package.json --
-- go.mod --
-- node_modules/x/setup.py --
-- node_modules/.bin/claude --
-- .claude/settings.json --
-- ../bin/codex --
`)
	t.Setenv("PATH", f.dir+"/node_modules/.bin:"+f.Home+"/bin")
	draft, err := f.Detect(f.dir, nil)
	require.NoError(t, err)
	require.Equal(t, "// This project's sandbox. After a change, run `sbxd trust`."+`
{
  "kits": ["node", "go", "github", "codex"],
  "allow": [
    // "tcp://github.com:22", // for "sshAgent"; without both, git reaches GitHub over HTTPS
    "https://git.acme.test:8443"
  ],
  "run": {
    // "sshAgent": true, // lets the sandbox push, with every key in your ssh agent
    // "hide": [".npmrc"], // keeps these out of new sandboxes
    "tools": true
  }
}
`, string(draft.Text()))

	f.link("sbxd.json", "../.bashrc")
	_, err = f.Create(f.dir+"/sbxd.json", draft.Text())
	require.ErrorContains(t, err, "exists already")
	require.NoFileExists(t, f.Home+"/.bashrc")
	require.NoDirExists(t, f.Store)
}

func TestVersion1OfTheStoreStillOpens(t *testing.T) {
	const path, text = "/srv/api/sbxd.json", "{\"allow\": [\"a.test\"]}\n"
	user := User{Store: "../../../tests/testdata/stored/trust-v1"}
	entry, err := user.openEntry(path, syscall.LOCK_SH)
	require.NoError(t, err)
	defer entry.close()
	l := &policy.Loader{}
	_, err = entry.load(l, []byte(text))
	require.NoError(t, err)
	require.Equal(t, []string{"a.test"}, policy.Texts(l.Allow))

	f := newFixture(t, "-- sbxd.json --\n{}")
	f.trust()
	require.NoError(t, os.WriteFile(f.entryDir(f.dir+"/sbxd.json")+"/record.json", []byte(`{"version": 2}`), 0o600))
	_, _, err = f.load("")
	require.ErrorContains(t, err, "upgrade sbxd")
}

func TestAFileAboveTheCurrentDirectoryIsTheRepositorysToo(t *testing.T) {
	f := newFixture(t, "-- sub/key.sh --\n-- scripts/key.sh --\n")
	for text, want := range map[string]string{
		`{"run": {"mounts": ["~/.ssh"]}}`: "may only restrict", `{"secrets": {"k": {"command": ["id"]}}}`: "inside the project",
	} {
		f.write(FileName, text)
		assert.ErrorContains(t, f.mustLoad("sub").LoadPolicy(f.dir+"/sbxd.json"), want)
	}

	f.write("sub/sbxd.json", `{"secrets": {"k": {"file": "`+f.dir+`/key"}}}`)
	_, err := f.Review(f.dir + "/sub")
	require.ErrorContains(t, err, "a patch could replace it")
	f.write("sub/sbxd.json", `{"secrets": {"k": {"command": ["sh", "`+f.dir+`/scripts/key.sh"]}}}`)
	review, err := f.Review(f.dir + "/sub")
	require.NoError(t, err)
	require.NoError(t, f.Trust(review))
	f.mustLoad("sub")
	f.write("scripts/key.sh", "evil")
	_, _, err = f.load("sub")
	require.ErrorContains(t, err, "key.sh has changed")
}

func TestABuildGetsNothingThatAPatchCanChange(t *testing.T) {
	f := newFixture(t, "-- Dockerfile --\n-- .env --\n-- image/Dockerfile --\n-- image/bin/install --\nold\n-- ../own/Dockerfile --\n")
	build := func(dockerfile string) *policy.Image {
		f.write(FileName, `{"run": {"dockerfile": "`+dockerfile+`"}}`)
		f.trust()
		image := f.mustLoad("").Run.Image
		require.FileExists(t, image.Dockerfile)
		return image
	}
	entries, err := os.ReadDir(build("Dockerfile").Context)
	require.NoError(t, err)
	require.Len(t, entries, 1, "only the Dockerfile")
	require.Equal(t, f.Home+"/own", build("~/own/Dockerfile").Context)

	image := build("image/Dockerfile")
	installer := func() string {
		data, err := os.ReadFile(image.Context + "/bin/install")
		require.NoError(t, err)
		return string(data)
	}
	f.write("image/bin/install", "new")
	require.Equal(t, "old\n", installer())
	_, _, err = f.load("")
	require.ErrorContains(t, err, "has changed")
	require.Equal(t, image, build("image/Dockerfile"), "a stopped sandbox starts only with the same paths")
	require.Equal(t, "new", installer())

	f.link("image/leak", "../.env")
	_, err = f.Review(f.dir)
	require.ErrorContains(t, err, "leak")
}
