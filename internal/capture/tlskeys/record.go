package tlskeys

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"hash"
)

// RecordHeader is the size of what precedes a record's body.
const RecordHeader = 5

var be = binary.BigEndian

// opener is the half of cipher.AEAD that a reader needs.
type opener interface {
	Open(dst, nonce, ciphertext, additionalData []byte) ([]byte, error)
	Overhead() int
}

// Keys decrypts the records of one direction. Nothing here runs in constant time, since
// nobody gets an answer to time.
type Keys struct {
	suite *suite
	// secret is set in TLS 1.3.
	secret []byte
	iv     []byte
	aead   opener
	// These are for CBC.
	block          cipher.Block
	mac            hash.Hash
	encryptThenMAC bool

	nonce      [nonceSize]byte
	additional [13]byte
}

// Open returns a record's true type and its content in dst, if it is genuine under this number.
func (k *Keys) Open(dst []byte, seq uint64, record []byte) (kind byte, plain []byte, ok bool) {
	if k.aead == nil {
		plain, ok = k.openCBC(dst, seq, record)
		return record[0], plain, ok
	}
	body := record[RecordHeader:]
	explicit := nonceSize - len(k.iv)
	if len(body) < explicit+k.aead.Overhead() {
		return 0, nil, false
	}
	copy(k.nonce[copy(k.nonce[:], k.iv):], body[:explicit])
	if body = body[explicit:]; explicit == 0 {
		be.PutUint64(k.nonce[4:], be.Uint64(k.nonce[4:])^seq)
	}
	if k.secret == nil {
		plain, err := k.aead.Open(dst, k.nonce[:], body, k.describe(seq, record, len(body)-k.aead.Overhead()))
		return record[0], plain, err == nil
	}
	plain, err := k.aead.Open(dst, k.nonce[:], body, record[:RecordHeader])
	if plain = bytes.TrimRight(plain, "\x00"); err != nil || len(plain) == 0 {
		return 0, nil, false
	}
	return plain[len(plain)-1], plain[:len(plain)-1], true
}

// describe returns what TLS 1.2 authenticates beside a record's content.
func (k *Keys) describe(seq uint64, record []byte, size int) []byte {
	return be.AppendUint16(append(be.AppendUint64(k.additional[:0], seq), record[:3]...), uint16(size))
}

func (k *Keys) openCBC(dst []byte, seq uint64, record []byte) ([]byte, bool) {
	body, ok := record[RecordHeader:], true
	if k.encryptThenMAC {
		body, ok = k.verify(seq, record, body)
	}
	if !ok || len(body) < 2*aes.BlockSize || len(body)%aes.BlockSize != 0 {
		return nil, false
	}
	plain := append(dst, body[aes.BlockSize:]...) //nolint:gocritic // dst is scratch space.
	cipher.NewCBCDecrypter(k.block, body[:aes.BlockSize]).CryptBlocks(plain, plain)
	padding := int(plain[len(plain)-1]) + 1
	if padding > len(plain) {
		return nil, false
	}
	if plain = plain[:len(plain)-padding]; k.encryptThenMAC {
		return plain, true
	}
	return k.verify(seq, record, plain)
}

// verify checks the MAC at the end of data, and returns what precedes it.
func (k *Keys) verify(seq uint64, record, data []byte) ([]byte, bool) {
	size := len(data) - k.mac.Size()
	if size < 0 {
		return nil, false
	}
	return data[:size], bytes.Equal(sum(k.mac, k.describe(seq, record, size), data[:size]), data[size:])
}

// ccm is the mode of RFC 3610 as TLS uses it: a nonce of 12 bytes and short additional data. Small
// devices favour it, and the standard library lacks it.
type ccm struct {
	block   cipher.Block
	tagSize int
}

var errForged = errors.New("the record's tag does not fit")

func (c ccm) Overhead() int { return c.tagSize }

func (c ccm) Open(dst, nonce, sealed, additional []byte) ([]byte, error) {
	const lengthSize, hasAdditional = 15 - nonceSize, 0x40
	size := len(sealed) - c.tagSize
	state := make([]byte, aes.BlockSize)
	state[0] = lengthSize - 1
	copy(state[1:], nonce)
	stream, tag := cipher.NewCTR(c.block, state), make([]byte, aes.BlockSize)
	copy(tag, sealed[size:])
	stream.XORKeyStream(tag, tag)
	plain := append(dst, sealed[:size]...) //nolint:gocritic // dst is scratch space.
	stream.XORKeyStream(plain, plain)

	state[0] |= hasAdditional | byte(c.tagSize-2)/2<<3
	be.PutUint16(state[aes.BlockSize-2:], uint16(size))
	c.block.Encrypt(state, state)
	c.absorb(state, append(be.AppendUint16(nil, uint16(len(additional))), additional...))
	c.absorb(state, plain)
	if !bytes.Equal(state[:c.tagSize], tag[:c.tagSize]) {
		return nil, errForged
	}
	return plain, nil
}

// absorb continues a CBC-MAC over data, padded with zeros.
func (c ccm) absorb(state, data []byte) {
	for len(data) > 0 {
		data = data[subtle.XORBytes(state, state, data):]
		c.block.Encrypt(state, state)
	}
}
