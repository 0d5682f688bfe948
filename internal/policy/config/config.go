// Package config reads the administrator's settings, which bind every user.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/docker/go-units"

	"sbxd/internal/policy"
	"sbxd/internal/policy/jsonc"
	"sbxd/internal/sys/install"
	"sbxd/internal/sys/textfile"
)

const version = 1

// Config is config.json.
type Config struct {
	policy.Bounds
	UpstreamProxy   *url.URL
	NoProxy         []string // as in the variable NO_PROXY
	DNS             []netip.AddrPort
	Subnet          netip.Prefix
	ChangeFirewalls bool
	Metrics         netip.AddrPort // not valid if they are off
	AuditSize       int64          // for each user
	Limits          Limits
	Isolation       policy.Isolation // the least that users may choose; may be empty
	NoNesting       bool             // no container may make user namespaces
	VM              VM
}

// VM says what VMs are made from.
type VM struct {
	Kernel, Modules string // empty for the host's own
	Emulate         bool   // in software, in place of KVM
}

// Limits apply to each user. Zero means no limit.
type Limits struct {
	Sandboxes int64
	Memory    int64 // of one sandbox
	PIDs      int64 // likewise
	Disk      int64
}

// Path returns where an installation's settings are.
func Path(paths install.Paths) string { return filepath.Join(paths.Config, "config.json") }

// Load returns the installation's settings, or the defaults if it has none.
func Load(paths install.Paths) (Config, error) {
	c := Config{ChangeFirewalls: true, AuditSize: 1 << 30}
	text, err := textfile.Read(Path(paths))
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	}
	if err == nil {
		err = c.parse(Path(paths), text)
	}
	if err != nil {
		return c, fmt.Errorf("the administrator must fix sbxd's settings: %w", err)
	}
	return c, nil
}

// Bounds returns the rules in the text of some settings.
func Bounds(name string, text []byte) (policy.Bounds, error) {
	var c Config
	err := c.parse(name, text)
	return c.Bounds, err
}

func (c *Config) parse(name string, text []byte) error {
	root, err := jsonc.Parse(name, text)
	if err != nil {
		return err
	}
	return root.Object(jsonc.Fields{
		"version":         jsonc.Version(version),
		"ceiling":         func(v jsonc.Value) error { c.HasCeiling = true; return rules(policy.Allow, &c.Ceiling)(v) },
		"deny":            rules(policy.Deny, &c.Deny),
		"upstreamProxy":   jsonc.Text(c.setProxy),
		"noProxy":         jsonc.Strings(&c.NoProxy),
		"dns":             jsonc.Each(jsonc.Text(c.addResolver)),
		"subnet":          jsonc.Text(c.setSubnet),
		"changeFirewalls": jsonc.Bool(&c.ChangeFirewalls),
		"metrics":         jsonc.Text(c.setMetrics),
		"auditSize":       size(&c.AuditSize, 1<<20),
		"isolation":       jsonc.Text(func(text string) error { c.Isolation = policy.Isolation(text); return c.Isolation.Check() }),
		"nested": func(v jsonc.Value) error {
			var allowed bool
			err := jsonc.Bool(&allowed)(v)
			c.NoNesting = !allowed
			return err
		},
		"vm": func(v jsonc.Value) error {
			return v.Object(jsonc.Fields{"kernel": path(&c.VM.Kernel), "modules": path(&c.VM.Modules), "emulate": jsonc.Bool(&c.VM.Emulate)})
		},
		"limits": func(v jsonc.Value) error {
			return v.Object(jsonc.Fields{
				"sandboxes": count(&c.Limits.Sandboxes), "memory": size(&c.Limits.Memory, 4<<20),
				"pids": count(&c.Limits.PIDs), "disk": size(&c.Limits.Disk, 1<<20),
			})
		},
	})
}

func rules(effect policy.Effect, to *[]policy.Rule) jsonc.Decoder {
	return jsonc.Each(jsonc.Text(func(text string) error {
		more, err := policy.Parse(text, effect)
		if *to = append(*to, more...); len(*to) > policy.MaxRules {
			return fmt.Errorf("more than %d rules; cover related hosts with a wildcard or a range", policy.MaxRules)
		}
		return err
	}))
}

func size(to *int64, least int64) jsonc.Decoder {
	return jsonc.Text(func(text string) (err error) {
		if *to, err = units.RAMInBytes(text); err != nil || *to < least {
			return fmt.Errorf(`expected a size from "%dm" up, such as "8g"`, least>>20)
		}
		return nil
	})
}

func path(to *string) jsonc.Decoder {
	return jsonc.Text(func(text string) error {
		if *to = filepath.Clean(text); !filepath.IsAbs(text) {
			return errors.New("expected an absolute path")
		}
		return nil
	})
}

func count(to *int64) jsonc.Decoder {
	return func(v jsonc.Value) error {
		if err := jsonc.Int(to)(v); err != nil || *to < 1 {
			return errors.New("expected a whole number from 1 up; for no limit, leave it out")
		}
		return nil
	}
}

func (c *Config) setProxy(text string) (err error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	c.UpstreamProxy, err = url.Parse(text)
	if u := c.UpstreamProxy; err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		// The text is not repeated, for it may hold a password.
		return errors.New(`expected a URL such as "http://user:password@proxy.example.com:3128", with special characters %-escaped`)
	}
	return nil
}

func (c *Config) addResolver(text string) error {
	server, err := netip.ParseAddrPort(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		server = netip.AddrPortFrom(addr, 53)
	} else if err != nil {
		return errors.New(`expected a resolver's address, such as "192.0.2.53" or "192.0.2.53:5353"`)
	}
	c.DNS = append(c.DNS, server)
	return nil
}

func (c *Config) setSubnet(text string) (err error) {
	c.Subnet, err = netip.ParsePrefix(text)
	if s := c.Subnet; err != nil || !s.Addr().Is4() || s != s.Masked() || s.Bits() < 16 || s.Bits() > 28 || !s.Addr().IsGlobalUnicast() {
		return errors.New(`expected an IPv4 range from /16 to /28, such as "10.213.0.0/16"`)
	}
	return nil
}

func (c *Config) setMetrics(text string) (err error) {
	if c.Metrics, err = netip.ParseAddrPort(text); err != nil || c.Metrics.Port() == 0 {
		return errors.New(`expected an address to listen at, such as "127.0.0.1:9477"`)
	}
	return nil
}
