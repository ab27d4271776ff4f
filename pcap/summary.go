package pcap

import (
	"time"

	"github.com/mqttwarden/mqttwarden/rules"
)

// Summary says what a capture held, and what of it was not inspected.
type Summary struct {
	// Files names what was read, in order.
	Files []string `json:"files"`
	// Frames and Bytes count all that was captured, and First and Last are its time span.
	Frames uint64    `json:"frames"`
	Bytes  uint64    `json:"bytes"`
	First  time.Time `json:"first,omitzero"`
	Last   time.Time `json:"last,omitzero"`
	// Connections counts the MQTT connections, and Decrypted those of them that were in TLS.
	Connections uint64 `json:"connections"`
	Decrypted   uint64 `json:"decrypted_connections"`
	// SecondLegs counts those that repeat another, because the capture holds both sides of a proxy or
	// of address translation. They are judged apart, and their findings are never certain.
	SecondLegs uint64 `json:"second_leg_connections"`
	// Refused counts the attempts that an MQTT port answered with a reset, by its address. Beyond 16
	// addresses the key is "other addresses".
	Refused map[string]uint64 `json:"refused_connections"`
	// Packets counts the MQTT packets decoded. PacketsByType is keyed by names such as "PUBLISH".
	Packets       uint64            `json:"packets"`
	PacketsByType map[string]uint64 `json:"packets_by_type"`
	// Findings counts the faults, also those that one Finding stands for.
	Findings uint64 `json:"findings"`
	// Repairs counts the copies that the policy would have repaired, and those that would have passed.
	Repairs rules.RepairStats `json:"-"`
	// NotInspected lists what the verdict does not cover. It is empty if it covers everything.
	NotInspected []Omission `json:"not_inspected"`
	// Other counts what was not MQTT, under names such as "UDP frames" or "HTTP connections".
	Other map[string]uint64 `json:"other_traffic"`
}

// Omission is one kind of thing that was not inspected.
type Omission struct {
	// Kind is a stable token, such as "gaps", "truncated_frames" or "encrypted_flows".
	Kind  string `json:"kind"`
	Count uint64 `json:"count"`
	// Bytes is the size of gaps and truncations, as far as it is known.
	Bytes uint64 `json:"bytes,omitempty"`
	// Text says it in a phrase that includes the count, and Advice what to try, if anything helps.
	Text   string `json:"text"`
	Advice string `json:"advice,omitempty"`
}
