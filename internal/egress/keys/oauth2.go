package keys

import (
	"errors"
	"net/url"

	"golang.org/x/oauth2"

	"sbxd/creds"
	"sbxd/internal/policy"
)

var authStyles = map[policy.ClientAuth]oauth2.AuthStyle{
	policy.AuthInHeader: oauth2.AuthStyleInHeader, policy.AuthInBody: oauth2.AuthStyleInParams,
}

func (h Host) oauth2Source(o *policy.OAuth2) (creds.Source, error) {
	part := func(s *policy.Secret) (*creds.Key, error) {
		if s == nil {
			return nil, nil
		}
		source, err := h.source(s)
		return creds.NewKey("", "", source), err
	}
	clientSecret, err1 := part(o.ClientSecret)
	refreshToken, err2 := part(o.RefreshToken)
	grant := creds.OAuth2{
		TokenURL: o.TokenURL, ClientID: o.ClientID, Scopes: o.Scopes, Params: url.Values{},
		ClientSecret: clientSecret, AuthStyle: authStyles[o.ClientAuth], RefreshToken: refreshToken, Transport: h.Transport,
	}
	for name, value := range o.Params {
		grant.Params.Set(name, value)
	}
	if err := errors.Join(err1, err2); err != nil || refreshToken == nil {
		return grant.Source(), err
	}
	shared := &sharedGrant{host: h, grant: grant, from: o.RefreshToken}
	return creds.Source{Fetch: shared.fetch, Renewable: true}, nil
}
