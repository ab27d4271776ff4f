package state

import (
	"math"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
)

// ConnectInfo is what is kept of a CONNECT.
type ConnectInfo struct {
	ClientID, Username string
	// Will, Credentials and Options are keyed hashes of those groups of fields.
	Will, Credentials, Options uint64
	Frame                      uint64
	// Expiry is the Session Expiry Interval in force, in seconds.
	Expiry                   uint32
	KeepAlive                uint16
	receiveMaximum, aliasMax uint16
	Flags                    decode.ConnectFlags
	Version                  decode.Version
	Readable, Oversize       bool
	// assigned says that the broker chose the ClientID.
	assigned bool
}

const (
	willBits       = 0b0011_1100
	credentialBits = 0b1100_0000

	authProperties packet.PropertySet = 1<<decode.AuthMethod | 1<<decode.AuthData
)

// ReadConnect returns what is kept of the CONNECT being read.
func (c *Conn) ReadConnect(p *packet.Current) ConnectInfo {
	d, f := &p.Decoded, &p.Decoded.Connect
	info := ConnectInfo{
		ClientID: string(f.ClientID), Username: string(f.Username), Frame: p.At.Frame,
		KeepAlive: f.KeepAlive, Flags: f.Flags, Version: d.Version, Readable: d.Readable(), Oversize: d.Oversize,
		Expiry:         d.Properties.Number(decode.SessionExpiry, 0),
		receiveMaximum: uint16(d.Properties.Number(decode.ReceiveMaximum, 0)),
		aliasMax:       uint16(d.Properties.Number(decode.TopicAliasMaximum, 0)),
	}
	if d.Version != decode.V5 && !f.Flags.Clean() {
		info.Expiry = math.MaxUint32 // for ever, as MQTT 5 writes it
	}
	method, _ := d.Properties.Find(decode.AuthMethod)
	data, _ := d.Properties.Find(decode.AuthData)
	if set := uint64(f.Flags & willBits); set != 0 {
		info.Will = c.Env.KeyedHash(set+packet.HashProperties(f.WillProperties, c.Seed, 0), f.WillTopic, f.WillPayload)
	}
	if set := uint64(f.Flags & credentialBits); set != 0 || method.ID != 0 || data.ID != 0 {
		info.Credentials = c.Env.KeyedHash(set, f.Username, f.Password, method.Value, data.Value)
	}
	fixed := uint64(f.Level) | uint64(f.KeepAlive)<<8 | uint64(f.Flags&1)<<24 | uint64(d.Flags)<<25
	info.Options = c.Env.KeyedHash(fixed+packet.HashProperties(d.Properties, c.Seed, authProperties), f.ProtocolName)
	return info
}

// Named reports whether the client has given an identifier, by which it can be known again.
func (info *ConnectInfo) Named() bool { return info.Readable && info.ClientID != "" && !info.assigned }

// SameClient reports whether a second CONNECT keeps the client identifier.
func (info *ConnectInfo) SameClient(second *ConnectInfo) bool {
	return info.ClientID == second.ClientID || info.assigned && second.ClientID == ""
}

// memory counts only long names, since nothing frees the others.
func (info *ConnectInfo) memory() int {
	return max(0, len(info.ClientID)+len(info.Username)-2*(packet.MaxText+len(packet.CutMark)))
}
