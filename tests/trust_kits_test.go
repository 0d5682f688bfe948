//go:build kits

package tests

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestImportedCertificatesOutlastARestart(t *testing.T) {
	f := newWorld(t).withFeeds()
	need(t, "keytool", "certutil", "openssl", "chromium")
	// A certificate of 5 KB needs overflow pages in NSS's own file, and eight of them need several pages in sbxd's.
	f.ann.does(`sbxd run -d --name box --user root --allow 'GET https://web.test/page' sleep 600 >&2
		sbxd exec box sh -ec 'cd; rm -r .pki/nssdb/*; certutil -d sql:.pki/nssdb -N --empty-password
			for n in 1 2 3 4 5 6 7 8; do
				openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /dev/null -subj /CN=mine$n \
					-addext nsComment=$(printf %05000d 0) -out $n.pem
				[ $n = 8 ] || certutil -d sql:.pki/nssdb -A -n mine$n -t C,, -i $n.pem
			done
			keytool -importcert -cacerts -storepass changeit -noprompt -alias root-2030 -file 1.pem' >&2
		sbxd stop box >&2; sbxd start box >&2
		sbxd exec box sh -ec 'cd; certutil -d sql:.pki/nssdb -A -n mine8 -t C,, -i 8.pem'
		sbxd stop box >&2; sbxd start box >&2`)

	// The two CAs of sbxd's making are the lab's and that of the last start.
	require.Equal(t, "8\n1\n2\nCN=mine1\nhello from web.test\n", f.ann.does(`sbxd exec box sh -ec 'cd
		certutil -d sql:.pki/nssdb -L >nss; grep -c "^mine. *C,," nss; grep -c "^sbx[d] 0 *C,," nss
		certutil -d sql:.pki/nssdb -L -n mine3 -a | tr -d "\r" | sed -n /BEGIN/,/END/p | cmp - 3.pem
		certutil -d sql:.pki/nssdb -V -n mine3 -u L >&2
		keytool -list -v -cacerts -storepass changeit >java; grep -c "^Owner:.*O=sbx[d]" java; grep ^Owner java | grep -o CN=mine1
		chromium --headless --no-sandbox --dump-dom https://web.test/page 2>/dev/null | grep -o "hello from web.test"'
		sbxd rm -f box >&2`))
}

func TestJavaKeepsCertificatesThatTheHostOrASetupImported(t *testing.T) {
	f := newWorld(t).withFeeds()
	need(t, "keytool", "openssl")
	importAs := func(name string) string {
		return "openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=" + name +
			" | keytool -importcert -keystore /etc/ssl/certs/java/cacerts -storepass changeit -noprompt -alias " + name
	}
	f.host(importAs("from-host"))
	f.write("import.json", `{"setup": {"run": ["`+importAs("from-setup")+`"]}}`)
	// The two CAs of sbxd's making are the lab's and the sandbox's. The setup's is gone.
	require.Equal(t, "from-host\nfrom-setup\n2\n", f.fetches("--kit "+f.Dir+"/import.json --allow 'GET https://web.test/page'", `
		keytool -list -v -cacerts -storepass changeit >/tmp/java
		sed -n 's/^Alias name: from-/from-/p' /tmp/java | sort; grep -c '^Owner:.*O=sbx[d]' /tmp/java`))
}
