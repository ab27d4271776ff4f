package ledger

import "github.com/mqttwarden/mqttwarden/decode"

// EntryRecord is an Entry as a session record holds it.
type EntryRecord [recordMessageBytes]byte

// Record returns what another process needs of the entry.
func (e *Entry) Record() EntryRecord { return EntryRecord(appendMessage(nil, e, decode.Reserved)) }

// Entry reverses Entry.Record.
func (r *EntryRecord) Entry() Entry {
	e, _ := readMessage(r[:])
	return e
}
