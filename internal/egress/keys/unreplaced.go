package keys

import (
	"fmt"
	"net/http"
	"strings"
	"sync"

	"sbxd/creds"
	"sbxd/internal/policy"
)

// A server that gets a placeholder says only that the key is wrong. So the user is told why it was not replaced.

type watchedKey struct {
	*creds.Key
	awsSecret bool // clients sign with its placeholder, which then shows nowhere in the request
}

// placeholderWatch sees a request last, when it has all the keys that it gets.
type placeholderWatch struct {
	in        *Injector
	next      http.RoundTripper
	original  *http.Request
	as        policy.Request
	byAddress bool
}

// RoundTripByAddress sends a request that only an address rule allows, and so gets no key.
func (in *Injector) RoundTripByAddress(
	next http.RoundTripper, request *http.Request, as policy.Request,
) (*http.Response, error) {
	return placeholderWatch{in: in, next: next, original: request, as: as, byAddress: true}.RoundTrip(request)
}

// RoundTrip implements http.RoundTripper.
func (w placeholderWatch) RoundTrip(sent *http.Request) (*http.Response, error) {
	for _, key := range w.in.watched {
		if w.signedWith(key, sent) {
			w.in.tell(topic{"signed", w.as.Name}, fmt.Sprintf(`a request to %s is signed with the placeholder of %s, `+
				`so AWS will refuse it. To have it signed again, give that host an injection with "sigv4": {}`, w.as.Name, key.Name))
		} else if place := key.FindPlaceholder(sent); place != "" {
			w.in.tell(topic{key.Placeholder, w.as.Name}, fmt.Sprintf("the placeholder of %s went to %s unreplaced, in %.80s: %s",
				key.Name, w.as.Name, place, w.whyUnreplaced(key.Key, sent)))
		}
	}
	return w.next.RoundTrip(sent)
}

// signedWith reports whether the request leaves with an AWS signature that was made from the key's placeholder.
// To replace the key's id in it does not help.
func (w placeholderWatch) signedWith(key watchedKey, sent *http.Request) bool {
	signed := awsSignature(w.original)
	switch {
	case signed == "" || signed != awsSignature(sent):
		return false
	case key.awsSecret && w.original.Header.Get("Authorization") != "": // a signed URL may be someone else's
		return true
	}
	return key.FindPlaceholder(w.original) != ""
}

func awsSignature(r *http.Request) string {
	if authorization := r.Header.Get("Authorization"); strings.HasPrefix(authorization, "AWS4-") {
		_, signature, _ := strings.Cut(authorization, "Signature=")
		return signature
	}
	_, signature, _ := strings.Cut(r.URL.RawQuery, "X-Amz-Signature=")
	signature, _, _ = strings.Cut(signature, "&")
	return signature
}

func (w placeholderWatch) whyUnreplaced(key *creds.Key, sent *http.Request) string {
	var forHost, forRequest bool
	for _, t := range w.in.targets {
		if t.injection.Key == key {
			forHost, forRequest = forHost || t.rule.Covers(w.as.Name), forRequest || t.rule.Injects(w.as)
		}
	}
	permits := key.State().Token.Permits
	switch {
	case w.byAddress:
		return "a connection that an address rule allows gets no key"
	case !forHost:
		return `the key is not for that host. If it should be, add the host to --secret or to the credential's "inject"`
	case permits != nil && !permits(string(w.as.Name)):
		return "the key was stored with --host for other hosts; `sbxd secret ls` shows which"
	case !forRequest && w.as.Service.Scheme == policy.HTTP:
		return `a key goes in the clear only where its "on" says http://`
	case !forRequest:
		return `no "on" of the credential matches the request's port, method and path`
	case strings.Contains(sent.URL.RequestURI(), key.Placeholder) && !strings.Contains(sent.URL.RawQuery, key.Placeholder):
		return `no injection's "path" matches the start of the request's, as "/bot{secret}/" would match /botKEY/getMe`
	}
	return "the key goes only in the places that the credential's injections name"
}

func (in *Injector) tellCut(host policy.Name) {
	in.tell(topic{"cut", host}, fmt.Sprintf("a response from %s was cut, because it holds a key and is compressed "+
		"in a form that must not be changed", host))
}

// topic is what a notice is about.
type topic struct {
	what string
	host policy.Name
}

// toldOnce is the topics that have had their notice.
type toldOnce struct {
	mu     sync.Mutex
	topics map[topic]bool
}

// maxTopics bounds the notices that a workload can cause.
const maxTopics = 32

func (t *toldOnce) first(about topic) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.topics[about] || len(t.topics) == maxTopics {
		return false
	}
	if t.topics == nil {
		t.topics = map[topic]bool{}
	}
	t.topics[about] = true
	return true
}

func (in *Injector) tell(about topic, line string) {
	if in.Notice != nil && in.told.first(about) {
		in.Notice(line)
	}
}
