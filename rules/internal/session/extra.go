package session

import (
	"bytes"
	"encoding/binary"

	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// State.Extra is an extraHeader and then its leftovers, little-endian. A process that does not know the version
// takes the session in doubt.
const extraVersion = 1

type extraHeader struct {
	Version                        uint8
	KeepAlive                      uint16
	Counter                        ledger.IDCounter
	UniqueTopics, AllSeen, EndSeen bool
	// Roams says that the broker has no name. The client was last accepted here if Latest, and has been to
	// another address since its last CONNECT here if Moved.
	Roams, Latest, Moved bool
	Client               uint64
	Opened, Heard        int64

	LeftoversUser uint64
	Leftovers     uint16
}

type extraLeftover struct {
	Entry    ledger.EntryRecord
	Finished bool
	Until    int64
}

func (t *Table) exportExtra(s *Session) []byte {
	h := extraHeader{
		Version: extraVersion, KeepAlive: s.KeepAlive, Counter: s.Counter,
		UniqueTopics: s.UniqueTopics, AllSeen: s.AllSeen, EndSeen: s.EndSeen,
	}
	if r := s.Roaming; r != nil {
		h.Roams, h.Latest, h.Moved, h.Client, h.Opened, h.Heard = true, t.byClient[r.client] == s, r.left, r.client, r.Opened, r.Heard
	}
	var leftovers []extraLeftover
	if l := s.Leftovers; l != nil {
		h.LeftoversUser, h.Leftovers = l.User, uint16(len(l.Messages))
		for _, m := range l.Messages {
			leftovers = append(leftovers, extraLeftover{m.Record(), m.Finished, m.until})
		}
	}
	// Values of fixed size cannot fail.
	data, _ := binary.Append(nil, binary.LittleEndian, h)
	data, _ = binary.Append(data, binary.LittleEndian, leftovers)
	return data
}

// importExtra reports whether it could read the data.
func (t *Table) importExtra(s *Session, data []byte) bool {
	var h extraHeader
	in := bytes.NewReader(data)
	if binary.Read(in, binary.LittleEndian, &h) != nil || h.Version != extraVersion {
		return false
	}
	leftovers := make([]extraLeftover, min(int(h.Leftovers), ledger.MaxUnfinished))
	if binary.Read(in, binary.LittleEndian, leftovers) != nil {
		return false
	}
	s.KeepAlive, s.Counter, s.UniqueTopics, s.AllSeen, s.EndSeen = h.KeepAlive, h.Counter, h.UniqueTopics, h.AllSeen, h.EndSeen
	if len(leftovers) > 0 {
		s.Leftovers = &Leftovers{User: h.LeftoversUser}
		for _, m := range leftovers {
			s.Leftovers.Messages = append(s.Leftovers.Messages, Leftover{m.Entry.Entry(), m.Finished, m.Until})
		}
	}
	if h.Roams {
		other := t.byClient[h.Client]
		s.Roaming = &Roaming{client: h.Client, left: h.Moved || other != nil && other != s, Opened: h.Opened, Heard: h.Heard}
		if h.Latest && other == nil {
			t.byClient[h.Client] = s
		} else if h.Latest && other != s {
			other.Roaming.left = true // which of the two came last is unknown
		}
	}
	return true
}

// forgottenKey is that of a State whose Extra is the table's filter of evicted keys. Without it the next process
// would take those clients for new ones, which have nothing to re-send.
var forgottenKey packet.Digest

func (t *Table) exportForgotten() []byte {
	data, _ := binary.Append(nil, binary.LittleEndian, t.forgotten) // values of fixed size cannot fail
	return data
}

func (t *Table) importForgotten(data []byte) {
	if t.forgotten == nil {
		t.forgotten = make([]uint64, forgottenBits/64)
	}
	for i := range t.forgotten {
		if len(data) == forgottenBits/8 {
			t.forgotten[i] |= binary.LittleEndian.Uint64(data[8*i:])
		} else {
			t.forgotten[i] = ^uint64(0) // that of another release may hold any key
		}
	}
}
