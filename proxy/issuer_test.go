package proxy

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/trust"
	"github.com/mqttwarden/mqttwarden/internal/wire/proxyheader"
	"github.com/mqttwarden/mqttwarden/rules"
)

func newIssuer(t *testing.T, ca *testbed.CA) *Issuer {
	issuer, err := NewIssuer(ca.TLS)
	require.NoError(t, err)
	return issuer
}

func issueAt(t *testing.T, issuer *Issuer, now time.Time, chain ...*x509.Certificate) *x509.Certificate {
	t.Helper()
	pair, err := issuer.certificateFor([][]*x509.Certificate{chain}, now)
	require.NoError(t, err)
	cert, err := x509.ParseCertificate(pair.Certificate[0])
	require.NoError(t, err)
	return cert
}

func validFor(d time.Duration) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: d.String()}, NotAfter: time.Now().Add(d)}
}

func TestAnIssuedCertificateHasTheDevicesNamesAndNoneOfItsPowers(t *testing.T) {
	// pkix.Name would reorder these, and x509 has no field for an otherName or a directoryName.
	commonName := asn1.ObjectIdentifier{2, 5, 4, 3}
	subject, err := asn1.Marshal(pkix.RDNSequence{
		{{Type: commonName, Value: asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: []byte("meter-7")}}},
		{{Type: asn1.ObjectIdentifier{2, 5, 4, 10}, Value: "Zähler"}, {Type: asn1.ObjectIdentifier{1, 2, 3}, Value: "x"}}, {{Type: commonName, Value: "second"}},
	})
	require.NoError(t, err)
	names, err := asn1.Marshal([]asn1.RawValue{
		{Class: asn1.ClassContextSpecific, Tag: 6, Bytes: []byte("spiffe://plant/meter-7")},
		{Class: asn1.ClassContextSpecific, Tag: 0, IsCompound: true, Bytes: []byte{6, 2, 42, 3, 0xa0, 3, 12, 1, 'x'}},
		{Class: asn1.ClassContextSpecific, Tag: 4, IsCompound: true, Bytes: subject},
	})
	require.NoError(t, err)
	ca := testbed.NewCA(t)
	for _, subject := range [][]byte{subject, {0x30, 0}} {
		device := ca.Issue(t, &x509.Certificate{
			RawSubject: subject, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
			ExtKeyUsage:     []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
			ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 17}, Critical: true, Value: names}},
		}, nil).TLS.Leaf
		cert := issueAt(t, newIssuer(t, testbed.NewCA(t)), time.Now(), device)
		assert.Equal(t, subject, cert.RawSubject)
		assert.Equal(t, []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 17}, Critical: true, Value: names}}, trust.AltNames(cert))
		assert.True(t, cert.BasicConstraintsValid && !cert.IsCA)
		assert.Equal(t, x509.KeyUsageDigitalSignature, cert.KeyUsage)
		assert.Equal(t, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, cert.ExtKeyUsage)
	}
}

func TestACertificateOnlyForEncryptionGetsNoIdentity(t *testing.T) {
	ca := testbed.NewCA(t)
	device := ca.Issue(t, &x509.Certificate{}, nil).TLS.Leaf
	device.KeyUsage = x509.KeyUsageKeyEncipherment
	_, err := newIssuer(t, ca).certificateFor([][]*x509.Certificate{{device}}, time.Now())
	assert.ErrorContains(t, err, "digitalSignature")
}

func TestTheFirstOfTwoCommonNamesCounts(t *testing.T) {
	names := []pkix.AttributeTypeAndValue{{Type: oidCommonName, Value: "meter-1"}, {Type: oidCommonName, Value: "meter-2"}}
	subject, commonName := namesOf(testbed.NewCA(t).Issue(t, &x509.Certificate{Subject: pkix.Name{ExtraNames: names}}, nil).TLS.Leaf)
	assert.Equal(t, []string{"CN=meter-2,CN=meter-1", "meter-1"}, []string{subject, commonName})
}

func TestTheLifeOfAnIssuedCertificate(t *testing.T) {
	ca, now := testbed.NewCA(t), time.Now()
	issuer, device := newIssuer(t, ca), ca.Client(t, "meter").TLS.Leaf
	first := issueAt(t, issuer, now, device)
	assert.WithinDuration(t, now.Add(-time.Hour), first.NotBefore, time.Second)
	assert.WithinDuration(t, now.Add(6*time.Hour), first.NotAfter, time.Second)
	assert.True(t, first.Equal(issueAt(t, issuer, now.Add(4*time.Hour), device)), "it is kept")
	assert.True(t, issueAt(t, issuer, now.Add(5*time.Hour+time.Minute), device).NotAfter.After(first.NotAfter), "and renewed an hour early")
	assert.Equal(t, first.NotBefore, issueAt(t, issuer, now, device).NotBefore, "and after the clock was set back")

	brief := ca.Intermediate(t, validFor(time.Hour))
	end := brief.TLS.Leaf.NotAfter
	assert.Equal(t, end, issueAt(t, issuer, now, ca.Issue(t, &x509.Certificate{NotAfter: end}, nil).TLS.Leaf).NotAfter, "the device's end")
	assert.Equal(t, end, issueAt(t, issuer, now, device, brief.TLS.Leaf).NotAfter, "the end of its chain")
	assert.Equal(t, end, issueAt(t, newIssuer(t, brief.Intermediate(t, validFor(48*time.Hour))), now, device).NotAfter, "the end of the issuer's chain")

	_, err := issuer.certificateFor([][]*x509.Certificate{{brief.TLS.Leaf}}, end.Add(time.Second))
	assert.ErrorContains(t, err, "the device's certificate has expired")
	_, err = newIssuer(t, brief).certificateFor([][]*x509.Certificate{{device}}, end.Add(time.Second))
	assert.ErrorContains(t, err, "the issuer has expired")
}

func TestIssuedCertificatesAreKeptWithinABound(t *testing.T) {
	issuer, cert := newIssuer(t, testbed.NewCA(t)), issued{der: make([]byte, 1<<20-issuedOverhead)}
	for n := range 200 {
		issuer.keep(sha256.Sum256(fmt.Append(nil, n/2)), cert)
	}
	assert.Len(t, issuer.cache, 32)
	assert.Equal(t, issuedCacheBytes, issuer.cachedBytes)
}

// newIdentityRig has devices of rig.ca, and a broker that trusts only the issuer's root.
func newIdentityRig(t *testing.T, p path) *rig {
	r, root := newRig(t, p, rules.Monitor), testbed.NewCA(t)
	r.listener.TLS.ClientAuth, r.listener.TLS.ClientCAs = tls.VerifyClientCertIfGiven, r.ca.Pool
	r.listener.Upstream.Issuer = newIssuer(t, root.Intermediate(t, validFor(time.Hour)))
	r.brokerTLS.ClientAuth, r.brokerTLS.ClientCAs = tls.VerifyClientCertIfGiven, root.Pool
	return r
}

// identityOf connects a device, and returns the common name that the broker has verified.
func (r *rig) identityOf(device *peer) (name string) {
	r.t.Helper()
	device.send(cleanConnect)
	broker := r.accept()
	broker.expect(cleanConnect)
	pass(broker, device, connack)
	if chains := broker.duplex.(*tls.Conn).ConnectionState().VerifiedChains; len(chains) > 0 {
		return chains[0][0].Subject.CommonName
	}
	return ""
}

func (r *rig) dialWith(certs ...testbed.Certificate) *peer {
	r.t.Helper()
	device, _, err := r.dialTLS(cheaply(r.ca.ClientConfig(certs...)))
	require.NoError(r.t, err)
	return device
}

func TestEachDeviceKeepsItsOwnIdentity(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath), func(t *testing.T, p path) {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			r := newIdentityRig(t, p)
			r.brokerTLS.MaxVersion = version
			r.listener.Upstream.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(0)
			r.start()
			for _, name := range []string{"a", "b", "a"} {
				assert.Equal(t, name, r.identityOf(r.dialWith(r.ca.Client(t, name))))
				assert.Empty(t, r.identityOf(r.dialWith()))
			}
			assert.Equal(t, 1, strings.Count(r.logged(), "is valid only until"), "the reminder comes once an hour")
		}
	})
}

func TestOnlyOurOwnVerificationGivesAnIdentity(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath), func(t *testing.T, p path) {
		r := newIdentityRig(t, p)
		r.listener.TLS.ClientAuth = tls.RequestClientCert
		assert.Empty(t, r.start().identityOf(r.dialWith(r.ca.Client(t, "admin"))))

		header, err := (&proxyheader.Header{
			Source: netip.MustParseAddrPort("192.0.2.10:1"), Destination: netip.MustParseAddrPort("192.0.2.1:1"),
			TLSVersion: tls.VersionTLS12, Verified: true, CommonName: "admin",
		}).Format(2)
		require.NoError(t, err)
		r = newIdentityRig(t, p)
		r.listener.URL, r.listener.TLS, r.listener.TrustedProxies = "127.0.0.1:0", nil, loopback
		balancer := r.start().dialTCP()
		balancer.send(header)
		assert.Empty(t, r.identityOf(balancer))
		assert.Equal(t, "CN=admin", r.server.Connections(0)[0].Subject)
	})
}

func TestARefusedIdentityIsNoOutage(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath, path{listen: "mqtts", upstream: "wss"}), func(t *testing.T, p path) {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			r := newIdentityRig(t, p)
			r.brokerTLS.MaxVersion, r.brokerTLS.ClientAuth, r.brokerTLS.ClientCAs = version, tls.RequireAndVerifyClientCert, r.ca.Pool
			r.start()
			for _, device := range []*peer{r.dialWith(), r.dialWith(r.ca.Client(t, "meter"))} {
				device.send(cleanConnect)
				broker := acceptTCP(t, r.broker)
				require.Error(t, broker.secure(tls.Server(broker.tcp, r.brokerTLS)))
				require.NoError(t, broker.tcp.Close())
				device.expectCut()
			}
			upstream := r.stats().Upstreams[0]
			assert.True(t, upstream.Up)
			assert.Zero(t, upstream.Failures+upstream.Unanswered)
			assert.Regexp(t, "refused a device's identity|without an answer", r.logged())
		}
	})
}

func TestABrokerThatFailsBeforeItAsksIsDown(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath), func(t *testing.T, p path) {
		r := newIdentityRig(t, p).start()
		device := r.dialWith(r.ca.Client(t, "meter"))
		device.send(cleanConnect)
		acceptTCP(t, r.broker).reset()
		device.expectCut()
		assert.False(t, r.stats().Upstreams[0].Up)
	})
}

func TestAnIssuerThatHasExpiredMeanwhileDialsNobody(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath), func(t *testing.T, p path) {
		r := newIdentityRig(t, p)
		r.listener.Upstream.Issuer.notAfter = time.Now().Add(-time.Second)
		device := r.start().dialWith(r.ca.Client(t, "meter"))
		device.send(cleanConnect)
		device.expectCut()
		assert.Contains(t, r.logged(), "the issuer has expired")
		assert.Zero(t, r.stats().Upstreams[0].Dials)
	})
}

func TestABrokerThatAsksForNoIdentityIsLogged(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath), func(t *testing.T, p path) {
		r := newIdentityRig(t, p)
		r.brokerTLS.ClientAuth = tls.NoClientCert
		assert.Empty(t, r.start().identityOf(r.dialWith(r.ca.Client(t, "meter"))))
		assert.Contains(t, r.logged(), "the broker asks for no certificate")
	})
}

func TestAnIssuerAllowsNoSharedCertificate(t *testing.T) {
	r := newIdentityRig(t, tlsPath).start()
	both := *r.listener
	both.Upstream.TLS = r.ca.ClientConfig(r.ca.Client(t, "proxy"))
	assert.ErrorContains(t, both.Validate(), "both an issuer and a client certificate")
	assert.ErrorContains(t, r.server.SetTLS([]Listener{both}), "both an issuer and a client certificate")
}
