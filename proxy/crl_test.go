package proxy

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
)

var tomorrow = time.Now().Add(24 * time.Hour)

func leaves(certs ...testbed.Certificate) (list []*x509.Certificate) {
	for _, cert := range certs {
		list = append(list, cert.TLS.Leaf)
	}
	return list
}

func parseCRL(t *testing.T, der []byte, authorities ...testbed.Certificate) *CRL {
	t.Helper()
	crl, err := ParseCRL(der, leaves(authorities...))
	require.NoError(t, err)
	return crl
}

func TestWhatACRLRevokes(t *testing.T) {
	root, namesake := testbed.NewCA(t), testbed.NewCA(t)
	below := func(name string) *testbed.CA {
		return root.Intermediate(t, &x509.Certificate{Subject: pkix.Name{CommonName: name}})
	}
	plant, forged, lost := below("plant"), below("plant"), below("lost")
	good, bad, direct, orphan := plant.Client(t, "good"), plant.Client(t, "bad"), root.Client(t, "direct"), lost.Client(t, "orphan")
	twin := namesake.Issue(t, &x509.Certificate{SerialNumber: direct.TLS.Leaf.SerialNumber}, nil)
	lists := slices.Concat(root.CRL(t, tomorrow, direct, lost.Certificate), plant.CRL(t, tomorrow, bad), forged.CRL(t, tomorrow, good))
	crl := parseCRL(t, lists, root.Certificate, namesake.Certificate)
	for name, c := range map[string]struct {
		chain   []testbed.Certificate
		revoked bool
	}{
		"by the root":                          {[]testbed.Certificate{direct, root.Certificate}, true},
		"by an intermediate that it sends":     {[]testbed.Certificate{bad, plant.Certificate, root.Certificate}, true},
		"with its intermediate":                {[]testbed.Certificate{orphan, lost.Certificate, root.Certificate}, true},
		"with an intermediate that is trusted": {[]testbed.Certificate{orphan, lost.Certificate}, true},
		"by another key of the same name":      {[]testbed.Certificate{good, plant.Certificate, root.Certificate}, false},
		"the same serial of another authority": {[]testbed.Certificate{twin, namesake.Certificate}, false},
	} {
		assert.Equal(t, c.revoked, crl.check([][]*x509.Certificate{leaves(c.chain...)}) != nil, name)
	}
}

func TestANewerListReplacesOnlyThatOfItsAuthority(t *testing.T) {
	ca, namesake := testbed.NewCA(t), testbed.NewCA(t)
	device := ca.Client(t, "on hold")
	chains, own := [][]*x509.Certificate{leaves(device, ca.Certificate)}, parseCRL(t, ca.CRL(t, tomorrow, device), ca.Certificate)
	assert.Error(t, own.UpdatedBy(nil, parseCRL(t, namesake.CRL(t, tomorrow), namesake.Certificate)).check(chains))
	assert.NoError(t, own.UpdatedBy(parseCRL(t, ca.CRL(t, tomorrow), ca.Certificate)).check(chains))
}

func TestABadCRLIsAnError(t *testing.T) {
	ca := testbed.NewCA(t)
	device := ca.Client(t, "a")
	der, serial := ca.CRL(t, tomorrow, device), device.TLS.Leaf.SerialNumber.Bytes()
	changed := bytes.Clone(der)
	changed[bytes.Index(der, serial)+len(serial)-1]++
	for _, bad := range [][]byte{changed, testbed.NewCA(t).CRL(t, tomorrow)} {
		_, err := ParseCRL(bad, leaves(ca.Certificate))
		assert.ErrorContains(t, err, "does not bear the signature")
	}
	for _, bad := range [][]byte{nil, der[:len(der)-1], slices.Concat(der, der[:9]), ca.TLS.Leaf.Raw} {
		_, err := ParseCRL(bad, leaves(ca.Certificate))
		assert.ErrorContains(t, err, "no certificate revocation list")
	}
}

func TestACRLSaysWhatItMayMiss(t *testing.T) {
	root, other := testbed.NewCA(t), testbed.NewCA(t).Intermediate(t, &x509.Certificate{Subject: pkix.Name{CommonName: "other"}})
	plant := root.Intermediate(t, &x509.Certificate{Subject: pkix.Name{CommonName: "plant"}})
	der, now := plant.CRL(t, tomorrow), time.Now()
	assert.Empty(t, parseCRL(t, der, root.Certificate, plant.Certificate).Warnings(now))
	for want, warnings := range map[string][]string{
		`"CN=plant" is outdated`:    parseCRL(t, der, plant.Certificate).Warnings(tomorrow.Add(time.Second)),
		`"CN=plant" counts only if`: parseCRL(t, der, root.Certificate).Warnings(now),
		`no CRL of "CN=other"`:      parseCRL(t, der, plant.Certificate, other.Certificate).Warnings(now),
	} {
		require.Len(t, warnings, 1, want)
		assert.Contains(t, warnings[0], want)
	}
}

func (r *rig) revoke(nextUpdate time.Time, certs ...testbed.Certificate) {
	renewed := *r.listener
	renewed.CRL = parseCRL(r.t, r.ca.CRL(r.t, nextUpdate, certs...), r.ca.Certificate)
	require.NoError(r.t, r.server.SetTLS([]Listener{renewed}))
}

// expectRefused allows for TLS 1.3, where a client's handshake ends before its certificate is checked.
func (r *rig) expectRefused(config *tls.Config, cause string) {
	r.t.Helper()
	dials := r.stats().Upstreams[0].Dials
	if device, _, err := r.dialTLS(config); err == nil {
		_, _ = device.Write(cleanConnect)
		device.expectCut()
	}
	r.awaitLog(cause)
	assert.Equal(r.t, dials, r.stats().Upstreams[0].Dials)
}

func TestANewCRLClosesOnlyWhatItRevokes(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath), func(t *testing.T, p path) {
		r := newIdentityRig(t, p).start()
		good, bad := r.ca.Client(t, "good"), r.ca.Client(t, "bad")
		open, spared := r.dialWith(bad), r.dialWith(good)
		r.identityOf(open)
		spared.send(cleanConnect)
		broker := r.accept()
		broker.expect(cleanConnect)
		// Under TLS 1.2 the proxy has checked the certificate when the client's handshake ends.
		config := r.ca.ClientConfig(bad)
		config.MaxVersion = tls.VersionTLS12
		silent, _, err := r.dialTLS(config)
		require.NoError(t, err)

		r.revoke(time.Now().Add(-time.Hour), bad)
		open.expectCut()
		silent.send(cleanConnect)
		silent.expectCut()
		assert.Contains(t, r.logged(), `"subject":"CN=bad"`)
		assert.EqualValues(t, 2, r.stats().Upstreams[0].Dials)
		pass(broker, spared, connack)

		r.expectRefused(r.ca.ClientConfig(bad), "tls.crl lists it")
		assert.Equal(t, "good", r.identityOf(r.dialWith(good)), "an outdated list locks nobody out")
		assert.Contains(t, r.logged(), "is outdated")
	})
}

func TestAResumedSessionGetsRoundNeitherACRLNorAnExpiry(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath), func(t *testing.T, p path) {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			var ahead atomic.Int64
			r := newIdentityRig(t, p)
			r.listener.TLS.SetSessionTicketKeys([][32]byte{{1}})
			r.listener.TLS.Time = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
			r.start()
			resuming := func(cert testbed.Certificate) *tls.Config {
				config := cheaply(r.ca.ClientConfig(cert))
				config.MaxVersion, config.ClientSessionCache = version, tls.NewLRUClientSessionCache(0)
				for _, resumed := range []bool{false, true} {
					device, state, err := r.dialTLS(config)
					require.NoError(t, err)
					require.Equal(t, resumed, state.DidResume)
					require.Equal(t, cert.TLS.Leaf.Subject.CommonName, r.identityOf(device))
				}
				return config
			}
			bad := r.ca.Client(t, "bad")
			revoked := resuming(bad)
			r.revoke(tomorrow, bad)
			r.expectRefused(revoked, "tls.crl lists it")

			expired := resuming(r.ca.Issue(t, validFor(time.Hour), nil))
			ahead.Store(int64(2 * time.Hour))
			r.expectRefused(expired, "it needs a certificate that is valid now")
		}
	})
}

func TestARefusedCertificateIsExplained(t *testing.T) {
	onPaths(t, onBothTransports(tlsPath), func(t *testing.T, p path) {
		stranger := testbed.NewCA(t).Client(t, "a\x1b")
		for want, change := range map[string]func(*rig, *tls.Config){
			"or tls.client_auth: optional": func(*rig, *tls.Config) {},
			`"subject":"\"CN=a\\x1b\"","hint":"to admit this device, add the authority`: func(_ *rig, c *tls.Config) {
				c.Certificates = []tls.Certificate{stranger.TLS}
			},
			"an authority in its chain is at fault": func(r *rig, c *tls.Config) {
				c.Certificates = []tls.Certificate{r.ca.Intermediate(t, validFor(-time.Minute)).Client(t, "a").TLS}
			},
			"it needs another certificate": func(r *rig, c *tls.Config) { c.Certificates = []tls.Certificate{r.ca.Server(t).TLS} },
			"or a wrong key": func(r *rig, c *tls.Config) {
				c.Certificates = []tls.Certificate{{Certificate: r.ca.Client(t, "admin").TLS.Certificate, PrivateKey: stranger.TLS.PrivateKey}}
			},
			"it may not trust tls.cert": func(_ *rig, c *tls.Config) { c.ServerName, c.MaxVersion = "other", tls.VersionTLS12 },
			"may expect another name":   func(_ *rig, c *tls.Config) { c.ServerName = "other" },
		} {
			r := newIdentityRig(t, p)
			r.listener.TLS.ClientAuth = tls.RequireAndVerifyClientCert
			config := cheaply(r.start().ca.ClientConfig())
			change(r, config)
			r.expectRefused(config, want)
		}
	})
}
