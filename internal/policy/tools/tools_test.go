package tools

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"sbxd/internal/api"
	"sbxd/internal/policy"
	"sbxd/internal/sys/subpath"
)

// machine is a made-up host, whose directory has home, home/project and whatever else a test makes.
type machine struct {
	t         *testing.T
	dir, home string
	Found
}

// newMachine makes files. A line is "PATH", "PATH*" for a program, either with "=TEXT" after it, or "PATH -> TARGET".
// Paths are in the home, which ~ stands for elsewhere.
func newMachine(t *testing.T, files string) *machine {
	m := &machine{t: t, dir: realPath(t.TempDir())}
	m.home = m.dir + "/home"
	for line := range strings.Lines("project/README\n.ssh/id_work\n.netrc\n.npmrc\nDocuments/taxes\n" + files) {
		line = m.expand(strings.TrimSpace(line))
		name, text, _ := strings.Cut(line, "=")
		name, target, isLink := strings.Cut(name, " -> ")
		name, isProgram := strings.CutSuffix(name, "*")
		path := filepath.Join(m.home, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		switch text = strings.ReplaceAll(text, `\n`, "\n"); {
		case line == "":
		case isLink:
			require.NoError(t, os.Symlink(target, path))
		case isProgram && text == "":
			require.NoError(t, os.WriteFile(path, []byte("\x7fELF"), 0o755))
		case isProgram:
			require.NoError(t, os.WriteFile(path, []byte(text), 0o755))
		default:
			require.NoError(t, os.WriteFile(path, []byte(text+"\n"), 0o644))
		}
	}
	return m
}

func (m *machine) expand(text string) string { return strings.ReplaceAll(text, "~", m.home) }

func (m *machine) host(env string) Host {
	variables := map[string]string{}
	for variable := range strings.FieldsSeq(m.expand(env)) {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}
	return Host{Home: m.home, Project: m.home + "/project", Getenv: func(name string) string { return variables[name] }}
}

func (m *machine) find(host Host) {
	m.Found = Find(host)
	run := api.Run{Workspace: api.NoWorkspace, OnDeny: api.Explain, Tools: &m.Tools}
	require.NoError(m.t, run.Check())
}

// has reports whether the sandbox gets the host's own entry at a path that has no symlink above it.
func (m *machine) has(path string) bool {
	for _, share := range slices.Backward(m.Tools.Shares) { // the innermost counts
		if top := string(share.Path); subpath.Within(path, top) {
			hidden := append(CredentialFiles(), api.Convert[string](share.Hide)...)
			return !withinAny(strings.TrimPrefix(path, top+"/"), hidden)
		}
	}
	return subpath.Within(path, m.home+"/project")
}

// sees resolves a path as the sandbox would.
func (m *machine) sees(path string) bool {
	at := "/"
	for rest := path; rest != ""; {
		var name, target string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(at, name)
		if i := slices.IndexFunc(m.Tools.Links, func(l api.ToolLink) bool { return string(l.Path) == next }); i >= 0 {
			target = string(m.Tools.Links[i].Target)
		} else if m.has(next) {
			target, _ = os.Readlink(next)
		}
		switch {
		case target == "":
			at = next
		case filepath.IsAbs(target):
			at, rest = "/", target+"/"+rest
		default:
			rest = target + "/" + rest
		}
	}
	_, err := os.Lstat(at)
	return err == nil && m.has(at) || slices.ContainsFunc(m.Tools.Files, func(f policy.Content) bool { return m.expand(f.Target) == at })
}

func (m *machine) check(visible, hidden string) {
	m.t.Helper()
	for path := range strings.FieldsSeq(visible) {
		assert.True(m.t, m.sees(m.home+"/"+path), "%s is missing", path)
	}
	for path := range strings.FieldsSeq(hidden + " .ssh/id_work .netrc .npmrc Documents/taxes") {
		require.FileExists(m.t, m.home+"/"+path)
		assert.False(m.t, m.sees(m.home+"/"+path), "%s is visible", path)
	}
	for _, file := range m.Tools.Files {
		assert.NotContains(m.t, string(file.Data), "hunter2")
	}
}

func TestEachManager(t *testing.T) {
	for name, c := range map[string]struct{ files, env, visible, hidden, variables string }{
		"nvm": {
			files: `.nvm/versions/node/v22.1.0/bin/node*
				.nvm/versions/node/v22.1.0/bin/npm -> ../lib/node_modules/npm/bin/npm-cli.js
				.nvm/versions/node/v22.1.0/lib/node_modules/npm/bin/npm-cli.js*=#!/usr/bin/env node
				.nvm/versions/node/v18.0.0/bin/node*
				.nvm/nvm.sh
				.nvm/alias/default`,
			env:       "PATH=~/.nvm/versions/node/v22.1.0/bin:/usr/bin",
			visible:   ".nvm/versions/node/v22.1.0/bin/npm .nvm/versions/node/v18.0.0/bin/node .nvm/nvm.sh .nvm/alias/default",
			hidden:    ".nvm/versions/node/v22.1.0/etc/npmrc .nvm/versions/node/v18.0.0/lib/node_modules/npm/npmrc .nvm/.npmrc",
			variables: "NVM_DIR=~/.nvm",
		},
		"fnm": {
			files: `.local/share/fnm/fnm*
				.local/share/fnm/node-versions/v22.1.0/installation/bin/node*
				.local/share/fnm/aliases/default -> ~/.local/share/fnm/node-versions/v22.1.0/installation
				../run/fnm_multishells/12_34 -> ~/.local/share/fnm/aliases/default`,
			env:       "PATH=~/../run/fnm_multishells/12_34/bin:~/.local/share/fnm FNM_MULTISHELL_PATH=~/../run/fnm_multishells/12_34",
			visible:   "../run/fnm_multishells/12_34/bin/node .local/share/fnm/fnm",
			hidden:    ".local/share/fnm/node-versions/v22.1.0/installation/etc/npmrc ../run/keyring",
			variables: "FNM_DIR=~/.local/share/fnm FNM_MULTISHELL_PATH=~/../run/fnm_multishells/12_34",
		},
		"Volta": {
			files: `.volta/bin/volta-shim*
				.volta/bin/node -> ~/.volta/bin/volta-shim
				.volta/tools/image/node/22.1.0/bin/node*
				.volta/tools/user/platform.json
				.volta/layout.v4`,
			env:       "PATH=~/.volta/bin",
			visible:   ".volta/bin/node .volta/tools/image/node/22.1.0/bin/node .volta/tools/user/platform.json .volta/layout.v4",
			hidden:    ".volta/hooks.json .volta/log/error.log .volta/tools/image/node/22.1.0/etc/npmrc",
			variables: "VOLTA_HOME=~/.volta",
		},
		"mise": {
			files: `.local/bin/mise*
				.local/share/mise/shims/go -> ~/.local/bin/mise
				.local/share/mise/installs/go/1.25.0/bin/go*
				.local/share/mise/installs/go/latest -> ./1.25.0
				.local/share/mise/installs/go/.mise.backend
				.config/mise/config.toml=[env]\nA = "hunter2"\n[tools]\ngo = {version = "latest", install_env = {B = "hunter2"}}`,
			env: "PATH=~/.local/share/mise/shims",
			visible: ".local/share/mise/shims/go .local/share/mise/installs/go/latest/bin/go " +
				".local/share/mise/installs/go/.mise.backend .config/mise/config.toml",
			hidden:    ".config/mise/age.txt .local/state/mise/env-cache/a .local/share/mise/downloads/a",
			variables: "MISE_DATA_DIR=~/.local/share/mise MISE_TRUSTED_CONFIG_PATHS=~/project",
		},
		"asdf": {
			files: `bin/asdf*
				.asdf/shims/ruby*=#!/usr/bin/env bash\nexec asdf exec "ruby" "$@"
				.asdf/installs/ruby/3.4.1/bin/ruby*
				.asdf/plugins/ruby/bin/exec-env*
				.tool-versions`,
			env:       "PATH=~/.asdf/shims:~/bin",
			visible:   "bin/asdf .asdf/shims/ruby .asdf/installs/ruby/3.4.1/bin/ruby .asdf/plugins/ruby/bin/exec-env .tool-versions",
			hidden:    ".asdfrc .asdf/plugins/ruby/.git/config .asdf/installs/ruby/3.4.1/etc/gemrc",
			variables: "ASDF_DATA_DIR=~/.asdf",
		},
		"pyenv": {
			files: `py/shims/python*=#!/usr/bin/env bash\nexec "~/py/libexec/pyenv" exec "$program" "$@"
				py/libexec/pyenv*
				py/pyenv.d/exec/pip-rehash.bash
				py/version
				py/versions/3.13.1/bin/python*
				py/versions/3.13.1/envs/web/bin/flask*
				py/versions/web -> ~/py/versions/3.13.1/envs/web`,
			env:       "PATH=~/py/shims PYENV_ROOT=~/py PYENV_VERSION=web",
			visible:   "py/shims/python py/libexec/pyenv py/pyenv.d/exec/pip-rehash.bash py/version py/versions/web/bin/flask",
			hidden:    "py/versions/3.13.1/pip.conf py/versions/web/pip.conf",
			variables: "PYENV_ROOT=~/py PYENV_VERSION=web",
		},
		"uv": {
			files: `.local/bin/uv*
				.local/bin/ruff -> ~/.local/share/uv/tools/ruff/bin/ruff
				.local/share/uv/tools/ruff/bin/ruff*=#!~/.local/share/uv/tools/ruff/bin/python
				.local/share/uv/tools/ruff/bin/python -> ~/.local/share/uv/python/cpython-3.13/bin/python3.13
				.local/share/uv/python/cpython-3.13 -> cpython-3.13.1
				.local/share/uv/python/cpython-3.13.1/bin/python3.13*`,
			env:       "PATH=~/.local/bin",
			visible:   ".local/bin/uv .local/bin/ruff .local/share/uv/tools/ruff/bin/python",
			hidden:    ".local/share/uv/credentials/credentials.toml .local/share/uv/tools/ruff/uv-receipt.toml .config/uv/uv.toml",
			variables: "UV_PYTHON_INSTALL_DIR=~/.local/share/uv/python UV_TOOL_DIR=~/.local/share/uv/tools",
		},
		"pipx": {
			files: `.local/bin/black -> ~/.local/share/pipx/venvs/black/bin/black
				.local/share/pipx/venvs/black/bin/black*=#!/bin/sh\n'''exec' "~/.local/share/pipx/venvs/black/bin/python" "$0"
				.local/share/pipx/venvs/black/bin/python -> ~/python/bin/python3
				.local/share/pipx/shared/lib/pip.py
				python/bin/python3*
				python/lib/python3.13/os.py`,
			env:       "PATH=~/.local/bin",
			visible:   ".local/bin/black .local/share/pipx/venvs/black/bin/python .local/share/pipx/shared/lib/pip.py python/lib/python3.13/os.py",
			hidden:    ".local/share/pipx/venvs/black/pipx_metadata.json .local/share/pipx/logs/a.log python/pip.conf",
			variables: "PIPX_HOME=~/.local/share/pipx",
		},
		"conda": {
			files: `conda/condabin/conda*=#!~/conda/bin/python
				conda/bin/python*
				conda/envs/ml/bin/python*
				conda/envs/ml/ssl/cacert.pem`,
			env:     "PATH=~/conda/envs/ml/bin:~/conda/condabin CONDA_PREFIX=~/conda/envs/ml",
			visible: "conda/condabin/conda conda/bin/python conda/envs/ml/bin/python conda/envs/ml/ssl/cacert.pem conda/conda-meta/history",
			hidden: ".condarc conda/.condarc conda/condarc.d/a.yml conda/pkgs/urls.txt conda/conda-meta/a.json conda/envs/other/.condarc " +
				"conda/envs/ml/.condarc conda/envs/ml/conda-meta/state conda/envs/ml/etc/conda/activate.d/env_vars.sh",
			variables: "CONDA_PREFIX=~/conda/envs/ml",
		},
		"rustup and cargo": {
			files: `.cargo/bin/rustup*
				.cargo/bin/cargo -> rustup
				.rustup/settings.toml
				.rustup/toolchains/stable/bin/cargo*`,
			env:       "PATH=~/.cargo/bin",
			visible:   ".cargo/bin/cargo .rustup/settings.toml .rustup/toolchains/stable/bin/cargo",
			hidden:    ".cargo/credentials.toml .cargo/credentials .cargo/config.toml .cargo/git/db/a/config",
			variables: "CARGO_HOME=~/.cargo RUSTUP_HOME=~/.rustup",
		},
		"Go": {
			files: `sdk/go/bin/go*
				sdk/go/pkg/tool/compile*
				sdk/go/src/runtime/proc.go
				code/bin/gopls*`,
			env:       "PATH=~/sdk/go/bin:~/code/bin GOPATH=~/code",
			visible:   "sdk/go/pkg/tool/compile sdk/go/src/runtime/proc.go code/bin/gopls",
			hidden:    ".config/go/env code/pkg/mod/private/a.go code/src/private/a.go",
			variables: "GOBIN=~/code/bin",
		},
		"SDKMAN": {
			files: `.sdkman/candidates/java/21/bin/java*
				.sdkman/candidates/java/21/lib/modules
				.sdkman/candidates/java/current -> 21
				.sdkman/candidates/maven/3.9/bin/mvn*
				.sdkman/bin/sdkman-init.sh`,
			env:       "PATH=~/.sdkman/candidates/java/current/bin JAVA_HOME=~/.sdkman/candidates/java/current",
			visible:   ".sdkman/candidates/java/current/lib/modules .sdkman/candidates/maven/3.9/bin/mvn .sdkman/bin/sdkman-init.sh",
			hidden:    ".sdkman/candidates/maven/3.9/conf/settings.xml .sdkman/candidates/gradle/8/gradle.properties .m2/settings.xml",
			variables: "JAVA_HOME=~/.sdkman/candidates/java/current SDKMAN_DIR=~/.sdkman",
		},
		"Homebrew": {
			files: `../brew/bin/jq -> ../Cellar/jq/1.8/bin/jq
				../brew/Cellar/jq/1.8/bin/jq*
				../brew/opt/jq -> ../Cellar/jq/1.8
				../brew/lib/ld.so
				../brew/Homebrew/bin/brew*`,
			env:     "PATH=~/../brew/bin HOMEBREW_PREFIX=~/../brew HOMEBREW_GITHUB_API_TOKEN=hunter2",
			visible: "../brew/bin/jq ../brew/opt/jq/bin/jq ../brew/lib/ld.so ../brew/Homebrew/bin/brew",
			hidden: "../brew/etc/homebrew/brew.env ../brew/etc/npmrc ../brew/var/postgres/data " +
				"../brew/Homebrew/Library/Taps/a/b/.git/config ../brew/etc/openssl@3/private/key",
			variables: "HOMEBREW_PREFIX=~/../brew",
		},
		"Nix": {
			files: `.nix-profile -> .local/state/nix/profiles/profile
				.local/state/nix/profiles/profile -> profile-2-link
				.local/state/nix/profiles/profile-2-link -> ~/../nix/store/a-profile
				../nix/store/a-profile/bin/rg -> ~/../nix/store/b-ripgrep/bin/rg
				../nix/store/b-ripgrep/bin/rg*
				../nix/store/c-glibc/lib/libc.so`,
			env:       "PATH=~/.nix-profile/bin NIX_STORE_DIR=~/../nix/store",
			visible:   ".nix-profile/bin/rg ../nix/store/c-glibc/lib/libc.so",
			hidden:    ".config/nix/nix.conf ../nix/var/nix/daemon-socket/socket .local/state/sbxd/trust",
			variables: "NIX_STORE_DIR=~/../nix/store",
		},
		"~/.local/bin, with Claude Code and pip's --user": {
			files: `.local/bin/claude -> ~/.local/share/claude/versions/2.1.0
				.local/share/claude/versions/2.1.0*
				.local/bin/wrapper*=#!/bin/sh\nexec "$HOME/apps/editor/bin/editor" "$@"
				apps/editor/bin/editor*
				apps/editor/lib/core.so
				.local/lib/python3.13/site-packages/a.py`,
			env:     "PATH=/usr/bin",
			visible: ".local/bin/claude apps/editor/bin/editor apps/editor/lib/core.so .local/lib/python3.13/site-packages/a.py",
			hidden:  ".claude.json .claude/.credentials.json .local/bin/.env .local/bin/deploy.key .local/share/keyrings/a apps/editor/etc/a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, c.files+"\n"+strings.Join(strings.Fields(c.hidden), "=hunter2\n")+"=hunter2")
			m.find(m.host(c.env))
			m.check(c.visible, c.hidden)
			assert.ElementsMatch(t, strings.Fields(m.expand(c.variables)), api.Convert[string](m.Tools.Env))
			assert.Empty(t, m.Notices)
		})
	}
}

func TestPathAndLinksShareNothingPrivate(t *testing.T) {
	m := newMachine(t, `tool*
		.ssh/askpass*
		.aws/credentials*=#!
		.config/tool*
		dotfiles/gnupg/bin/agent*
		.gnupg -> dotfiles/gnupg
		linked/bin -> ~/.ssh
		Documents/photo*=JPEG
		scripts/deploy*
		scripts/notes
		bin/home -> ~
		bin/key -> ~/.ssh/id_work
		bin/askpass -> ~/.ssh/askpass
		bin/aws -> ~/.aws/credentials
		bin/photo -> ~/Documents/photo
		bin/loop -> loop
		bin/tool -> ~/tool
		app/bin/app*
		app/share -> ~/Documents
		.pyenv/shims/python*
		.pyenv/versions/all -> ~
		.pyenv/versions/keys -> ~/.ssh`)
	m.find(m.host("PATH=~:/:~/..:~/.ssh:~/.config:~/linked/bin:~/dotfiles/gnupg/bin:~/scripts:~/bin:~/app/bin:~/.pyenv/shims:" +
		"~/gone:/mnt/c/Windows::node_modules/.bin:/usr/bin NVM_DIR=~ CARGO_HOME=~/.ssh JAVA_HOME=~"))
	m.check("scripts/deploy bin/tool app/bin/app",
		".ssh/askpass .aws/credentials .config/tool dotfiles/gnupg/bin/agent Documents/photo scripts/notes bin/key app/share/taxes")
	require.Equal(t, strings.Fields(m.expand("~/scripts ~/bin ~/app/bin ~/.pyenv/shims node_modules/.bin /usr/bin")),
		api.Convert[string](m.Tools.Path))
	require.Len(t, m.Notices, 7)
}

func TestAProjectGetsOnlyAnInstallationOfPython(t *testing.T) {
	m := newMachine(t, `python/bin/python3.13*
		python/bin/python3 -> python3.13
		python/lib/python3.13/os.py
		python/pip.conf
		project/.venv/pyvenv.cfg
		project/.venv/bin/python -> ~/python/bin/python3
		copied/bin/python3*
		copied/lib/python3.12/os.py
		project/api/.venv/pyvenv.cfg=home = ~/copied/bin
		work/bin/python3*
		work/lib/secret
		work/pyvenv.cfg
		project/a/pyvenv.cfg=home = ~/work/bin
		project/b/pyvenv.cfg=home = ~/.ssh
		project/b/bin/python -> ~/work/bin/python3
		project/venv -> ~/work
		project/bin/tool -> ~/work/bin/python3
		project/tools -> ~/work/bin
		bin/linked -> ~/project/bin/tool
		project/c/pyvenv.cfg -> /dev/zero`)
	require.NoError(t, os.Mkdir(m.home+"/project/d", 0o755))
	require.NoError(t, syscall.Mkfifo(m.home+"/project/d/pyvenv.cfg", 0o644))
	host := m.host("PATH=~/project/venv/bin:~/project/bin:~/project/tools:~/bin VIRTUAL_ENV=~/project/venv")
	m.find(host)
	m.check("project/.venv/bin/python python/lib/python3.13/os.py copied/lib/python3.12/os.py",
		"python/pip.conf work/bin/python3 work/lib/secret work/pyvenv.cfg")
	require.Len(t, m.Notices, 1)
	require.Contains(t, m.Notices[0], "add it with --mount")
	require.True(t, NeedsOwnPython(host, m.home+"/project/.venv/bin/pytest"))
	require.False(t, NeedsOwnPython(host, m.home+"/project/b/bin/python"))
}

func TestAHomeBehindASymlink(t *testing.T) {
	m := newMachine(t, ".cargo/bin/cargo*\n.cargo/credentials.toml\n../link -> home")
	host := m.host("PATH=" + m.dir + "/link/.cargo/bin")
	host.Home = m.dir + "/link"
	m.find(host)
	m.check("../link/.cargo/bin/cargo", "../link/.cargo/credentials.toml")
	require.Equal(t, []api.ToolLink{{Path: api.Bytes(host.Home + "/.cargo/bin"), Target: api.Bytes(m.home + "/.cargo/bin")}}, m.Tools.Links)
}

func TestWhatIsMountedIsLeftToTheMount(t *testing.T) {
	m := newMachine(t, "app/bin/app*")
	host := m.host("PATH=~/app/bin")
	host.Mounted = []string{m.home + "/app"}
	m.find(host)
	require.Empty(t, m.Tools.Shares)
	require.True(t, m.Programs["app"])
}

func TestSetupsOfProgramsThatTheUserHasAreLeftOut(t *testing.T) {
	npm := policy.Setup{Name: "npm", Run: []string{"command -v npm && exit\napt-get install npm"}}
	java := policy.Setup{Name: "java", Run: []string{"command -v javac && command -v mvn && exit\napt-get install maven"}}
	claude := policy.Setup{Name: "claude", Run: []string{"command -v claude || npm install claude"}}
	own := policy.Setup{Name: "own", Run: []string{"command -v claude || true; node build.js"}}
	for _, c := range []struct {
		has            string
		setups, needed []policy.Setup
	}{
		{"npm claude", []policy.Setup{npm, claude}, nil},
		{"claude", []policy.Setup{npm, claude}, []policy.Setup{npm}},
		{"npm javac mvn", []policy.Setup{java, npm, claude}, []policy.Setup{npm, claude}},
		{"javac", []policy.Setup{java}, []policy.Setup{java}},
		{"npm claude", []policy.Setup{npm, own, claude}, []policy.Setup{npm, own}},
	} {
		found := Found{Programs: map[string]bool{}}
		for program := range strings.FieldsSeq(c.has) {
			found.Programs[program] = true
		}
		require.Equal(t, c.needed, found.NeededSetups(c.setups), c.has)
	}
}

func TestACloneInADirectoryOfProgramsComesWithoutItsCredentials(t *testing.T) {
	m := newMachine(t, "bin/deploy -> clone/deploy\nbin/clone/deploy*\nbin/clone/.env\nbin/clone/.git/config\nbin/clone/server.key")
	m.find(m.host("PATH=~/bin"))
	require.True(t, m.has(m.home+"/bin/clone/deploy"))
	for _, name := range []string{".env", ".git/config", "server.key"} {
		assert.False(t, m.has(m.home+"/bin/clone/"+name), name)
	}
}

func TestTheSetupsOfBuiltInKitsAreRecognized(t *testing.T) {
	for kit, program := range map[string]string{
		"claude": "claude", "codex": "codex", "gemini": "gemini", "copilot": "copilot", "opencode": "opencode", "python": "pip3", "java": "mvn",
	} {
		var loaded policy.Loader
		_, err := loaded.LoadKit(kit)
		require.NoError(t, err)
		var programs []string
		for _, setup := range loaded.Setups {
			programs = append(programs, installs(setup)...)
		}
		assert.Contains(t, programs, program, kit)
	}
}
