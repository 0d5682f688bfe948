package policy

import (
	"slices"
	"strings"
)

// wellKnownServices are those whose clients find their servers through SRV records. The list is fixed, because a label
// that the workload could choose would carry its data to the name servers of an allowed name.
var wellKnownServices = strings.Fields(`
	_http._tcp _https._tcp _http-alt._tcp _socks._tcp _mongodb._tcp _postgresql._tcp _mysql._tcp _mysqlx._tcp _redis._tcp
	_couchbase._tcp _couchbases._tcp _amqp._tcp _amqps._tcp _mqtt._tcp _secure-mqtt._tcp _grpclb._tcp
	_etcd-client._tcp _etcd-client-ssl._tcp _ldap._tcp _ldaps._tcp _kerberos._tcp _kerberos._udp _kerberos-master._tcp
	_kerberos-master._udp _kpasswd._tcp _kpasswd._udp _pgpkey-http._tcp _pgpkey-https._tcp _hkp._tcp _hkps._tcp
	_openpgpkey._tcp _imap._tcp _imaps._tcp _pop3._tcp _pop3s._tcp _submission._tcp _submissions._tcp _caldav._tcp
	_caldavs._tcp _carddav._tcp _carddavs._tcp _xmpp-client._tcp _xmpps-client._tcp _matrix._tcp _matrix-fed._tcp
	_sip._tcp _sip._udp _sips._tcp _stun._udp _turn._udp _turns._tcp _minecraft._tcp`)

// ServiceHost returns the name whose rules decide an SRV question about name: db.test for _mongodb._tcp.db.test.
// It returns false if the service is not well known, or if only a rule for the whole name allows the question.
func (p *Policy) ServiceHost(name Name) (Name, bool) {
	host := name.parent().parent()
	if host == "" || !slices.Contains(wellKnownServices, strings.TrimSuffix(string(name), "."+string(host))) {
		return "", false
	}
	_, byHost := p.Openings(host)
	_, byName := p.Openings(name)
	return host, byHost.Allow || !byName.Allow
}
