package session

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// keyOf names a session. It has no seed, so it is the same in the process that takes the session over, and it
// is no fast hash, since a client could then choose a name with another's key.
func keyOf(broker, clientID string) packet.Digest {
	le := binary.LittleEndian
	name := le.AppendUint64(make([]byte, 0, 128), uint64(len(broker)))
	sum := sha256.Sum256(append(append(name, broker...), clientID...))
	return packet.Digest{Lo: le.Uint64(sum[:]), Hi: le.Uint64(sum[8:])}
}
