package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"sbxd/creds"
	"sbxd/internal/api"
	"sbxd/internal/kube/cluster"
	"sbxd/internal/kube/egresspolicy"
	"sbxd/internal/policy"
)

// policies watches the policies that the node's pods use, and their Secrets, and nothing else.
type policies struct {
	cluster *cluster.Cluster
	service service

	mu          sync.Mutex
	settings    string               // empty until they are known
	settingsErr error                // why the settings allow nothing
	followed    map[string]*followed // by stored name

	storing sync.RWMutex // keeps a sweep from removing what is being stored
}

// storedName is the service's name for a policy. Those of its keys start with it.
func storedName(namespace, name string) string {
	return fmt.Sprintf("p%.16x", sha256.Sum256([]byte(namespace+"/"+name)))
}

// keyName is the service's name for a key. It changes with the Secret: keys are stored before their policy, and a guard
// must not send the new Secret where the old one went.
func keyName(stored string, source egresspolicy.Source) string {
	ref := source.SecretKeyRef
	return fmt.Sprintf("%s-%.16x", stored, sha256.Sum256([]byte(source.Name+"/"+ref.Name+"/"+ref.Key)))
}

// followed is one policy.
type followed struct {
	*policies
	namespace, name, stored string
	changed                 signal
	cancel                  func()

	// The mu of policies guards these.
	users map[signal]bool
	state policyState

	// These are its goroutine's.
	secrets map[string]watchedSecret
	applied *application
}

// policyState says whether a pod may start with a policy.
type policyState struct {
	err       error
	published []api.OpenPort
}

type watchedSecret struct {
	*cluster.Watched[cluster.Secret]
	cancel func()
}

// application is what the service is given.
type application struct {
	settings string
	policy   api.Policy
	keys     map[string]string // by stored name
}

func (p *policies) setSettings(text string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if text != p.settings || fmt.Sprint(err) != fmt.Sprint(p.settingsErr) {
		p.settings, p.settingsErr = text, err
		for _, f := range p.followed {
			f.changed.raise()
		}
	}
}

// use follows a policy until release, and raises user at each change of its state.
func (p *policies) use(ctx context.Context, namespace, name string, user signal) *followed {
	p.mu.Lock()
	defer p.mu.Unlock()
	stored := storedName(namespace, name)
	f := p.followed[stored]
	if f == nil {
		f = &followed{policies: p, namespace: namespace, name: name, stored: stored, changed: newSignal(), users: map[signal]bool{}, secrets: map[string]watchedSecret{}}
		f.state.err = f.explain(cluster.ErrUnknown)
		ctx, f.cancel = context.WithCancel(ctx)
		p.followed[stored] = f
		go f.follow(ctx)
	}
	f.users[user] = true
	return f
}

func (f *followed) explain(err error) error {
	return fmt.Errorf("the EgressPolicy %s/%s: %w", f.namespace, f.name, err)
}

func (f *followed) release(user signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.users, user); len(f.users) == 0 {
		f.cancel()
		delete(f.followed, f.stored)
	}
}

func (f *followed) current() policyState {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state
}

func (f *followed) follow(ctx context.Context) {
	watched := f.cluster.Policy(ctx, f.namespace, f.name, f.changed.raise)
	for pause := time.Hour; ; {
		if f.changed.await(ctx, pause); ctx.Err() != nil {
			return
		}
		wanted, state := f.plan(ctx, watched)
		if pause = time.Hour; wanted != nil {
			if err := f.apply(ctx, wanted); err != nil {
				state.err, pause = cmp.Or(state.err, err), 2*time.Second
			}
		}
		f.mu.Lock()
		if state.err != nil {
			state.err = f.explain(state.err)
		}
		state.err = cmp.Or(f.settingsErr, state.err)
		f.state = state
		for user := range f.users {
			user.raise()
		}
		f.mu.Unlock()
	}
}

// plan returns nothing to apply while something is not known. A policy that is missing or invalid allows nothing.
func (f *followed) plan(ctx context.Context, watched *cluster.Watched[egresspolicy.Object]) (*application, policyState) {
	f.mu.Lock()
	wanted := &application{settings: f.settings, keys: map[string]string{}}
	f.mu.Unlock()
	object, err := watched.Get()
	if wanted.settings == "" || errors.Is(err, cluster.ErrUnknown) || errors.Is(err, cluster.ErrDenied) {
		return nil, policyState{err: cmp.Or(err, cluster.ErrUnknown)}
	}
	var compiled egresspolicy.Compiled
	if err == nil {
		compiled, err = egresspolicy.Compile(object.Spec)
	}
	if err != nil {
		f.watchSecrets(ctx, nil)
		return wanted, policyState{err: err}
	}
	f.watchSecrets(ctx, compiled.Sources)
	wanted.policy = compiled.Policy
	wanted.policy.Secrets = map[string]*policy.Secret{}
	state := policyState{published: compiled.Published}
	for _, source := range compiled.Sources {
		key, err := f.keyOf(source)
		if state.err = cmp.Or(state.err, err); errors.Is(err, cluster.ErrUnknown) {
			return nil, state
		} else if err != nil { // running pods keep the rules
			delete(wanted.policy.Credentials, source.Name)
			continue
		}
		name := keyName(f.stored, source)
		wanted.keys[name], wanted.policy.Secrets[source.Name] = key, &policy.Secret{Stored: name}
	}
	return wanted, state
}

func (f *followed) watchSecrets(ctx context.Context, sources []egresspolicy.Source) {
	for name, w := range f.secrets {
		if !slices.ContainsFunc(sources, func(s egresspolicy.Source) bool { return s.SecretKeyRef.Name == name }) {
			w.cancel()
			delete(f.secrets, name)
		}
	}
	for _, source := range sources {
		if name := source.SecretKeyRef.Name; f.secrets[name].Watched == nil {
			ctx, cancel := context.WithCancel(ctx)
			f.secrets[name] = watchedSecret{f.cluster.Secret(ctx, f.namespace, name, f.changed.raise), cancel}
		}
	}
}

func (f *followed) keyOf(source egresspolicy.Source) (string, error) {
	ref := source.SecretKeyRef
	secret, err := f.secrets[ref.Name].Get()
	value, found := secret.Data[ref.Key]
	var key string
	switch {
	case errors.Is(err, cluster.ErrDenied):
		err = fmt.Errorf("%w; add %s to the chart's secretNamespaces", err, f.namespace)
	case err == nil && !found:
		err = fmt.Errorf("it has no key %s", ref.Key)
	case err == nil:
		key, err = creds.Clean(string(value))
	}
	if err != nil {
		return "", fmt.Errorf("the Secret %s: %w", ref.Name, err)
	}
	return key, nil
}

// apply returns once the pods follow. A guard reads a key anew when it changes.
func (f *followed) apply(ctx context.Context, wanted *application) error {
	if reflect.DeepEqual(wanted, f.applied) {
		return nil
	}
	f.storing.RLock()
	defer f.storing.RUnlock()
	f.applied = nil
	var err error
	for _, name := range slices.Sorted(maps.Keys(wanted.keys)) {
		err = errors.Join(err, f.service.do(ctx, api.Request{Secret: &api.Secret{Action: api.Set, Name: name, Value: wanted.keys[name]}}))
	}
	err = errors.Join(err, f.service.do(ctx, api.Request{Policies: &api.Policies{Action: api.Set, Name: f.stored, Policy: &wanted.policy}}),
		f.removeKeys(ctx, func(name string) bool { return strings.HasPrefix(name, f.stored) && wanted.keys[name] == "" }))
	if err == nil {
		f.applied = wanted
	}
	return err
}

func (p *policies) removeKeys(ctx context.Context, unused func(name string) bool) error {
	list, err := p.service.ask(ctx, api.Request{Secret: &api.Secret{Action: api.List}})
	for _, secret := range list.Secrets {
		if unused(secret.Name) {
			err = errors.Join(err, p.service.do(ctx, api.Request{Secret: &api.Secret{Action: api.Remove, Name: secret.Name}}))
		}
	}
	return err
}

// sweep removes the policies and keys that no pod on the node uses.
func (p *policies) sweep(ctx context.Context) error {
	p.storing.Lock()
	defer p.storing.Unlock()
	list, err := p.service.ask(ctx, api.Request{Policies: &api.Policies{Action: api.List}})
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	for _, stored := range list.Policies {
		p.mu.Lock()
		kept[stored.Name] = p.followed[stored.Name] != nil || len(stored.Containers) > 0
		p.mu.Unlock()
		if !kept[stored.Name] {
			err = errors.Join(err, p.service.do(ctx, api.Request{Policies: &api.Policies{Action: api.Remove, Name: stored.Name}}))
		}
	}
	return errors.Join(err, p.removeKeys(ctx, func(name string) bool { owner, _, _ := strings.Cut(name, "-"); return !kept[owner] }))
}
