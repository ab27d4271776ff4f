package store

import (
	"bytes"
	"context"
	"net"
	"os"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/rules"
)

var _ rules.Store = (*Store)(nil)

func TestBadOptionsNameTheCauseAndNeverThePassword(t *testing.T) {
	for cause, options := range map[string]Options{
		"unknown scheme":     {URL: "http://:hunter2@host"},
		"cannot be read":     {URL: "redis://:hunter2%zz@host"},
		"percent-encode":     {URL: "redis://:1/hunter2@host"},
		"no host":            {URL: "redis://:hunter2@"},
		"port":               {URL: "redis://:hunter2@host:70000"},
		"no database number": {URL: "redis://host/hunter2"},
		"unknown parameter":  {URL: "redis://host?password=hunter2"},
		"use rediss://":      {URL: "redis://host", CAFile: "ca.pem"},
		"together":           {URL: "rediss://host", CertFile: "cert.pem"},
		"missing.pem":        {URL: "rediss://host", CAFile: "missing.pem"},
		"no PEM certificate": {URL: "rediss://host", CAFile: "store.go"},
		"ttl":                {URL: "redis://host", TTL: time.Millisecond},
		"lease":              {URL: "redis://host", Lease: -time.Second},
		"queue":              {URL: "redis://host", Queue: -1},
	} {
		err := options.Validate()
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestCertificatesMayHaveAByteOrderMark(t *testing.T) {
	marked := func(path string) string {
		pem, err := os.ReadFile(path)
		require.NoError(t, err)
		return testbed.WriteFile(t, "marked.pem", "\ufeff"+string(pem))
	}
	ca := testbed.NewCA(t)
	client := ca.Client(t, "node")
	options := Options{URL: "rediss://host", CAFile: marked(ca.CertFile), CertFile: marked(client.CertFile), KeyFile: marked(client.KeyFile)}
	assert.NoError(t, options.Validate())
}

func TestURLs(t *testing.T) {
	for want, options := range map[[3]string]Options{
		{"host:6379", "", ""}:         {URL: "redis://host"},
		{"[::1]:7000", "ops", "p/w"}:  {URL: "VALKEYS://ops:p%2Fw@[::1]:7000/2"},
		{"host:6379", "", "secret"}:   {URL: "redis://secret@host"},
		{"host:6379", "ops", "other"}: {URL: "redis://ops@host?addr=second:7001", Password: "other"},
	} {
		option, err := options.withDefaults().client()
		require.NoError(t, err)
		assert.Equal(t, want, [3]string{option.InitAddress[0], option.Username, option.Password})
	}
}

func TestAServerThatHangsUpFailsClaimsAtOnce(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	var log bytes.Buffer
	s, err := New(Options{URL: "redis://:hunter2@" + listener.Addr().String(), Log: zerolog.New(&log)})
	require.NoError(t, err)
	s.Start(func([16]byte) { t.Error("a seed came from nowhere") })

	answered := false
	release := s.Claim("dev1", func(record []byte, current bool) { answered = record == nil && !current })
	assert.True(t, answered)
	release([]byte("record"))

	s.Claim("dev2", func([]byte, bool) { panic("engine bug") })

	s.AwaitAnswers(t.Context())
	require.ErrorContains(t, s.Close(context.Background()), "1 records unwritten")
	assert.False(t, s.Stats().Up)
	assert.EqualValues(t, 2, s.Stats().Failed)
	assert.Contains(t, log.String(), "engine bug")
	assert.Contains(t, log.String(), "the store failed")
	assert.NotContains(t, log.String(), "hunter2")
}
