package health

import (
	"fmt"
	"time"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

var packetIncomplete = &catalog.Rule{
	ID: "packet-incomplete", Kind: catalog.Health, Severity: catalog.Medium, OnlyFlags: true, After: 20 * time.Second,
	Summary: "A sender closes, or stays silent, in the middle of a packet.",
	Why:     "The receiver waits for the rest, so the packet is lost and nothing behind it is understood.",
	Cause:   "The Remaining Length counts too many bytes, or a short write is taken for a whole one. Once in a while, it is the link or a receiver that has stopped reading.",
	Fix:     "Compute the length from the bytes that are sent, and write again until the socket has taken them all.",
}

// NoteUnfinished follows bytes from a side that end in the middle of a packet.
func NoteUnfinished(t *delivery.Tracker, from packet.Side) {
	t.Rare().LastBytes[from] = t.Now
	t.Arm(t.Now.Clock + waitInPacket(t, from))
}

// waitInPacket ends no later than a client's Keep Alive, so that the silence gets the more specific finding.
func waitInPacket(t *delivery.Tracker, from packet.Side) time.Duration {
	wait := t.Policy.Wait(packetIncomplete)
	if allowed := t.AllowedSilence(); from == packet.Client && allowed != 0 {
		return min(wait, allowed)
	}
	return wait
}

// ExplainsSilence reports whether the client is stuck in a packet, and has had its finding or gets it at the close.
func ExplainsSilence(t *delivery.Tracker) bool {
	if !t.HasRare() || t.Streams[packet.Client].Decoder.AtBoundary() {
		return false
	}
	return t.Rare().Incomplete[packet.Client] ||
		inPacket(t, packet.Client) && isOn(t, packetIncomplete) && silentFor(t, packet.Client) >= fairWait
}

// inPacket reports whether a side is surely in the middle of a packet, and has had no finding that explains that.
func inPacket(t *delivery.Tracker, from packet.Side) bool {
	s := &t.Streams[from]
	guessed := s.InGap() || s.BoundaryGuessed() || s.Misframed() || s.InFaultyRun() || t.Is(state.GuessedBytes)
	explained := t.Phase() == state.NoConnect || from == packet.Client && t.HasRare() && t.Rare().PartialConnect != packet.Instant{}
	return !s.Decoder.AtBoundary() && t.HasRare() && !guessed && !explained && !s.Disconnected()
}

// silentFor returns how long a side has been silent in a packet. One that waits for its link is not.
func silentFor(t *delivery.Tracker, from packet.Side) time.Duration {
	if t.Undelivered(packet.Client) || t.Undelivered(packet.Broker) {
		return 0
	}
	return t.Now.Clock - t.Rare().LastBytes[from].Clock
}

func (m *Monitor) checkSilence(t *delivery.Tracker, from packet.Side) {
	if !inPacket(t, from) || t.Rare().Incomplete[from] || !isOn(t, packetIncomplete) {
		return
	}
	last, wait := t.Rare().LastBytes[from], waitInPacket(t, from)
	switch {
	case !t.DueOrArm(last.Clock + wait):
	case silentFor(t, from) < wait:
		// The wait starts anew for a link that has been down.
		t.Rare().LastBytes[from].Clock = t.Now.Clock
		t.Arm(t.Now.Clock + max(wait, time.Second))
	default:
		if t.Rare().Incomplete[from] = true; m.firstInHistory(t, toldIncomplete<<from) {
			reportIncomplete(t, from, t.Backdated(last.Clock+wait, last.Frame), "was silent for "+wait.String())
		}
	}
}

// cutShort returns the side that leaves a packet unfinished as the connection ends, and what it did.
func cutShort(t *delivery.Tracker, e ending) (from packet.Side, did string) {
	switch peer := e.by.Peer(); {
	case !isOn(t, packetIncomplete):
	case inPacket(t, e.by) && !e.takeover:
		return e.by, "closed the connection"
	case inPacket(t, peer) && (t.Rare().Incomplete[peer] || !e.takeover && silentFor(t, peer) >= fairWait):
		return peer, fmt.Sprintf("was silent for %s, until the %s closed,", rounded(silentFor(t, peer)), e.by)
	}
	return from, ""
}

func reportIncomplete(t *delivery.Tracker, from packet.Side, at packet.Instant, did string) {
	var p decode.Packet
	decoder := &t.Streams[from].Decoder
	arrived, known := decoder.Unfinished(&p)
	ev := packet.Event{At: at, From: from, Kind: p.Type, Flags: p.Flags, ID: p.ID, Topic: p.Topic, HasKind: known, HasID: p.ID != 0}
	where, details := fmt.Sprintf("%d bytes short of the end of a packet too large to hold", decoder.Left()), catalog.Details{}
	switch {
	case !known:
		details["missing_bytes"] = int64(decoder.Left())
	case p.Size == 0:
		where = "before the end of the length of a " + ev.Label()
	default:
		where = fmt.Sprintf("after %d of the %d bytes of %s", arrived, p.Size, ev.Label())
		details["size"], details["missing_bytes"] = int64(p.Size), int64(p.Size-arrived)
	}
	t.Report(&ev, catalog.Violation{
		Rule: packetIncomplete, Confidence: catalog.Suspected, Message: fmt.Sprintf("the %s %s %s", from, did, where), Details: details,
	})
}
