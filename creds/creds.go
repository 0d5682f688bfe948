// Package creds keeps real keys out of a sandbox, and adds them to its requests on their way out.
//
// A Source yields tokens; a Key caches and renews them (key.go). Exchange puts keys into one request, and masks
// them in the response. The CA lets a proxy open the TLS that the request came in.
package creds

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
)

// SecretMark stands for the key in an Injection's Value.
const SecretMark = "{secret}"

// Injection says how a key goes into a request. At most one of Header, BasicUser and Query names a place, which is
// overwritten; the key then goes nowhere else. With none of them, the key replaces its placeholder wherever that
// stands in the request's header or query, so the workload can also have it sent as content.
//
// Path names a place too, but the key goes there only if the placeholder stands there.
type Injection struct {
	Key             *Key
	Header, Value   string
	BasicUser       *string
	Query           string
	Path            string // the start of the path, with SecretMark in it
	SigV4           *SigV4 // in place of the above
	OnlyPlaceholder bool   // leave a request without the placeholder as it is
}

// Exchange is an http.RoundTripper for one request.
type Exchange struct {
	Next       http.RoundTripper
	Injections []Injection // of two that set the same thing, the later counts
	Masked     []*Key      // the keys that this server may know, injected now or not
	Cut        func()      // if set, is called when a response that must not be changed is cut because it holds a key

	Used []string // set by RoundTrip: the names of the keys that were sent

	tokens  map[*Key]Token
	secrets []string // the Basic credentials that were sent
}

// RoundTrip sends the request with its keys. After a 401 it renews them and, if the body can be sent again, tries once more.
func (x *Exchange) RoundTrip(request *http.Request) (*http.Response, error) {
	var body *replayBody
	if request.Body != nil && slices.ContainsFunc(x.Injections, func(i Injection) bool { return i.Key.renewable() }) {
		body = &replayBody{ReadCloser: request.Body}
		request = request.WithContext(request.Context())
		request.Body = body
	}
	response, err := x.send(request)
	if err != nil || response.StatusCode != http.StatusUnauthorized {
		return response, err
	}
	renewed := false
	for key, token := range x.tokens {
		another, err := key.rejected(request.Context(), token)
		if err != nil {
			response.Body.Close()
			return nil, fmt.Errorf("the server answered 401, and there is no new key for the credential %s: %w", key.Name, err)
		}
		renewed = renewed || another
	}
	if !renewed || request.Body != nil && !body.rewind(request) {
		return response, nil
	}
	response.Body.Close()
	return x.send(request)
}

func (x *Exchange) send(original *http.Request) (*http.Response, error) {
	var m *masks
	// The interim responses go to the client by way of an earlier hook, which this one precedes.
	request := original.Clone(httptrace.WithClientTrace(original.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error { m.header(http.Header(header)); return nil },
	}))
	x.Used, x.tokens = nil, map[*Key]Token{}
	for _, injection := range x.Injections {
		if err := x.inject(injection, original, request); err != nil {
			return nil, err
		}
	}
	signing, err := x.prepareSigning(request)
	defer signing.close()
	if err != nil {
		return nil, err
	}
	secrets := slices.Clone(x.secrets)
	for _, key := range x.Masked {
		secrets = append(secrets, key.known()...)
	}
	for key := range x.tokens {
		if !slices.Contains(x.Masked, key) {
			secrets = append(secrets, key.known()...)
		}
	}
	m = newMasks(secrets)
	m.cut = x.Cut
	asked := widenRange(request, m.margin())
	askForReadable(request.Header)
	if signature := signing.sign(request); signature != "" { // with it, the workload could repeat the request elsewhere
		m.add(signature)
	}
	response, err := x.Next.RoundTrip(request)
	if err != nil {
		if text := m.text(err.Error()); text != err.Error() { // it can quote the server
			err = errors.New(text)
		}
		return nil, err
	}
	response.Request = original
	dropAWSChecksums(response)
	x.restoreInRedirect(response.Header)
	if err := m.response(response, asked); err != nil {
		response.Body.Close()
		return nil, err
	}
	return response, nil
}

func (x *Exchange) inject(i Injection, original, request *http.Request) error {
	if i.SigV4 != nil || !x.applies(i, original) {
		return nil
	}
	token, err := i.Key.Get(request.Context())
	if err != nil {
		return fmt.Errorf("no key for the credential %s: %w", i.Key.Name, err)
	}
	if token.Permits != nil && !token.Permits(request.URL.Hostname()) {
		return nil
	}
	if _, again := x.tokens[i.Key]; !again {
		x.Used, x.tokens[i.Key] = append(x.Used, i.Key.Name), token
	}
	switch key := token.Value; {
	case i.Header != "":
		request.Header.Set(i.Header, strings.ReplaceAll(i.Value, SecretMark, key))
	case i.BasicUser != nil:
		request.Header.Set("Authorization", x.basic(*i.BasicUser+":"+key))
	case i.Query != "":
		request.URL.RawQuery = setParameter(request.URL.RawQuery, i.Query, key)
	case i.Path != "":
		setInPath(request.URL, i.Path, i.Key.Placeholder, key)
	default:
		x.replaceEverywhere(request, i.Key.Placeholder, key)
	}
	return nil
}

func (x *Exchange) applies(i Injection, request *http.Request) bool {
	if i.Path != "" {
		_, found := pathAfter(sentPath(request.URL), i.Path, i.Key.Placeholder)
		return found
	}
	return i.namesPlace() && !i.OnlyPlaceholder || x.carriesPlaceholder(request, i)
}

// basic returns the Authorization value for a "user:password" that holds a key, and has it masked.
func (x *Exchange) basic(pair string) string {
	encoded := base64.StdEncoding.EncodeToString([]byte(pair))
	x.secrets = append(x.secrets, strings.TrimRight(encoded, "="))
	return "Basic " + encoded
}

func (x *Exchange) replaceEverywhere(request *http.Request, placeholder, key string) {
	for _, values := range request.Header {
		for n, value := range values {
			if pair := basicPair(value); strings.Contains(pair, placeholder) {
				values[n] = x.basic(strings.ReplaceAll(pair, placeholder, key))
			} else {
				values[n] = strings.ReplaceAll(value, placeholder, key)
			}
		}
	}
	request.URL.RawQuery = strings.ReplaceAll(request.URL.RawQuery, placeholder, url.QueryEscape(key))
}

// place is a header or a query parameter.
type place struct{ header, parameter string }

func (i Injection) place() place {
	if i.BasicUser != nil {
		return place{header: "Authorization"}
	}
	return place{header: http.CanonicalHeaderKey(i.Header), parameter: i.Query}
}

func (i Injection) namesPlace() bool { return i.place() != place{} }

// carriesPlaceholder reports whether the request has the placeholder of i's key. If i names a place, those that the
// key's other injections name do not count, so a client with a choice of places gets the key in the one that it chose.
func (x *Exchange) carriesPlaceholder(request *http.Request, i Injection) bool {
	return slices.ContainsFunc(placesWith(request, i.Key.Placeholder), func(p place) bool {
		namedByAnother := slices.ContainsFunc(x.Injections, func(other Injection) bool {
			return other.Key == i.Key && other.place() == p
		})
		return !i.namesPlace() || p == i.place() || !namedByAnother
	})
}

func placesWith(request *http.Request, placeholder string) (places []place) {
	for name, values := range request.Header {
		for _, value := range values {
			if strings.Contains(value, placeholder) || strings.Contains(basicPair(value), placeholder) {
				places = append(places, place{header: name})
			}
		}
	}
	for pair := range strings.SplitSeq(request.URL.RawQuery, "&") {
		if strings.Contains(pair, placeholder) {
			places = append(places, place{parameter: parameterName(pair)})
		}
	}
	return places
}

// basicPair returns the "user:password" in a header's value, or "".
func basicPair(value string) string {
	scheme, encoded, _ := strings.Cut(value, " ")
	if !strings.EqualFold(scheme, "Basic") {
		return ""
	}
	pair, _ := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, " =")) // what does not decode holds no placeholder
	return string(pair)
}

// parameterName returns the name in a query's "name=value", or "" if it does not decode.
func parameterName(pair string) string {
	written, _, _ := strings.Cut(pair, "=")
	name, _ := url.QueryUnescape(written)
	return name
}

// setParameter leaves the other parameters as they were written.
func setParameter(query, name, value string) string {
	others := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		return pair == "" || parameterName(pair) == name
	})
	return strings.Join(append(others, url.QueryEscape(name)+"="+url.QueryEscape(value)), "&")
}
