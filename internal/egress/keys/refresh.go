package keys

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/oauth2"

	"sbxd/creds"
	"sbxd/internal/policy"
)

// sharedGrant is a refresh token grant. Many servers take each refresh token once, and revoke the login if they see it
// again. So one of a user's sandboxes renews at a time, and the others use the access token that it got.
type sharedGrant struct {
	host  Host
	grant creds.OAuth2
	from  *policy.Secret // of the refresh token

	last string // the access token that this sandbox has, and asks to replace; a Key runs one fetch at a time
}

const storeItInstead = `put it in a stored secret, with: sbxd secret set NAME, and write "refreshToken": {"stored": "NAME"}`

func (g *sharedGrant) fetch(ctx context.Context) (creds.Token, error) {
	id, err := g.loginID(ctx)
	if err != nil {
		return creds.Token{}, err
	}
	l, err := lockLogin(ctx, g.host.Logins, id)
	if err != nil {
		return creds.Token{}, err
	}
	defer l.unlock()
	if !g.host.renewals.begin() {
		return creds.Token{}, errors.New("the sandbox is ending")
	}
	defer g.host.renewals.running.Done()
	held, err := g.read(ctx) // only now, since the lock's last holder may have replaced it
	if err != nil {
		return creds.Token{}, err
	}
	if l.Source != digest(held.Value) {
		l.Source, l.Successor, l.Grants = digest(held.Value), "", map[string]grantState{}
	}
	held.Value = cmp.Or(l.Successor, held.Value)
	if err := g.storeSuccessor(ctx, l); err != nil {
		return creds.Token{}, err
	}

	asked := digest(fmt.Sprintf("%q %q %q %q", g.grant.TokenURL, g.grant.ClientID, g.grant.Scopes, g.grant.Params.Encode()))
	state := l.Grants[asked]
	if state.Token == g.last || !time.Now().Before(state.RenewAt) {
		state, err = g.renew(ctx, l, held, state)
		l.Grants[asked] = state
		// Each of the two may be the only place where the new refresh token can be kept.
		if err := errors.Join(err, l.save(), g.storeSuccessor(ctx, l)); err != nil {
			return creds.Token{}, err
		}
	}
	g.last = state.Token
	return creds.Token{Value: state.Token, Expires: state.Expires}, nil
}

func (g *sharedGrant) storable() bool { return g.from.Stored != "" || g.from.File != "" }

// loginID is the same for all policies that take the refresh token from the same place.
func (g *sharedGrant) loginID(ctx context.Context) (string, error) {
	held, err := g.read(ctx)
	switch {
	case err != nil:
		return "", err
	case g.from.Stored != "":
		return "stored " + g.from.Stored, nil
	case g.from.File != "":
		path, err := g.realPath()
		return "file " + path, err
	}
	return "value " + held.Value, nil
}

func (g *sharedGrant) realPath() (path string, err error) {
	err = g.host.Caller.Do(func() (err error) {
		path, err = filepath.EvalSymlinks(g.host.Caller.Expand(g.from.File))
		return err
	})
	return path, err
}

// read returns the refresh token that the source holds.
func (g *sharedGrant) read(ctx context.Context) (creds.Token, error) {
	get := g.grant.RefreshToken.Get
	if g.storable() { // two writes in quick succession can leave the same stamp
		get = g.grant.RefreshToken.Renew
	}
	token, err := get(ctx)
	if err != nil {
		return creds.Token{}, fmt.Errorf("the refresh token: %w", err)
	}
	return token, nil
}

// renew spends the refresh token, and leaves any new one in l.
func (g *sharedGrant) renew(ctx context.Context, l *login, refresh creds.Token, state grantState) (grantState, error) {
	if state.Wait != nil && time.Now().Before(state.Wait.At) {
		return state, state.Wait
	}
	grant := g.grant
	grant.RefreshToken = creds.NewKey("", "", creds.Source{
		Fetch: func(context.Context) (creds.Token, error) { return refresh, nil },
	})
	grant.AuthStyle = cmp.Or(grant.AuthStyle, state.Style)
	grant.Detected = func(style oauth2.AuthStyle) { state.Style = style }
	grant.Rotated = func(successor string) error {
		if !g.storable() && l.Successor == "" {
			g.host.notice(fmt.Sprintf("%s replaced your refresh token, and the new one cannot be written to %s. "+
				"sbxd holds it until the machine restarts; for good, get a new one, %s",
				grant.TokenURL, g.place(), storeItInstead))
		}
		l.Successor = successor
		return nil
	}
	token, err := grant.Source().Fetch(ctx)
	state.Wait, _ = errors.AsType[*creds.RetryError](err)
	switch {
	case errors.Is(err, creds.ErrInvalidGrant) && !g.storable():
		return state, fmt.Errorf("%w. If the server replaces refresh tokens, %s cannot take the new one; %s",
			err, g.place(), storeItInstead)
	case err != nil:
		return state, err
	}
	now := time.Now()
	state.Token, state.Expires, state.RenewAt = token.Value, token.Expires, token.RenewAt(now)
	if token.Expires.IsZero() {
		state.RenewAt = now.Add(defaultRefresh)
	}
	return state, nil
}

func (g *sharedGrant) place() string {
	switch {
	case g.from.Stored != "":
		return "the stored secret " + g.from.Stored
	case g.from.File != "":
		return g.from.File
	case g.from.Env != "":
		return "the variable " + g.from.Env
	}
	return "its source"
}

// storeSuccessor moves a new refresh token from l to the source, if that is of a kind that can be written.
func (g *sharedGrant) storeSuccessor(ctx context.Context, l *login) error {
	if l.Successor == "" || !g.storable() {
		return nil
	}
	held, err := g.read(ctx)
	if err != nil || digest(held.Value) != l.Source { // the user has removed or replaced it meanwhile
		return err
	}
	if err := g.write(l.Successor); err != nil {
		return fmt.Errorf("the server replaced the refresh token, and the new one cannot be written to %s: %w. "+
			"sbxd holds it until the machine restarts; make its directory writable, and try again", g.place(), err)
	}
	l.Source, l.Successor = digest(l.Successor), ""
	return l.save()
}

func (g *sharedGrant) write(token string) error {
	if g.from.Stored != "" {
		return g.host.Store.Set(g.from.Stored, token, nil)
	}
	path, err := g.realPath()
	if err != nil {
		return err
	}
	return g.host.Caller.Do(func() error {
		return renameio.WriteFile(path, []byte(token+"\n"), 0o600, renameio.WithTempDir(filepath.Dir(path)))
	})
}
