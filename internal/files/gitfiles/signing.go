package gitfiles

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// Where a sandbox finds the files of SSHSigning.
const (
	SigningKeyFile     = "/etc/gitconfig.signingkey.pub"
	AllowedSignersFile = "/etc/gitconfig.allowedsigners"
	RevokedKeysFile    = "/etc/gitconfig.revokedkeys"
)

// SSHSigning is what git needs in a sandbox to sign with the user's ssh agent, and to verify signatures.
type SSHSigning struct {
	CanSign   bool
	Config    string            // to follow Config.Inside
	Overrides []string          // as KEY=VALUE, for settings of the repository's that would not work inside
	Files     map[string]string // by their paths inside; none holds a private key
}

// SignsWithSSH reports whether git makes its signatures with an ssh key.
func (c Config) SignsWithSSH() bool { return c.all.get("gpg.format").value == "ssh" }

// SSHSigning returns the settings for a sandbox that has the user's ssh agent.
func (c Config) SSHSigning() SSHSigning {
	s := SSHSigning{Files: map[string]string{}}
	s.addList(c, "gpg.ssh.allowedsignersfile", AllowedSignersFile)
	s.addList(c, "gpg.ssh.revocationfile", RevokedKeysFile)
	s.carry(c, "gpg.mintrustlevel")
	if !c.SignsWithSSH() {
		return s
	}
	key, command := c.all.get("user.signingkey"), c.all.get("gpg.ssh.defaultkeycommand")
	switch public := c.publicKey(key.value); {
	case public != nil:
		s.Files[SigningKeyFile] = string(ssh.MarshalAuthorizedKey(public))
		s.replace(key, SigningKeyFile)
	case key.value == "" && command.value != "" && !keyInCommand().MatchString(command.value):
		s.carry(c, command.key())
	default:
		return s
	}
	// A password manager's own signer is not inside, but its keys are in the agent.
	if program, ok := c.all.lookup("gpg.ssh.program"); ok {
		s.replace(program, "ssh-keygen")
	}
	s.carry(c, slices.Concat(signingKeys, []string{"gpg.format"})...)
	s.CanSign = true
	return s
}

// carry passes the user's own settings on. git reads the repository's itself.
func (s *SSHSigning) carry(c Config, keys ...string) {
	for _, setting := range c.all {
		if setting.origin != fromRepository && slices.Contains(keys, setting.key()) && len(s.Config) < 1<<16 {
			s.Config += setting.String()
		}
	}
}

func (s *SSHSigning) replace(old setting, value string) {
	old.value, old.valueless = value, false
	s.Config += old.String()
	if old.origin != fromUser {
		s.Overrides = append(s.Overrides, old.key()+"="+value)
	}
}

// addList copies a list of keys that the user's own configuration names. An earlier sandbox may have written the
// repository's, to get any of the user's files.
func (s *SSHSigning) addList(c Config, key, inside string) {
	const most = 1 << 20
	named, ok := c.all.lookup(key)
	if !ok || named.origin != fromUser {
		return
	}
	path := c.env.expand("", named.value)
	if !filepath.IsAbs(path) { // It is in the working tree.
		s.carry(c, key)
		return
	}
	if text := ReadFile(path); text != "" && len(text) < most {
		s.Files[inside] = text
		s.replace(named, inside)
	}
}

// publicKey returns the key that user.signingKey gives or names, or nil.
func (c Config) publicKey(value string) ssh.PublicKey {
	if key := parsePublicKey(strings.TrimPrefix(value, "key::")); key != nil {
		return key
	}
	path := c.env.expand(c.repository.Root, value)
	if path == "" {
		return nil
	}
	if key := parsePublicKey(ReadFile(path + ".pub")); key != nil {
		return key
	}
	text := ReadFile(path)
	private, err := ssh.ParsePrivateKey([]byte(text))
	if err == nil {
		return private.PublicKey()
	}
	if locked, ok := errors.AsType[*ssh.PassphraseMissingError](err); ok {
		return locked.PublicKey
	}
	return parsePublicKey(text)
}

func parsePublicKey(text string) ssh.PublicKey {
	key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(text)) // nil if it is none
	return key
}
