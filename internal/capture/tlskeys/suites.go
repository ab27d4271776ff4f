package tlskeys

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/tls"
	"errors"
	"hash"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"
)

type cipherMode uint8

const (
	modeGCM cipherMode = iota
	modeChaCha
	modeCCM
	modeCCM8
	modeCBC
)

const nonceSize = 12

// suite is what the record layer needs of the cipher suites in ids. How they exchange keys does not
// matter, so those with pre-shared keys are among them.
type suite struct {
	mode    cipherMode
	keySize int
	prf     func() hash.Hash
	// mac is for CBC.
	mac func() hash.Hash
	ids []uint16
}

var suites = []suite{
	{modeGCM, 16, sha256.New, nil, []uint16{0x1301, 0x009c, 0x009e, 0x00a2, 0x00a8, 0x00aa, 0x00ac, 0xc02b, 0xc02d, 0xc02f, 0xc031, 0xd001}},
	{modeGCM, 32, sha512.New384, nil, []uint16{0x1302, 0x009d, 0x009f, 0x00a3, 0x00a9, 0x00ab, 0x00ad, 0xc02c, 0xc02e, 0xc030, 0xc032, 0xd002}},
	{modeChaCha, 32, sha256.New, nil, []uint16{0x1303, 0xcca8, 0xcca9, 0xccaa, 0xccab, 0xccac, 0xccad, 0xccae}},
	{modeCCM, 16, sha256.New, nil, []uint16{0x1304, 0xc09c, 0xc09e, 0xc0a4, 0xc0a6, 0xc0ac, 0xd005}},
	{modeCCM, 32, sha256.New, nil, []uint16{0xc09d, 0xc09f, 0xc0a5, 0xc0a7, 0xc0ad}},
	{modeCCM8, 16, sha256.New, nil, []uint16{0x1305, 0xc0a0, 0xc0a2, 0xc0a8, 0xc0aa, 0xc0ae, 0xd003}},
	{modeCCM8, 32, sha256.New, nil, []uint16{0xc0a1, 0xc0a3, 0xc0a9, 0xc0ab, 0xc0af}},
	{modeCBC, 16, sha256.New, sha1.New, []uint16{0x002f, 0x0032, 0x0033, 0x008c, 0x0090, 0x0094, 0xc004, 0xc009, 0xc00e, 0xc013, 0xc035}},
	{modeCBC, 32, sha256.New, sha1.New, []uint16{0x0035, 0x0038, 0x0039, 0x008d, 0x0091, 0x0095, 0xc005, 0xc00a, 0xc00f, 0xc014, 0xc036}},
	{modeCBC, 16, sha256.New, sha256.New, []uint16{0x003c, 0x0040, 0x0067, 0x00ae, 0x00b2, 0x00b6, 0xc023, 0xc025, 0xc027, 0xc029, 0xc037}},
	{modeCBC, 32, sha256.New, sha256.New, []uint16{0x003d, 0x006a, 0x006b}},
	{modeCBC, 32, sha512.New384, sha512.New384, []uint16{0x00af, 0x00b3, 0x00b7, 0xc024, 0xc026, 0xc028, 0xc02a, 0xc038}},
}

// The reasons for which there are no keys.
var (
	ErrNoSecret    = errors.New("the key log lacks the connection's secrets")
	ErrUnsupported = errors.New("the TLS version or suite is not supported")
)

// Derive returns the keys for what the client, or else the server, sends.
func (k *Log) Derive(h *Hello, client bool) (*Keys, error) {
	var secret []byte
	if h.version == tls.VersionTLS13 {
		// One direction alone would look like a peer that never answers.
		fromClient, fromServer := k.find(h.ClientRandom, clientTrafficSecret), k.find(h.ClientRandom, serverTrafficSecret)
		if secret = fromServer; client && fromServer != nil || fromClient == nil {
			secret = fromClient
		}
	} else {
		secret = k.find(h.ClientRandom, masterSecret)
	}
	if secret == nil {
		return nil, ErrNoSecret
	}
	var keys *Keys
	at := slices.IndexFunc(suites, func(s suite) bool { return slices.Contains(s.ids, h.suite) })
	switch {
	case at >= 0 && h.version == tls.VersionTLS13 && suites[at].mode != modeCBC:
		keys = suites[at].keys13(secret)
	case at >= 0 && h.version == tls.VersionTLS12:
		keys = suites[at].keys12(secret, h, client)
	}
	if keys == nil {
		return nil, ErrUnsupported
	}
	return keys, nil
}

// Early returns the keys that a client's early data may be under, if its secret is known. Their suite
// is that of an earlier connection, so there is one for each that fits the secret.
func (k *Log) Early(h *Hello) (candidates []*Keys) {
	secret := k.find(h.ClientRandom, earlyTrafficSecret)
	for i := range suites {
		if s := &suites[i]; s.ids[0]>>8 == 0x13 && s.prf().Size() == len(secret) {
			if keys := s.keys13(secret); keys != nil {
				candidates = append(candidates, keys)
			}
		}
	}
	return candidates
}

func (s *suite) keys13(secret []byte) *Keys {
	keys := s.newKeys(s.expandLabel(secret, "key", s.keySize), s.expandLabel(secret, "iv", nonceSize))
	if keys != nil {
		keys.secret = secret
	}
	return keys
}

// Updated returns the keys that follow a KeyUpdate.
func (k *Keys) Updated() *Keys {
	if k == nil || k.secret == nil {
		return k
	}
	return k.suite.keys13(k.suite.expandLabel(k.secret, "traffic upd", len(k.secret)))
}

// expandLabel is HKDF-Expand-Label of RFC 8446, section 7.1, with no context. It fails only for
// sizes that no suite has, and the cipher then refuses the empty key.
func (s *suite) expandLabel(secret []byte, label string, size int) []byte {
	label = "tls13 " + label
	key, _ := hkdf.Expand(s.prf, secret, string([]byte{0, byte(size), byte(len(label))})+label+"\x00", size)
	return key
}

// keys12 cuts one side's keys from the key block of RFC 5246, section 6.3.
func (s *suite) keys12(master []byte, h *Hello, client bool) *Keys {
	macSize, ivSize := 0, 4
	switch s.mode {
	case modeCBC:
		macSize, ivSize = s.mac().Size(), 0
	case modeChaCha:
		ivSize = nonceSize
	default:
	}
	seed := slices.Concat([]byte("key expansion"), h.serverRandom[:], h.ClientRandom[:])
	block := s.expand12(master, seed, 2*(macSize+s.keySize+ivSize))
	cut := func(size int) []byte {
		pair := block[:2*size]
		if block = block[2*size:]; client {
			return pair[:size]
		}
		return pair[size:]
	}
	macKey := cut(macSize)
	key := cut(s.keySize)
	keys := s.newKeys(key, cut(ivSize))
	if keys != nil && s.mode == modeCBC {
		keys.mac, keys.encryptThenMAC = hmac.New(s.mac, macKey), h.encryptThenMAC
	}
	return keys
}

// expand12 is P_hash of RFC 5246, section 5.
func (s *suite) expand12(secret, seed []byte, size int) []byte {
	mac := hmac.New(s.prf, secret)
	var out []byte
	for chain := seed; len(out) < size; {
		chain = sum(mac, chain)
		out = append(out, sum(mac, chain, seed)...)
	}
	return out
}

func sum(mac hash.Hash, parts ...[]byte) []byte {
	mac.Reset()
	for _, part := range parts {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

// newKeys returns nil if the cipher is refused, as in FIPS mode.
func (s *suite) newKeys(key, iv []byte) *Keys {
	keys := &Keys{suite: s, iv: iv}
	var err error
	if s.mode == modeChaCha {
		keys.aead, err = chacha20poly1305.New(key)
	} else if keys.block, err = aes.NewCipher(key); err == nil {
		switch s.mode {
		case modeGCM:
			keys.aead, err = cipher.NewGCM(keys.block)
		case modeCCM:
			keys.aead = ccm{keys.block, 16}
		case modeCCM8:
			keys.aead = ccm{keys.block, 8}
		default:
		}
	}
	if err != nil {
		return nil
	}
	return keys
}
