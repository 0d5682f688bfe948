package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"time"

	"sbxd/bench/load"
)

// keys has PEM text.
type keys struct {
	ca     string // a certificate
	signer string // the same with its key, for Squid
	site   string // the origin's certificate and key, which nginx and HAProxy show too
}

func newKeys() (keys, error) {
	caKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keys{}, err
	}
	siteKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return keys{}, err
	}
	from, until := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "sbxd bench"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	site := &x509.Certificate{Subject: pkix.Name{CommonName: load.Host}, NotBefore: from, NotAfter: until, DNSNames: []string{load.Host, load.Other}}
	caDER, err := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	if err != nil {
		return keys{}, err
	}
	siteDER, err := x509.CreateCertificate(rand.Reader, site, ca, siteKey.Public(), caKey)
	if err != nil {
		return keys{}, err
	}
	caKeyDER, err1 := x509.MarshalPKCS8PrivateKey(caKey)
	siteKeyDER, err2 := x509.MarshalPKCS8PrivateKey(siteKey)
	text := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return keys{
		ca:     text("CERTIFICATE", caDER),
		signer: text("CERTIFICATE", caDER) + text("PRIVATE KEY", caKeyDER),
		site:   text("CERTIFICATE", siteDER) + text("PRIVATE KEY", siteKeyDER),
	}, errors.Join(err1, err2)
}
