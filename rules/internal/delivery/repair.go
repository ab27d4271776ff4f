package delivery

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file is what package repair needs of the verdicts on copies.

// IsAboutCopy reports whether a rule's violation says that a PUBLISH may be delivered twice.
func IsAboutCopy(r *catalog.Rule) bool {
	return r == ResendNewID || r == DuplicateMessage || r == resendWithoutDup || r == publishAfterPubrel
}

// AwaitsProof reports whether the client's packet that ends at this offset may still prove a certain copy.
func (t *Tracker) AwaitsProof(end uint64) bool {
	if !t.Is(state.AwaitingOriginal) {
		return false
	}
	list := t.waiting.copies[packet.Client].list
	i, found := slices.BinarySearchFunc(list, end, func(s *suspicion, end uint64) int { return cmp.Compare(s.copy.End, end) })
	return found && !list[i].dropped
}

// Original describes the message that a packet on a unique topic is equal to.
type Original struct {
	Frame                       uint64
	ID                          uint16
	EarlierConn, EarlierSession bool
}

// UniqueCopyViolation is for such a packet that has had no verdict here, since the ledger ends with the session, and
// has one finding for each original.
func UniqueCopyViolation(ev *packet.Event, first Original) catalog.Violation {
	v := catalog.Violation{
		Rule: ResendNewID, Confidence: catalog.Suspected, Cites: citeSameID[packet.Client],
		Message:  fmt.Sprintf("%s seems to have been re-sent as %d", ev.LabelAs(first.ID), ev.ID),
		Details:  catalog.Details{"original_packet_id": int64(first.ID), "dup": ev.Dup()},
		Original: catalog.PacketRef{Kind: decode.Publish, ID: first.ID, Content: ev.Content.Lo}, OriginalFrame: first.Frame,
	}
	if first.EarlierSession || first.ID == ev.ID {
		v.Rule, v.Cites = DuplicateMessage, catalog.Clause{}
		v.Message = fmt.Sprintf("%s seems to have come again as %d", ev.LabelAs(first.ID), ev.ID)
	} else if v.Details["after_reconnect"] = first.EarlierConn; first.EarlierConn {
		v.Cites = citeSameIDResumed[packet.Client]
	}
	if first.EarlierSession {
		v.Message += " in a new session"
	} else if first.EarlierConn {
		v.Message += " after a reconnect"
	}
	v.Message += "; " + becauseUnique
	return v
}
