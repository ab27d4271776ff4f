// Package grade decides what a possible copy is: a PUBLISH with the content of a remembered message, the
// original, under another Packet Identifier. It may be a renumbered re-send, or a new message that happens
// to be equal. The package is one pure function, and imports nothing.
package grade

// Original is what is known of the remembered message.
type Original struct {
	// Unacked says that it has had no PUBACK, PUBREL or refusing PUBREC.
	Unacked bool
	// AckLost says that the ack that ends its exchange did not reach the sender.
	AckLost bool
	// FromEarlierConn says that it was last sent on an earlier connection.
	FromEarlierConn bool
	// InDoubt says that the sender may have finished with it unseen.
	InDoubt bool
	// FirstHadDup says that the first copy seen had DUP=1.
	FirstHadDup bool
	HadPubrec   bool
	// SentAfterResends says that it cannot have overtaken the re-send of an older message.
	SentAfterResends bool
	// BeforeGap says that packets have gone unread since it was sent.
	BeforeGap bool
	// ContentRepeats says that another message has settled with this content.
	ContentRepeats bool
}

// Evidence is all that the verdict rests on.
type Evidence struct {
	Original
	// Dup and FromClient describe the possible copy.
	Dup, FromClient bool
	// UniquePayloads is the operator's word that this sender never publishes one content twice.
	UniquePayloads bool

	// The rest matters only with Dup.

	// CleanNoGaps says that the connection began with a clean CONNECT, and was seen whole.
	CleanNoGaps bool
	// NextID says that the identifier closely follows the sender's latest new one, and IDsJump that
	// the sender has been seen not to count up.
	NextID, IDsJump bool
	// IDLeftOver says that an ended session has left a message unfinished under the identifier.
	IDLeftOver bool
	// HadDupWithoutOriginal says that the sender has replayed an old message on this connection.
	HadDupWithoutOriginal bool
	// ResentOutOfOrder says that the session has shown re-sends in another order than the first copies.
	ResentOutOfOrder bool
	// ConnectUnanswered says that another connection's CONNECT for the session has had no answer.
	ConnectUnanswered bool
	// ResentHere says that this content has come with DUP=1 on this connection, and was no copy then.
	ResentHere bool
	// HistoryCut says that a limit made us forget a message whose ack may still be awaited.
	HistoryCut bool
}

// Verdict is what the packet is taken for.
type Verdict uint8

// The verdicts.
const (
	// NewMessage earns no finding.
	NewMessage Verdict = iota
	// DupWithoutOriginal is a message replayed from an ended session.
	DupWithoutOriginal
	// Suspected is a copy unless the original settles or comes back soon.
	Suspected
	// CertainUnlessResent is a proved copy once the sender has ended its re-sends without the original.
	CertainUnlessResent
	// Certain is a proved copy.
	Certain
)

// Copy is the table of the manual's page on grading. The first row that fits decides.
func Copy(e *Evidence) Verdict {
	if !e.Dup {
		if e.FromClient && (e.Unacked || e.AckLost) && !e.ContentRepeats || e.UniquePayloads {
			return Suspected // row 6
		}
		return NewMessage // row 7
	}
	proved, provable := provedOnCleanConnection(e), provableAfterReconnect(e)
	switch {
	case (proved || provable) && e.HistoryCut:
		return Suspected // the true original may be among what we forgot
	case proved:
		return Certain // row 1
	case provable:
		return CertainUnlessResent // row 2
	case e.CleanNoGaps:
		return DupWithoutOriginal // row 3
	case e.UniquePayloads:
		return Suspected
	case e.ResentHere:
		return NewMessage // row 4
	case e.BeforeGap && !e.Unacked && !e.AckLost:
		return NewMessage // the packet's own first copy may be in the gap
	case e.Unacked || !e.ContentRepeats:
		return Suspected // row 5
	default:
		return NewMessage // row 7
	}
}

// provedOnCleanConnection is row 1. All but its first condition spare a library that replays an old
// message into a clean session.
func provedOnCleanConnection(e *Evidence) bool {
	return e.CleanNoGaps &&
		!e.FirstHadDup &&
		e.NextID &&
		!e.IDsJump &&
		!e.IDLeftOver &&
		!e.HadDupWithoutOriginal
}

// provableAfterReconnect is row 2: the original must be re-sent, and in first order would have come ahead
// of any other message with its content. That spares a sender that waits for acks between its re-sends.
func provableAfterReconnect(e *Evidence) bool {
	return MustBeResent(e) &&
		e.SentAfterResends &&
		!e.ContentRepeats &&
		!e.ResentOutOfOrder
}

// MustBeResent reports whether the original's PUBLISH is due on this connection. One that has been
// re-sent is in doubt.
func MustBeResent(e *Evidence) bool {
	return e.Unacked &&
		e.FromEarlierConn &&
		!e.InDoubt &&
		!e.ConnectUnanswered &&
		!e.HadPubrec
}
