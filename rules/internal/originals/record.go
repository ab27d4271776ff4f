package originals

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// A table's record follows the session record, where a reader that does not know it never looks. It is a
// recordHeader, then its messages, the hashes of the topics that repeat, and the counts of kills. All is
// little-endian, and holds no name, topic or payload.
const recordVersion = 1

type recordHeader struct {
	Version                    uint8
	User                       uint64
	Marked, KnowsIDs           bool
	Messages, Repeating, Kills uint32
}

type recordMessage struct {
	Content                                                         packet.Digest
	At, Expires                                                     int64
	CopyIDs                                                         [MaxAnswers]uint16
	ID                                                              uint16
	Stage                                                           Stage
	Flaw                                                            Flaw
	Answers, AllAnswers                                             uint8
	Indexed, QoS2, Retained, HadPubrec, FirstHadDup, Own, Ambiguous bool
	InSession, AckMayBeTaken, NewContentBehind                      bool
}

// AppendRecord adds the table's record to data. t may be nil, and has none then.
func (t *Table) AppendRecord(data []byte, wall int64) []byte {
	if t == nil {
		return data
	}
	if t.newContentConn != nil {
		t.newContentConn.refresh()
	}
	var messages []recordMessage
	var refreshed *Conn
	for _, m := range t.all {
		if m.Stage == Finished && m.Conn != refreshed {
			refreshed = m.Conn
			refreshed.refresh()
		}
		if t.needed(m, wall) {
			messages = append(messages, recordMessage{
				m.Content, m.At, m.expires, m.copyIDs, m.ID, m.Stage, m.Flaw, m.Answers, m.allAnswers, m.indexed, m.QoS2, m.Retained, m.hadPubrec, m.firstHadDup, m.Own, m.Ambiguous,
				t.InSession(m), m.ackMayBeTaken(wall), t.movedOn(m, wall),
			})
		}
	}
	start := len(data)
	header := recordHeader{recordVersion, t.User, t.Marked, t.knowsIDs, uint32(len(messages)), uint32(len(t.repeating)), uint32(len(t.kills))}
	for _, part := range []any{header, messages, t.repeating, t.kills} {
		data, _ = binary.Append(data, binary.LittleEndian, part) // values of fixed size cannot fail
	}
	t.exported = xxh3.Hash(data[start:])
	return data
}

// Wrote reports whether a record is the table's own last one. The table then knows as much, or more.
func (t *Table) Wrote(record []byte) bool { return t != nil && t.exported == xxh3.Hash(record) }

// ParseRecord fails for a record that is missing, damaged or of another version.
func ParseRecord(record []byte) (*Table, error) {
	var header recordHeader
	in := bytes.NewBuffer(record)
	if err := binary.Read(in, binary.LittleEndian, &header); err != nil {
		return nil, err
	}
	if header.Version != recordVersion {
		return nil, fmt.Errorf("record of originals of version %d", header.Version)
	}
	if uint64(header.Messages)*uint64(binary.Size(recordMessage{})) > uint64(in.Len()) || header.Repeating > maxRepeating || header.Kills > maxKillCounts {
		return nil, errors.New("record of originals is damaged")
	}
	messages := make([]recordMessage, header.Messages)
	t := &Table{User: header.User, Marked: header.Marked, knowsIDs: header.KnowsIDs, repeating: make([]uint64, header.Repeating), kills: make([]killCount, header.Kills)}
	for _, part := range []any{messages, t.repeating, t.kills} {
		if err := binary.Read(in, binary.LittleEndian, part); err != nil {
			return nil, err
		}
	}
	closed := &Conn{leftAt: 1}
	for i := range messages {
		t.all = append(t.all, messages[i].restore(closed))
	}
	t.compact()
	return t, nil
}

// restore counts sessions and new contents back from a table's first.
func (r *recordMessage) restore(closed *Conn) *Message {
	m := &Message{
		Content: r.Content, Conn: closed, At: r.At, expires: r.Expires, ackEnd: noAck, ID: r.ID, copyIDs: r.CopyIDs,
		Stage: min(r.Stage, Finished), Flaw: min(r.Flaw, Unconfirmed), Answers: r.Answers, allAnswers: r.AllAnswers, indexed: r.Indexed,
		QoS2: r.QoS2, Retained: r.Retained, hadPubrec: r.HadPubrec, firstHadDup: r.FirstHadDup, Own: r.Own, Ambiguous: r.Ambiguous,
	}
	if !r.InSession {
		m.session--
	}
	if r.AckMayBeTaken {
		m.ackEnd = 0
	}
	if r.NewContentBehind {
		m.newContents--
	}
	return m
}
