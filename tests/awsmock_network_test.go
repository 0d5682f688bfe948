//go:build network

package tests

import (
	"bytes"
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"sbxd/internal/lab"
)

// awsKeys is one set of made-up keys. Every part of it matches anyAWSKey.
type awsKeys struct {
	Version         int
	AccessKeyID     string `json:"AccessKeyId"`
	SecretAccessKey string
	SessionToken    string
	Expiration      time.Time
}

// anyAWSKey does not match itself, so a script inside can search for it.
const anyAWSKey = `REAL[K]EY`

// mockAWS is S3, STS, SSO and a few more services in eu-west-1. It verifies signatures with no code of sbxd's.
type mockAWS struct {
	mu       sync.Mutex
	lifetime time.Duration // of the keys that it issues next
	keys     map[string]awsKeys
	issued   []string // to whom
	calls    []string // that had a valid signature: the key's owner, the service and the method
	objects  map[string][]byte
	chunked  int // the uploads that came in chunks
}

func (w world) serveAWS() *mockAWS {
	m := &mockAWS{lifetime: time.Hour, keys: map[string]awsKeys{}, objects: map[string][]byte{}}
	serve := func(name string, handler http.HandlerFunc) {
		w.DNS.Set(name+".eu-west-1.amazonaws.com", "60 A "+lab.Shared4.String())
		w.Origin.Handle(name+".eu-west-1.amazonaws.com/", handler)
	}
	for _, name := range []string{"bucket.s3", "sts", "lambda", "dynamodb", "ec2"} {
		serve(name, m.serve)
	}
	serve("portal.sso", func(rw http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Amz-Sso_bearer_token") != "REALKEY-sso-login" {
			http.Error(rw, "{}", http.StatusUnauthorized)
			return
		}
		k := m.issue("sso")
		fmt.Fprintf(rw, `{"roleCredentials": {"accessKeyId": %q, "secretAccessKey": %q, "sessionToken": %q, "expiration": %d}}`,
			k.AccessKeyID, k.SecretAccessKey, k.SessionToken, k.Expiration.UnixMilli())
	})
	w.Origin.HandleFunc("issuer.test/keys/{owner}", func(rw http.ResponseWriter, r *http.Request) {
		json.NewEncoder(rw).Encode(m.issue(r.PathValue("owner")))
	})
	w.Origin.HandleFunc("issuer.test/expire", func(http.ResponseWriter, *http.Request) { m.awaitExpiry() })
	return m
}

func (m *mockAWS) issue(owner string) awsKeys {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.issued = append(m.issued, owner)
	n := len(m.issued)
	k := awsKeys{
		Version: 1, AccessKeyID: fmt.Sprintf("ASIAREALKEY%06d_%s", n, owner), SecretAccessKey: fmt.Sprint("REALKEY/secret+", n),
		SessionToken: fmt.Sprint("REALKEY/session+", n, "=="), Expiration: time.Now().Add(m.lifetime).UTC(),
	}
	m.keys[k.AccessKeyID] = k
	return k
}

// awaitExpiry returns when the keys so far have expired, and are no longer accepted. Later ones last an hour.
func (m *mockAWS) awaitExpiry() {
	m.mu.Lock()
	wait := m.lifetime
	m.lifetime = time.Hour
	clear(m.keys)
	m.mu.Unlock()
	time.Sleep(wait)
}

// takeCalls returns the distinct calls since it was last asked.
func (m *mockAWS) takeCalls() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	calls := slices.Compact(slices.Sorted(slices.Values(m.calls)))
	m.calls = nil
	return calls
}

var awsAuthorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\S+), SignedHeaders=(\S+), Signature=(\w+)$`)

func uriEncode(text string) string {
	var encoded strings.Builder
	for _, b := range []byte(text) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("-_.~/", b) >= 0 {
			encoded.WriteByte(b)
		} else {
			fmt.Fprintf(&encoded, "%%%02X", b)
		}
	}
	return encoded.String()
}

// verify returns the owner of the keys that signed r, and the service.
func (m *mockAWS) verify(r *http.Request, body []byte) (owner, service string, err error) {
	query := r.URL.Query()
	field := func(name string) string { return cmp.Or(r.Header.Get(name), query.Get(name)) }
	said := awsAuthorization.FindStringSubmatch(r.Header.Get("Authorization"))
	digest := fmt.Sprintf("%x", sha256.Sum256(body))
	if said == nil {
		said = []string{"", query.Get("X-Amz-Credential"), query.Get("X-Amz-SignedHeaders"), query.Get("X-Amz-Signature")}
		digest = "UNSIGNED-PAYLOAD"
		query.Del("X-Amz-Signature")
	}
	id, scope, _ := strings.Cut(said[1], "/")
	labels, names := strings.Split(r.Host, "."), strings.Split(said[2], ";")
	service = labels[len(labels)-4]
	date, _ := time.Parse("20060102T150405Z", field("X-Amz-Date"))
	k, known := m.keys[id]
	switch declared := r.Header.Get("X-Amz-Content-Sha256"); {
	case !known || field("X-Amz-Security-Token") != k.SessionToken:
		return "", "", errors.New("the key or its session token is not valid")
	case time.Since(date).Abs() > 15*time.Minute || scope != date.Format("20060102")+"/eu-west-1/"+service+"/aws4_request":
		return "", "", errors.New("the date or the scope is wrong")
	case strings.Contains(declared, "UNSIGNED-PAYLOAD"):
		digest = declared
	}
	for name := range r.Header {
		if name = strings.ToLower(name); strings.HasPrefix(name, "x-amz-") && !slices.Contains(names, name) {
			return "", "", errors.New(name + " is not signed")
		}
	}

	path := uriEncode(r.URL.EscapedPath())
	if service == "s3" {
		path = uriEncode(r.URL.Path)
	}
	canonical := r.Method + "\n" + path + "\n" + strings.ReplaceAll(query.Encode(), "+", "%20") + "\n"
	header := r.Header.Clone()
	header.Set("Host", r.Host)
	for _, name := range names {
		canonical += name + ":" + strings.Join(strings.Fields(header.Get(name)), " ") + "\n"
	}
	canonical += "\n" + said[2] + "\n" + digest
	sum := func(key []byte, text string) []byte {
		mac := hmac.New(sha256.New, key)
		io.WriteString(mac, text)
		return mac.Sum(nil)
	}
	key := sum(sum(sum(sum([]byte("AWS4"+k.SecretAccessKey), scope[:8]), "eu-west-1"), service), "aws4_request")
	toSign := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", field("X-Amz-Date"), scope, sha256.Sum256([]byte(canonical)))
	if fmt.Sprintf("%x", sum(key, toSign)) != said[3] {
		return "", "", errors.New("the signature does not match " + canonical)
	}
	_, owner, _ = strings.Cut(id, "_")
	return owner, service, nil
}

func (m *mockAWS) serve(rw http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a part would not match its digest
	m.mu.Lock()
	owner, service, err := m.verify(r, body)
	if err == nil {
		m.calls = append(m.calls, owner+" "+service+" "+r.Method)
	}
	m.mu.Unlock()
	switch form, _ := url.ParseQuery(string(body[:min(len(body), 1024)])); {
	case err != nil:
		rw.WriteHeader(http.StatusForbidden)
		fmt.Fprintf(rw, "<Error><Code>SignatureDoesNotMatch</Code><Message>%s</Message></Error>", html.EscapeString(err.Error()))
	case r.URL.Path == "/echo":
		fmt.Fprintln(rw, r.URL, r.Header)
	case service == "s3":
		m.serveS3(rw, r, body)
	case form.Get("Action") == "AssumeRole":
		k := m.issue("role")
		fmt.Fprintf(rw, "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId>"+
			"<SecretAccessKey>%s</SecretAccessKey><SessionToken>%s</SessionToken><Expiration>%s</Expiration>"+
			"</Credentials></AssumeRoleResult></AssumeRoleResponse>",
			k.AccessKeyID, k.SecretAccessKey, k.SessionToken, k.Expiration.Format(time.RFC3339))
	case service == "sts":
		fmt.Fprintf(rw, "<GetCallerIdentityResponse><GetCallerIdentityResult><UserId>%s</UserId>"+
			"</GetCallerIdentityResult></GetCallerIdentityResponse>", owner)
	default:
		fmt.Fprint(rw, "{}")
	}
}

func (m *mockAWS) serveS3(rw http.ResponseWriter, r *http.Request, body []byte) {
	m.mu.Lock()
	objects := maps.Clone(m.objects)
	m.mu.Unlock()
	store := func(name string, data []byte) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.objects[name] = data
	}
	rw.Header().Set("ETag", `"tag"`)
	switch name, query := r.URL.Path, r.URL.Query(); {
	case r.Header.Get("Content-Encoding") == "aws-chunked":
		data, _ := io.ReadAll(httputil.NewChunkedReader(bytes.NewReader(body))) // the test compares what is stored
		store(name+query.Get("partNumber"), data)
		m.mu.Lock()
		defer m.mu.Unlock()
		m.chunked++
	case r.Method == http.MethodPut:
		store(name+query.Get("partNumber"), body)
	case query.Has("uploads"):
		fmt.Fprint(rw, "<InitiateMultipartUploadResult><UploadId>a/b+c</UploadId></InitiateMultipartUploadResult>")
	case r.Method == http.MethodPost:
		var whole []byte
		for n := range bytes.Count(body, []byte("<Part>")) {
			whole = append(whole, objects[name+strconv.Itoa(n+1)]...)
		}
		store(name, whole)
		fmt.Fprint(rw, "<CompleteMultipartUploadResult><ETag>tag</ETag></CompleteMultipartUploadResult>")
	default:
		http.ServeContent(rw, r, "", time.Now(), bytes.NewReader(objects[name]))
	}
}
