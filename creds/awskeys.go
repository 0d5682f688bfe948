package creds

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// AWSKeys are what a request to AWS is signed with. Print them nowhere.
type AWSKeys struct {
	ID           string `json:"AccessKeyId"`
	Secret       string `json:"SecretAccessKey"`
	SessionToken string `json:"SessionToken,omitempty"`
}

// awsKeysStart is how the result of AWSKeys.Value begins.
const awsKeysStart = `{"AccessKeyId":`

// ParseAWSKeys reads "ID:SECRET", "ID:SECRET:SESSION_TOKEN", or the JSON that a credential_process prints.
func ParseAWSKeys(text string) (AWSKeys, error) {
	var k AWSKeys
	if json.Unmarshal([]byte(text), &k) != nil {
		var rest string
		k.ID, rest, _ = strings.Cut(strings.TrimSpace(text), ":")
		k.Secret, k.SessionToken, _ = strings.Cut(rest, ":")
	}
	unfit := func(r rune) bool { return r <= ' ' || r > '~' }
	if k.ID == "" || k.Secret == "" || strings.ContainsAny(k.ID, `/,"`) || strings.ContainsFunc(k.ID+k.SessionToken, unfit) {
		return AWSKeys{}, errors.New("these are not AWS keys; write them as ACCESS_KEY_ID:SECRET_ACCESS_KEY, " +
			"followed by :SESSION_TOKEN if there is one")
	}
	return k, nil
}

// Value returns the keys as the value of a Token. A Key masks each part of such a value.
func (k AWSKeys) Value() string {
	text, _ := json.Marshal(k) // it holds only strings
	return string(text)
}

// Parts returns the texts to keep secret in a Token's value: each of a set of AWS keys, or else the value itself.
func Parts(value string) []string {
	k, ok := awsKeysIn(value)
	if !ok {
		return []string{value}
	}
	parts := []string{k.Secret}
	const shortestID = 16 // as at AWS; other servers have ids such as "admin", which are in ordinary data too
	if len(k.ID) >= shortestID {
		parts = append(parts, k.ID)
	}
	if k.SessionToken != "" {
		parts = append(parts, k.SessionToken)
	}
	return parts
}

func awsKeysIn(value string) (AWSKeys, bool) {
	if !strings.HasPrefix(value, awsKeysStart) {
		return AWSKeys{}, false
	}
	k, err := ParseAWSKeys(value)
	return k, err == nil
}

// tokenForms returns what is masked for a Token's value. Each form slows down every download, so the secret key, which
// is never sent, is masked only as it is.
func tokenForms(value string) []string {
	k, ok := awsKeysIn(value)
	if !ok {
		return forms(value)
	}
	all := Parts(value)
	if k.SessionToken != "" {
		// S3's SignatureDoesNotMatch repeats the canonical request in hexadecimal. A query has the token escaped.
		all = append(all, forms(k.SessionToken)...)
		all = append(all, fmt.Sprintf("% x", k.SessionToken), fmt.Sprintf("% x", awsEscape(k.SessionToken)))
	}
	return all
}
