package creds

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// GitHubApp gets installation access tokens, which last an hour.
type GitHubApp struct {
	APIURL                string // https://api.github.com, or https://HOST/api/v3 for GitHub Enterprise Server
	AppID, InstallationID int64
	PrivateKey            func() ([]byte, error) // in PEM
	Repositories          []string               // by name, without the owner; nil for all of the installation's
	Permissions           map[string]string      // nil for all of the installation's
	Transport             http.RoundTripper      // nil for the default
}

// Source returns the app as a source.
func (g GitHubApp) Source() Source { return Source{Fetch: g.fetch, Renewable: true} }

var githubRefusals = map[int]string{
	http.StatusUnauthorized:        "check appId, keyFile and this machine's clock",
	http.StatusForbidden:           "the installation may be suspended",
	http.StatusNotFound:            "check installationId and apiUrl",
	http.StatusUnprocessableEntity: "the installation lacks one of the repositories or permissions",
}

func (g GitHubApp) fetch(ctx context.Context) (Token, error) {
	jwt, err := g.signJWT(time.Now())
	if err != nil {
		return Token{}, err
	}
	body, err := json.Marshal(struct {
		Repositories []string          `json:"repositories,omitempty"`
		Permissions  map[string]string `json:"permissions,omitempty"`
	}{g.Repositories, g.Permissions})
	if err != nil {
		return Token{}, err
	}
	address := fmt.Sprintf("%s/app/installations/%d/access_tokens", strings.TrimRight(g.APIURL, "/"), g.InstallationID)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return Token{}, err
	}
	request.Header = http.Header{
		"Authorization": {"Bearer " + jwt}, "Accept": {"application/vnd.github+json"},
		"Content-Type": {"application/json"}, "User-Agent": {"sbxd"},
	}
	response, err := tokenClient(g.Transport).Do(request)
	if err != nil {
		return Token{}, err
	}
	defer response.Body.Close()
	if wait, limited := githubRateLimit(response); limited {
		return Token{}, retryLater(address, response.StatusCode, wait)
	}
	if response.StatusCode/100 != 2 {
		return Token{}, errors.New(strings.TrimSuffix(
			fmt.Sprintf("%s answered with status %d; %s", address, response.StatusCode, githubRefusals[response.StatusCode]), "; "))
	}
	var granted struct {
		Token     string    `json:"token"`
		ExpiresAt time.Time `json:"expires_at"`
	}
	const most = 16 << 20 // it describes every repository
	if json.NewDecoder(io.LimitReader(response.Body, most)).Decode(&granted) != nil || granted.Token == "" {
		return Token{}, fmt.Errorf("%s gave no token", address)
	}
	return Token{Value: granted.Token, Expires: granted.ExpiresAt}, nil
}

// githubRateLimit tells a rate limit from a refusal, which has the same status. Where GitHub names no time, it asks
// for a minute.
func githubRateLimit(r *http.Response) (wait time.Duration, limited bool) {
	if r.StatusCode != http.StatusForbidden && !overloaded(r) {
		return 0, false
	}
	if wait, told := waitAsked(r); told {
		return wait, true
	}
	message, _ := io.ReadAll(io.LimitReader(r.Body, 4<<10)) // without it, the status decides
	return time.Minute, r.StatusCode == http.StatusTooManyRequests || bytes.Contains(message, []byte("rate limit"))
}

// signJWT proves that we are the app. GitHub takes none that lasts over ten minutes, and advises dating it a minute back.
func (g GitHubApp) signJWT(now time.Time) (string, error) {
	key, err := g.privateKey()
	if err != nil {
		return "", err
	}
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"iat":%d,"exp":%d,"iss":"%d"}`, now.Add(-time.Minute).Unix(), now.Add(8*time.Minute).Unix(), g.AppID)
	signed := encode([]byte(`{"alg":"RS256","typ":"JWT"}`)) + "." + encode(claims)
	digest := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, digest[:])
	return signed + "." + encode(signature), err
}

func (g GitHubApp) privateKey() (*rsa.PrivateKey, error) {
	text, err := g.PrivateKey()
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil {
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // nil is no RSA key either
		if key, ok := parsed.(*rsa.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("keyFile holds no RSA private key in PEM; use the file from the app's settings page")
}
