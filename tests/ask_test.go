package tests

import (
	"bufio"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"sbxd/internal/lab"
)

func TestAskHoldsAConnectionUntilItIsAnswered(t *testing.T) {
	w := newWorld(t)
	w.DNS.Set("known.test", "60 A 203.0.113.7")
	cmd := w.shell("--name box --on-deny ask --allow known.test --allow https://api.test/v1/**", `
		banner() { python3 -c "import socket; print(socket.create_connection(('$1', 3306)).recv(99).decode(), end='')" 2>/dev/null || echo refused; }
		curl -sS https://tls.test/; curl -sS http://plain.test/; curl -sS -d x https://api.test/v2/a
		banner db.test; banner known.test; banner 203.0.113.9; curl -sS http://203.0.113.8/
		curl -sS https://no.test/ | sed -n 1p; banner nodb.test; curl -sS https://no.test/ | sed -n 1p`)
	var stdout strings.Builder
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	notices := bufio.NewScanner(stderr)
	for contacts, answer := range []string{
		"allow box tls.test", "allow box plain.test", "allow box 'POST https://api.test/v2/a'", "allow box db.test:3306",
		"allow box known.test:3306", "allow box 203.0.113.9:3306", "allow box 203.0.113.8:80", "deny box no.test", "deny box nodb.test:3306",
	} {
		for notices.Scan() && !strings.Contains(notices.Text(), "holding") {
		}
		_, rule, _ := strings.Cut(answer, " ")
		require.True(t, strings.HasSuffix(notices.Text(), "for up to 60 s. To let it go on: sbxd allow "+rule), notices.Text())
		w.host("sbxd allow box unrelated.test")
		require.Equal(t, min(contacts, 7), w.Origin.Contacts(), "nothing leaves while it waits")
		w.host("sbxd " + answer)
	}
	for notices.Scan() {
		require.NotContains(t, notices.Text(), "holding")
	}
	require.NoError(t, cmd.Wait())
	denied := "# sbxd blocked this request to no.test (denied by rule no.test).\n"
	require.Equal(t, "hello from tls.test\nhello from plain.test\nhello from api.test\n"+strings.Repeat(lab.Banner, 3)+
		"hello from 203.0.113.8\n"+denied+"refused\n"+denied, stdout.String())
	require.Equal(t, http.MethodPost, w.last("api.test").Method)
	require.Zero(t, w.DNS.Asked("no.test")+w.DNS.Asked("nodb.test"))
}
