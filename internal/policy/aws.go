package policy

import (
	"errors"
	"slices"
	"strings"
	"unicode"

	"sbxd/internal/policy/jsonc"
	"sbxd/internal/sys/lazy"
)

// SigV4 says that requests which are signed with the placeholder are signed again with the real AWS keys.
type SigV4 struct {
	Service      string `json:"service,omitempty" since:"4"` // a signing name, such as s3; empty for any
	Region       string `json:"region,omitempty" since:"4"`  // empty for any
	AllowNewKeys bool   `json:"allowNewKeys,omitempty" since:"4"`
}

// AWS is the caller's AWS keys. Without a profile, they are those that the AWS CLI would use.
type AWS struct {
	Profile string `json:"profile,omitempty" since:"4"`
}

// AWSKeyVariables are those in which AWS's tools look for keys. A credential that signs takes their place.
var AWSKeyVariables = []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"}

// Signs reports whether the credential's key is a set of AWS keys.
func (c Credential) Signs() bool {
	return slices.ContainsFunc(c.Inject, func(i Injection) bool { return i.SigV4 != nil })
}

// checkSigning keeps AWS keys from being sent as they are, which another file could ask for under the same name.
func (c Credential) checkSigning() error {
	switch {
	case !c.Signs():
		return nil
	case slices.ContainsFunc(c.Inject, func(i Injection) bool { return i.SigV4 == nil }):
		return errors.New(`AWS keys are only used to sign, so every injection of their credential needs "sigv4"; ` +
			"give the other key a credential with another name")
	case c.Prefix != "":
		return errors.New(`"prefix" does not go with "sigv4"; leave it out`)
	}
	return nil
}

var scopePart = lazy.Regexp(`^[a-zA-Z0-9_-]{0,64}$`)

func (i Injection) checkSigV4() error {
	switch s := i.SigV4; {
	case s == nil:
		return nil
	case i != Injection{On: i.On, SigV4: s, When: i.When} || i.When == Always:
		return errors.New(`"sigv4" goes with "on" alone; it signs the requests that carry the placeholder`)
	case !scopePart().MatchString(s.Service) || !scopePart().MatchString(s.Region):
		return errors.New(`"service" and "region" are each one name, as in "s3" and "eu-west-1"; ` +
			"for several, write an injection for each")
	}
	return nil
}

func (i *Injection) decodeSigV4(v jsonc.Value) error {
	s := &SigV4{}
	i.SigV4 = s
	return v.Object(jsonc.Fields{
		"service": jsonc.String(&s.Service), "region": jsonc.String(&s.Region), "allowNewKeys": jsonc.Bool(&s.AllowNewKeys),
	})
}

func (s SigV4) describe() string {
	how := "as an AWS signature"
	if s.Service != "" {
		how += " for " + s.Service
	}
	if s.Region != "" {
		how += " in " + s.Region
	}
	if s.AllowNewKeys {
		how += ", also on calls that give the sandbox NEW REAL KEYS"
	}
	return how
}

func (s *Secret) decodeAWS(v jsonc.Value) error {
	s.AWS = &AWS{}
	return v.Object(jsonc.Fields{"profile": jsonc.String(&s.AWS.Profile)})
}

func (s *Secret) checkAWS() error {
	if s.AWS != nil && strings.ContainsFunc(s.AWS.Profile, unicode.IsControl) {
		return errors.New(`"profile" is the name of a profile in ~/.aws/config, on one line`)
	}
	if slices.ContainsFunc(s.Parts()[1:], func(part *Secret) bool { return part.AWS != nil }) {
		return errors.New(`"aws" gives keys to sign with, so it cannot be part of another source`)
	}
	return nil
}
