package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"path/filepath"
	"strings"
	"time"

	"sbxd/internal/policy/jsonc"
)

// Secret says where a key comes from. Exactly one source is set.
type Secret struct {
	Env       string     `json:"env,omitempty"`
	Stored    string     `json:"stored,omitempty"` // a name given to `sbxd secret set`
	File      string     `json:"file,omitempty"`   // absolute, or starting with ~/
	Command   []string   `json:"command,omitempty"`
	OAuth2    *OAuth2    `json:"oauth2,omitempty"`
	GitHubApp *GitHubApp `json:"githubApp,omitempty"`
	AWS       *AWS       `json:"aws,omitempty" since:"4"`

	Refresh Duration `json:"refresh,omitempty"` // of a command
	Timeout Duration `json:"timeout,omitempty"`
}

// OAuth2 is a client credentials grant or, with RefreshToken, a refresh token grant.
type OAuth2 struct {
	TokenURL     string            `json:"tokenUrl"`
	ClientID     string            `json:"clientId"`
	ClientSecret *Secret           `json:"clientSecret,omitempty"`
	RefreshToken *Secret           `json:"refreshToken,omitempty"`
	ClientAuth   ClientAuth        `json:"clientAuth,omitempty" since:"4"`
	Scopes       []string          `json:"scopes,omitempty"`
	Params       map[string]string `json:"params,omitempty"`
}

// ClientAuth says where a token server takes the client's secret. If it is empty, sbxd finds that out.
type ClientAuth string

// The choices.
const (
	AuthInHeader ClientAuth = "header"
	AuthInBody   ClientAuth = "body"
)

// GitHubApp is an installation of a GitHub App.
type GitHubApp struct {
	AppID          int64             `json:"appId"`
	InstallationID int64             `json:"installationId"`
	KeyFile        string            `json:"keyFile"`
	APIURL         string            `json:"apiUrl,omitempty"`
	Repositories   []string          `json:"repositories,omitempty"`
	Permissions    map[string]string `json:"permissions,omitempty"`
}

// Duration is written as "20m".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed <= 0 {
		return errors.New(`expected a time such as "20m" or "30s"`)
	}
	*d = Duration(parsed)
	return nil
}

func (d *Duration) decode(text string) error { return d.UnmarshalText([]byte(text)) }

// Parts returns the secret and those that it is made from.
func (s *Secret) Parts() []*Secret {
	switch {
	case s == nil:
		return nil
	case s.OAuth2 != nil:
		return append(append([]*Secret{s}, s.OAuth2.ClientSecret.Parts()...), s.OAuth2.RefreshToken.Parts()...)
	}
	return []*Secret{s}
}

// Check refuses a secret that could not work.
func (s *Secret) Check() error {
	sources := 0
	for _, set := range []bool{
		s.Env != "", s.Stored != "", s.File != "", len(s.Command) > 0, s.OAuth2 != nil, s.GitHubApp != nil, s.AWS != nil,
	} {
		if set {
			sources++
		}
	}
	if err := s.checkAWS(); err != nil {
		return err
	}
	switch o, g := s.OAuth2, s.GitHubApp; {
	case sources != 1:
		return errors.New(`a secret has one of "env", "stored", "file", "command", "oauth2", "githubApp" and "aws"`)
	case s.Command == nil && s.Refresh+s.Timeout != 0:
		return errors.New(`"refresh" and "timeout" go with "command"`)
	case time.Duration(s.Timeout) > time.Minute:
		return errors.New(`"timeout" is 1m at most`)
	case s.Stored != "":
		return CheckSecretName(s.Stored)
	case o != nil && (o.ClientID == "" || o.ClientSecret == nil && o.RefreshToken == nil):
		return errors.New(`"oauth2" needs "tokenUrl", "clientId", and "clientSecret" or "refreshToken"`)
	case o != nil && o.ClientAuth != "" && (o.ClientSecret == nil || o.ClientAuth != AuthInHeader && o.ClientAuth != AuthInBody):
		return errors.New(`"clientAuth" goes with "clientSecret", and is "header" or "body"`)
	case o != nil:
		return checkEndpoint("tokenUrl", o.TokenURL)
	case g != nil && (g.AppID <= 0 || g.InstallationID <= 0 || g.KeyFile == ""):
		return errors.New(`"githubApp" needs "appId", "installationId" and "keyFile"`)
	case g != nil && g.APIURL != "":
		return checkEndpoint("apiUrl", g.APIURL)
	}
	return nil
}

func checkEndpoint(key, text string) error {
	u, err := url.Parse(text)
	if err == nil && u.User == nil && u.Host != "" {
		if addr, _ := netip.ParseAddr(u.Hostname()); u.Scheme == "https" || u.Scheme == "http" && (addr.IsLoopback() || u.Hostname() == "localhost") {
			return nil
		}
	}
	return fmt.Errorf("%q must be an https:// URL, with no password in it", key)
}

// secretDecoder decodes the secrets of a file in dir.
type secretDecoder struct{ dir string }

func (d secretDecoder) into(to **Secret) jsonc.Decoder {
	return func(v jsonc.Value) error {
		if _, err := v.Text(); err == nil {
			return errors.New(`a key is never written in a policy; say where it is, as in {"env": "NAME"} or {"file": "~/key"}`)
		}
		s := &Secret{}
		*to = s
		err := v.Object(jsonc.Fields{
			"env": jsonc.String(&s.Env), "stored": jsonc.String(&s.Stored), "file": d.path(&s.File), "command": jsonc.Strings(&s.Command),
			"refresh": jsonc.Text(s.Refresh.decode), "timeout": jsonc.Text(s.Timeout.decode),
			"oauth2":    func(v jsonc.Value) error { s.OAuth2 = &OAuth2{}; return d.oauth2(v, s.OAuth2) },
			"githubApp": func(v jsonc.Value) error { s.GitHubApp = &GitHubApp{}; return d.githubApp(v, s.GitHubApp) },
			"aws":       s.decodeAWS,
		})
		if err != nil {
			return err
		}
		if len(s.Command) > 0 && strings.Contains(s.Command[0], "/") {
			s.Command[0] = d.resolve(s.Command[0])
		}
		return s.Check()
	}
}

func (d secretDecoder) resolve(file string) string {
	if file == "" || filepath.IsAbs(file) || strings.HasPrefix(file, "~/") {
		return file
	}
	return filepath.Join(d.dir, file)
}

func (d secretDecoder) path(to *string) jsonc.Decoder {
	return jsonc.Text(func(file string) error { *to = d.resolve(file); return nil })
}

func (d secretDecoder) oauth2(v jsonc.Value, o *OAuth2) error {
	return v.Object(jsonc.Fields{
		"tokenUrl": jsonc.String(&o.TokenURL), "clientId": jsonc.String(&o.ClientID), "clientAuth": jsonc.String(&o.ClientAuth),
		"clientSecret": d.into(&o.ClientSecret), "refreshToken": d.into(&o.RefreshToken),
		"scopes": jsonc.Strings(&o.Scopes), "params": jsonc.StringMap(&o.Params),
	})
}

func (d secretDecoder) githubApp(v jsonc.Value, g *GitHubApp) error {
	// To GitHub, an empty list is no limit at all.
	errEmpty := errors.New("this is empty; name at least one, or leave it out to get all that the installation has")
	return v.Object(jsonc.Fields{
		"appId": jsonc.Int(&g.AppID), "installationId": jsonc.Int(&g.InstallationID),
		"keyFile": d.path(&g.KeyFile), "apiUrl": jsonc.String(&g.APIURL),
		"repositories": func(v jsonc.Value) error {
			err := jsonc.Each(jsonc.Text(func(name string) error { g.Repositories = append(g.Repositories, path.Base(name)); return nil }))(v)
			if err == nil && len(g.Repositories) == 0 {
				return errEmpty
			}
			return err
		},
		"permissions": func(v jsonc.Value) error {
			if err := jsonc.StringMap(&g.Permissions)(v); err != nil || len(g.Permissions) > 0 {
				return err
			}
			return errEmpty
		},
	})
}

func (f *File) decodeSecrets(origin Origin) jsonc.Decoder {
	return func(v jsonc.Value) error {
		if origin.NoSecrets != "" {
			return fmt.Errorf(`"secrets" can read files and run commands on the host, so %s cannot have it; `+
				`move it to ~/.config/sbxd/policy.json, or to a --policy file outside the project`, origin.NoSecrets)
		}
		f.Secrets = map[string]*Secret{}
		return v.Map(func(name string, v jsonc.Value) error {
			var s *Secret
			err := errors.Join(CheckSecretName(name), secretDecoder{origin.Dir}.into(&s)(v))
			f.Secrets[name] = s
			return err
		})
	}
}
