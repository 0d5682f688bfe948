package creds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// tokenClient follows no redirect, which would carry a client's secret to another host.
func tokenClient(transport http.RoundTripper) *http.Client {
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// OAuth2 gets access tokens by RFC 6749's client credentials grant or, if RefreshToken is set, with a refresh token.
type OAuth2 struct {
	TokenURL, ClientID string
	Scopes             []string
	Params             url.Values
	ClientSecret       *Key // nil for a public client
	RefreshToken       *Key
	// AuthStyle says where ClientSecret goes. By default the server is asked, and Detected, if set, gets the answer.
	AuthStyle oauth2.AuthStyle
	Detected  func(oauth2.AuthStyle)
	// Rotated, if set, stores a new refresh token where RefreshToken comes from. The old one may be spent.
	Rotated   func(string) error
	Transport http.RoundTripper // nil for the default
}

// Source returns the grant as a source.
func (o OAuth2) Source() Source {
	var spent, successor string // in case RefreshToken still gives the spent one
	style := o.AuthStyle
	return Source{Renewable: true, Fetch: func(ctx context.Context) (Token, error) {
		config := clientcredentials.Config{TokenURL: o.TokenURL, ClientID: o.ClientID, Scopes: o.Scopes, EndpointParams: url.Values{}}
		for name, values := range o.Params {
			config.EndpointParams[name] = values
		}
		config.AuthStyle = style
		if o.ClientSecret == nil {
			config.AuthStyle = oauth2.AuthStyleInParams
		} else if secret, err := o.secret(ctx, o.ClientSecret); err != nil {
			return Token{}, fmt.Errorf("the client secret: %w", err)
		} else {
			config.ClientSecret = secret.Value
		}
		var stored Token
		if o.RefreshToken != nil {
			var err error
			if stored, err = o.secret(ctx, o.RefreshToken); err != nil {
				return Token{}, fmt.Errorf("the refresh token: %w", err)
			}
			if stored.Value != spent {
				successor = stored.Value
			}
			config.EndpointParams.Set("grant_type", "refresh_token")
			config.EndpointParams.Set("refresh_token", successor)
		}
		token, err := o.request(ctx, &config)
		if err != nil {
			return Token{}, explainOAuth2(o.TokenURL, err)
		}
		style = config.AuthStyle
		if o.Detected != nil && o.ClientSecret != nil {
			o.Detected(style)
		}
		if o.RefreshToken != nil && token.RefreshToken != "" && token.RefreshToken != successor {
			spent, successor = stored.Value, token.RefreshToken
			if o.Rotated != nil {
				if err := o.Rotated(successor); err != nil {
					return Token{}, fmt.Errorf("store the new refresh token: %w", err)
				}
			}
		}
		return Token{Value: token.AccessToken, Expires: token.Expiry}, nil
	}}
}

// request asks for a token, and leaves the style that it used in config. Left to choose, package oauth2 would repeat
// every request that fails in its other style, and a server that sees a refresh token twice may revoke the login.
func (o OAuth2) request(ctx context.Context, config *clientcredentials.Config) (*oauth2.Token, error) {
	ctx = context.WithValue(ctx, oauth2.HTTPClient, tokenClient(o.Transport))
	if config.AuthStyle != oauth2.AuthStyleAutoDetect {
		return config.Token(ctx)
	}
	config.AuthStyle = oauth2.AuthStyleInHeader
	trial := *config
	if o.RefreshToken != nil { // the server's answer to a made-up one shows whether it knew the client
		trial.EndpointParams = maps.Clone(config.EndpointParams)
		trial.EndpointParams.Set("refresh_token", madeUpToken)
	}
	token, err := trial.Token(ctx)
	refusal, refused := errors.AsType[*oauth2.RetrieveError](err)
	switch {
	case err == nil && o.RefreshToken == nil:
		return token, nil
	case err != nil && (!refused || overloaded(refusal.Response)):
		return nil, err
	case refused && (o.RefreshToken == nil || unknownClient(refusal)):
		config.AuthStyle = oauth2.AuthStyleInParams
	}
	return config.Token(ctx)
}

const madeUpToken = "sbxd-checks-client-authentication"

func overloaded(r *http.Response) bool {
	return r.StatusCode == http.StatusTooManyRequests || r.StatusCode == http.StatusServiceUnavailable
}

// unknownClient reports whether the server says that it could not tell who the client is. It has then not looked at the
// grant. Servers that read only the body often say so in words of their own, which name the parameter that they miss.
func unknownClient(refusal *oauth2.RetrieveError) bool {
	if refusal.ErrorCode == invalidGrant || refusal.Response.StatusCode >= http.StatusInternalServerError {
		return false
	}
	text := strings.NewReplacer("_", "", " ", "").Replace(strings.ToLower(string(refusal.Body)))
	names := func(word string) bool { return strings.Contains(text, word) }
	return slices.ContainsFunc([]string{"invalidclient", "clientid", "clientsecret"}, names)
}

// secret returns a key's token, if that may go to the token server.
func (o OAuth2) secret(ctx context.Context, key *Key) (Token, error) {
	token, err := key.Get(ctx)
	if err != nil || token.Permits == nil {
		return token, err
	}
	server, err := url.Parse(o.TokenURL)
	if err != nil {
		return Token{}, err
	}
	if !token.Permits(server.Hostname()) {
		return Token{}, fmt.Errorf("it was stored with --host for other hosts than %s; `sbxd secret ls` shows which",
			server.Hostname())
	}
	return token, nil
}

const invalidGrant = "invalid_grant"

// ErrInvalidGrant is a token server's refusal of a refresh token, or of another grant.
var ErrInvalidGrant = errors.New(invalidGrant)

var standardError = regexp.MustCompile(`^(invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type)$`)

// explainOAuth2 repeats nothing of the server's own wording, which may quote what we sent.
func explainOAuth2(tokenURL string, err error) error {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		if wait, told := waitAsked(refusal.Response); told && overloaded(refusal.Response) {
			return retryLater(tokenURL, refusal.Response.StatusCode, wait)
		}
		if refusal.ErrorCode == invalidGrant {
			return fmt.Errorf("%s refused the grant: %w; if it has expired, or was used elsewhere, log in again for a new one",
				tokenURL, ErrInvalidGrant)
		}
		if unknownClient(refusal) {
			return fmt.Errorf(`%s refused the grant: %s; check "clientId" and "clientSecret", `+
				`or set "clientAuth" to "header" or "body"`, tokenURL, cmp.Or(standardError.FindString(refusal.ErrorCode), "unknown client"))
		}
		if standardError.MatchString(refusal.ErrorCode) {
			return fmt.Errorf("%s refused the grant: %s", tokenURL, refusal.ErrorCode)
		}
		return fmt.Errorf("%s answered with status %d", tokenURL, refusal.Response.StatusCode)
	}
	if unreachable, ok := errors.AsType[*url.Error](err); ok {
		return unreachable
	}
	return fmt.Errorf("%s gave no access token", tokenURL)
}
