package keys

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"sbxd/creds"
	"sbxd/internal/egress/awskeys"
	"sbxd/internal/policy"
)

// sourceFor returns the source of a credential, whose secret may be nil. If that is the caller's AWS keys, it also
// returns what is to be known about them.
func (h Host) sourceFor(name string, c policy.Credential, secret *policy.Secret) (creds.Source, *awsSource, error) {
	if secret == nil && c.Signs() {
		secret = &policy.Secret{AWS: &policy.AWS{}}
		if _, err := os.Stat(h.Store.path(name)); err == nil {
			secret = &policy.Secret{Stored: name}
		}
	}
	switch {
	case secret == nil:
		return h.defaultSource(name, c), nil, nil
	case secret.AWS != nil && !c.Signs():
		return creds.Source{}, nil, errors.New(`its source is "aws", whose keys only sign; give its injections "sigv4": {}`)
	case secret.AWS != nil:
		aws := &awsSource{host: h, profile: secret.AWS.Profile}
		return creds.Source{Fetch: aws.fetch, Changed: aws.changed, Renewable: true}, aws, secret.Check()
	}
	source, err := h.source(secret)
	if c.Signs() {
		source = asAWSKeys(source)
	}
	return source, nil, err
}

// asAWSKeys reads the text of another source as AWS keys.
func asAWSKeys(source creds.Source) creds.Source {
	fetch := source.Fetch
	source.Fetch = func(ctx context.Context) (creds.Token, error) {
		token, err := fetch(ctx)
		if err != nil {
			return creds.Token{}, err
		}
		keys, err := creds.ParseAWSKeys(token.Value)
		token.Value = keys.Value()
		return token, err
	}
	return source
}

// awsSource is the caller's AWS keys.
type awsSource struct {
	host    Host
	profile string

	mu     sync.Mutex
	found  awskeys.Found // the last that was found
	stamps []stamp       // of found.Config, at the last attempt
}

func (s *awsSource) fetch(ctx context.Context) (creds.Token, error) {
	before := s.currentStamps()
	found, err := awskeys.Find(ctx, s.host.Caller.Credential(), s.host.commandEnv(), s.profile)
	if err == nil {
		_, err = creds.ParseAWSKeys(found.Keys.Value())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stamps = before
	if err != nil {
		return creds.Token{}, err
	}
	s.found = found
	if before == nil {
		s.stamps = s.stampsOf(found.Config)
	}
	return creds.Token{Value: found.Keys.Value(), Expires: found.Expires}, nil
}

// changed notices the tools that write short-lived keys to ~/.aws/credentials, with no word on when they expire.
func (s *awsSource) changed() bool {
	current := s.currentStamps()
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.Equal(current, s.stamps)
}

func (s *awsSource) currentStamps() []stamp { return s.stampsOf(s.lastFound().Config) }

func (s *awsSource) stampsOf(paths []string) (stamps []stamp) {
	for _, path := range paths {
		stamps = append(stamps, s.host.stampAsCaller(path))
	}
	return stamps
}

func (s *awsSource) lastFound() awskeys.Found {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.found
}

// recordAWSFiles adds what the search for AWS keys reads or runs to Files and Trusted.
func (r *Ring) recordAWSFiles(host Host, found awskeys.Found) {
	for _, file := range found.Files {
		r.recordFiles(host, &policy.Secret{File: file})
	}
	for _, file := range found.Config {
		r.recordFiles(host, &policy.Secret{Command: []string{file}}) // it can name a command to run
	}
	r.recordFiles(host, &policy.Secret{Command: found.Program})
}
