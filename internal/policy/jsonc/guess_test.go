package jsonc

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestGuessOnlyWhenNear(t *testing.T) {
	known := strings.Fields("allow allowFrom deny env setup secrets credentials kits files run command version volumes")
	for word, want := range map[string]string{
		"alow": "allow", "Allow": "allow", "allow_from": "allowFrom", "dney": "deny", "evn": "env", "kit": "kits",
		"environment": "env", "allowedDomains": "allow", "credentails": "credentials", "comand": "command",
		"network": "", "dns": "", "hosts": "", "rules": "", "name": "", "ports": "", "": "", "x": "", "permissions": "",
	} {
		got, found := Guess(word, known)
		assert.Equal(t, want, got, word)
		assert.Equal(t, want != "", found, word)
	}
}
